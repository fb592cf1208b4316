package inventory

import (
	"maps"
	"slices"
	"strings"

	"github.com/petiole/petiole/internal/agent/cdi"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/deviceplugin"
	"github.com/petiole/petiole/pkg/discovery"
)

// Spec returns the CDI spec that must exist under a name.
func (inv *Inventory) Spec(name string) cdi.Spec {
	a := inv.answers[name]
	if a == nil || !a.needsSpec() {
		return cdi.Spec{Name: name, State: cdi.Unused}
	}
	devices := inv.devicesOf(a)
	switch {
	case slices.ContainsFunc(devices, func(d *device) bool { return !d.present && (d.verified || d.found.ID != "") }):
		return cdi.Spec{Name: name, State: cdi.Withdrawn}
	case slices.ContainsFunc(devices, (*device).mayBeRenumbered):
		return cdi.Spec{Name: name, State: cdi.Undecided}
	}
	given := deviceplugin.Grant{}
	if a.grant != nil {
		given = *a.grant
	}
	kept, others, contested := inv.shareContainer(a)
	now := inv.arrange(devices, kept, others)
	spec := cdi.Spec{Name: name, State: cdi.Present, Version: inv.versionOf(a), Env: changedVariables(given.Env, now.env)}
	for _, node := range now.nodes {
		linked := slices.ContainsFunc(kept, func(k placedNode) bool { return k.Path == node.Path && !contested[k.at] })
		spec.Nodes = append(spec.Nodes, cdi.Node{
			HostPath: node.Path, ContainerPath: node.at, Permissions: node.Permissions, Linked: linked,
			LinkIsOnlyGuard: linked && node.followsHostLink() && node.device.found.Attachment == "" && !inv.runtime.isCRIO(),
		})
	}
	for _, mount := range now.mounts {
		if !slices.Contains(given.Mounts, mount) {
			spec.Mounts = append(spec.Mounts, cdi.Mount(mount))
		}
	}
	for _, d := range devices {
		if d.found.Attachment != "" {
			spec.Attachments = append(spec.Attachments, d.found.Attachment)
		}
	}
	return spec
}

// mayBeRenumbered is true while all that is known of d's nodes may be from before a reboot.
func (d *device) mayBeRenumbered() bool {
	return !d.verified && (d.found.ID == "" || slices.ContainsFunc(d.found.Nodes, func(n discovery.Node) bool { return !n.Common }))
}

// shareContainer returns the nodes that keep their paths, of a and of its container's other answers. Where two
// answers gave one path, the kubelet passes on either link, so neither counts, and the first by name keeps the path.
func (inv *Inventory) shareContainer(a *answer) (kept, others []placedNode, contested map[string]bool) {
	kept, contested = inv.keptNodes(a), map[string]bool{}
	for _, sibling := range inv.siblingsOf(a) {
		for _, theirs := range inv.keptNodes(sibling) {
			clashes := func(ours placedNode) bool { return ours.at == theirs.at && ours.Path != theirs.Path }
			contested[theirs.at] = contested[theirs.at] || slices.ContainsFunc(kept, clashes)
			if sibling.name < a.name {
				kept = slices.DeleteFunc(kept, clashes)
			}
			others = append(others, theirs)
		}
	}
	return kept, others, contested
}

// keptNodes returns an answer's present nodes at the paths that it gave them, which a pod's settings may name.
func (inv *Inventory) keptNodes(a *answer) (kept []placedNode) {
	if a.grant == nil {
		return nil
	}
	givenAt := map[string]string{}
	for _, spec := range a.grant.Devices {
		givenAt[spec.HostPath] = strings.TrimPrefix(spec.ContainerPath, hiddenDir)
	}
	for _, d := range inv.devicesOf(a) {
		for _, node := range d.found.Nodes {
			link := inv.linkPath(d, nodeLink(node))
			if at := givenAt[link]; at != "" {
				kept = append(kept, placedNode{Node: node, device: d, link: link, at: at})
			}
		}
	}
	return kept
}

// changedVariables leaves out those that the answer has right, since CDI would override the pod's own
// env with them. It cannot unset one, so one that is gone is empty.
func changedVariables(given, now map[string]string) (variables []string) {
	for name, value := range now {
		if before, found := given[name]; !found || before != value {
			variables = append(variables, name+"="+value)
		}
	}
	for name := range given {
		if _, found := now[name]; !found {
			variables = append(variables, name+"=")
		}
	}
	slices.Sort(variables)
	return variables
}

// versionOf changes with the holder, and with whatever makes a running container outdated.
func (inv *Inventory) versionOf(a *answer) string {
	const versionBytes = 6
	parts := []string{a.token}
	for _, d := range inv.devicesOf(a) {
		parts = append(parts, d.fingerprint())
	}
	return api.Digest(strings.Join(parts, " "), "", versionBytes)
}

// SpecNames returns the names of all specs, in order.
func (inv *Inventory) SpecNames() []string { return slices.Sorted(maps.Keys(inv.answers)) }

// ChangedSpecs returns the names that the next Changes will have, but for those of new answers.
func (inv *Inventory) ChangedSpecs() (names []string) {
	for name := range inv.dirty.specs {
		if a := inv.answers[name]; a != nil && a.podUID != "" {
			names = append(names, name)
		}
	}
	return names
}

// Applied says that the runtime has started a container with this version of a spec.
func (inv *Inventory) Applied(name, version string) {
	a := inv.answers[name]
	if a == nil || a.applied == version || inv.runtime.predatesCDI() {
		return
	}
	a.applied = version
	current := version == inv.versionOf(a)
	for _, h := range inv.holdsOf(a) {
		if !h.cdi || current && h.given != h.device.fingerprint() {
			inv.observeInjection(api.InjectionCDI)
		}
		h.cdi = true
		if current {
			h.given = h.device.fingerprint()
		}
		inv.touchInstance(h.device)
	}
	a.awaitsStart, inv.dirty.save = false, true
}

// NoteIgnoredSpecs concludes that CDI is off if a new container runs although its spec was never applied.
// Call it after Applied has been told of all that were, with pods that were read before that.
func (inv *Inventory) NoteIgnoredSpecs(pods map[string]Pod) {
	for _, a := range inv.answers {
		if pod, found := pods[a.podUID]; found && a.awaitsStart && pod.Runs(a.container) {
			a.awaitsStart = false
			inv.observeInjection(api.InjectionDeviceNodes)
		}
	}
}
