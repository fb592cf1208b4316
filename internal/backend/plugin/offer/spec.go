package offer

import (
	"maps"
	"slices"
	"strings"

	"github.com/petiole/petiole/internal/backend/cdi"
	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/deviceplugin"
)

// Spec returns the CDI spec that must exist under a name.
func (o *Offers) Spec(name string) cdi.Spec {
	a := o.answers[name]
	if a == nil || !a.needsSpec() {
		return cdi.Spec{Name: name, State: cdi.Unused}
	}
	devices := o.devicesOf(a)
	spec := cdi.SpecFor(name, a.token, devices)
	if spec.State != cdi.Present {
		return spec
	}
	given := deviceplugin.Grant{}
	if a.grant != nil {
		given = *a.grant
	}
	kept, others, contested := o.shareContainer(a)
	now := o.inventory.Arrange(devices, kept, others)
	spec.Env = changedVariables(given.Env, now.Env)
	for _, file := range now.Files {
		linked := slices.ContainsFunc(kept, func(k inventory.PlacedFile) bool { return k.Path == file.Path && !contested[k.At] })
		spec.Files = append(spec.Files, cdi.File{
			HostPath: file.Path, ContainerPath: file.At, Permissions: file.Permissions, Linked: linked,
			LinkIsOnlyGuard: linked && file.FollowsHostLink() && file.Device.Found.Attachment == "" && !o.inventory.Runtime().IsCRIO(),
		})
	}
	for _, mount := range now.Mounts {
		if !slices.Contains(given.Mounts, deviceplugin.Mount(mount)) {
			spec.Mounts = append(spec.Mounts, cdi.Mount(mount))
		}
	}
	return spec
}

// Delivery returns what a container has under a spec's name, with CDI or without. It is nil for an unknown name.
func (o *Offers) Delivery(name string) *inventory.Delivery {
	a := o.answers[name]
	if a == nil {
		return nil
	}
	kept, others, _ := o.shareContainer(a)
	contents := o.inventory.Arrange(inventory.PresentOf(o.devicesOf(a)), kept, others)
	delivery := &inventory.Delivery{Grant: a.token, PodUID: a.podUID, Containers: a.containers, Files: contents.Files}
	for _, h := range o.holdsOf(a) {
		delivery.Holds = append(delivery.Holds, h.Hold)
	}
	return delivery
}

// shareContainer returns the device files that keep their paths, of a and of its container's other answers. Where two
// answers gave one path, the kubelet passes on either link, so neither counts, and the first by name keeps the path.
func (o *Offers) shareContainer(a *answer) (kept, others []inventory.PlacedFile, contested map[string]bool) {
	kept, contested = o.keptFiles(a), map[string]bool{}
	for _, sibling := range o.siblingsOf(a) {
		for _, theirs := range o.keptFiles(sibling) {
			clashes := func(ours inventory.PlacedFile) bool { return ours.At == theirs.At && ours.Path != theirs.Path }
			contested[theirs.At] = contested[theirs.At] || slices.ContainsFunc(kept, clashes)
			if sibling.name < a.name {
				kept = slices.DeleteFunc(kept, clashes)
			}
			others = append(others, theirs)
		}
	}
	return kept, others, contested
}

// keptFiles returns an answer's present device files at the paths that it gave them, which a pod's settings may name.
func (o *Offers) keptFiles(a *answer) (kept []inventory.PlacedFile) {
	if a.grant == nil {
		return nil
	}
	givenAt := map[string]string{}
	for _, spec := range a.grant.Devices {
		givenAt[spec.HostPath] = strings.TrimPrefix(spec.ContainerPath, hiddenDir)
	}
	for _, d := range o.devicesOf(a) {
		for _, file := range d.Found.Nodes {
			link := o.inventory.LinkOf(d, file)
			if at := givenAt[link]; at != "" {
				kept = append(kept, inventory.PlacedFile{Node: file, Device: d, Link: link, At: at})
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

func (o *Offers) touchSpecs(d *inventory.Device) {
	for _, a := range o.answersOf(d) {
		o.pending.specs.Add(a.name)
		for _, sibling := range o.siblingsOf(a) {
			o.pending.specs.Add(sibling.name)
		}
	}
}

// SpecNames returns the names of all specs, in order.
func (o *Offers) SpecNames() []string { return slices.Sorted(maps.Keys(o.answers)) }

// ChangedSpecs returns the names that the next Changes will have, but for those of new answers.
func (o *Offers) ChangedSpecs() (names []string) {
	for name := range o.pending.specs {
		if a := o.answers[name]; a != nil && a.podUID != "" {
			names = append(names, name)
		}
	}
	return names
}

// Applied says that the runtime has started a container with this version of a spec.
func (o *Offers) Applied(name, version string) {
	a := o.answers[name]
	if a == nil || a.applied == version || o.inventory.Runtime().PredatesCDI() {
		return
	}
	a.applied = version
	current := version == cdi.Version(a.token, o.devicesOf(a))
	for _, h := range o.holdsOf(a) {
		o.inventory.StartedWithCDI(h.Hold, current)
	}
	a.awaitsStart = false
}

// NoteIgnoredSpecs concludes that CDI is off if a new container runs although its spec was never applied.
// Call it after Applied has been told of all that were, with pods that were read before that.
func (o *Offers) NoteIgnoredSpecs(pods map[string]Pod) {
	for _, a := range o.answers {
		if pod, found := pods[a.podUID]; found && a.awaitsStart && pod.Runs(a.container) {
			a.awaitsStart = false
			o.inventory.ObserveInjection(api.InjectionDeviceNodes)
		}
	}
}
