package ledger

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/internal/backend/cdi"
	"github.com/petiole/petiole/internal/base/set"
	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/internal/inventory/stored"
	"github.com/petiole/petiole/pkg/api"
)

const specPrefix = "claim-"

// SpecName is that of the CDI device for one of a ResourceClaim's requests. The kubelet saves it, so its form must not change.
func SpecName(uid types.UID, request int) string {
	return specPrefix + string(uid) + "-" + strconv.Itoa(request)
}

func (c *claim) specNames() (names []string) {
	for i := range c.Requests {
		names = append(names, SpecName(c.UID, i))
	}
	return names
}

// SpecNames returns the names of all specs, in order.
func (l *Ledger) SpecNames() (names []string) {
	for _, c := range l.sortedClaims() {
		names = append(names, c.specNames()...)
	}
	return names
}

// ChangedSpecs returns the names that the next Changes will have.
func (l *Ledger) ChangedSpecs() []string { return slices.Collect(maps.Keys(l.pending.specs)) }

// touchSpecs covers the pods' other ResourceClaims too, since their paths depend on each other.
func (l *Ledger) touchSpecs(claims ...*claim) {
	var pods set.Of[types.UID]
	for _, c := range claims {
		pods.Add(c.PodUID)
	}
	for _, other := range l.claims {
		if pods.Has(other.PodUID) {
			l.pending.specs.Add(other.specNames()...)
		}
	}
}

// requestOf returns nil for a name that no prepared ResourceClaim has.
func (l *Ledger) requestOf(name string) (*claim, *stored.Request) {
	uid := strings.TrimPrefix(name[:max(0, strings.LastIndex(name, "-"))], specPrefix)
	c := l.claims[types.UID(uid)]
	if c == nil || !c.isPrepared() {
		return nil, nil
	}
	if at := slices.Index(c.specNames(), name); at >= 0 {
		return c, &c.Requests[at]
	}
	return nil, nil
}

// devicesOf returns a request's devices, in the order that decides their paths.
func (c *claim) devicesOf(request *stored.Request) (devices []*inventory.Device) {
	for _, slot := range request.Slots {
		if h := c.holds[slot]; h != nil && !slices.Contains(devices, h.Device) {
			devices = append(devices, h.Device)
		}
	}
	slices.SortFunc(devices, func(a, b *inventory.Device) int { return a.Key().Compare(b.Key()) })
	return devices
}

// Spec returns the CDI spec that must exist under a name.
func (l *Ledger) Spec(name string) cdi.Spec {
	c, request := l.requestOf(name)
	if c == nil {
		return cdi.Spec{Name: name, State: cdi.Unused}
	}
	spec := cdi.SpecFor(name, string(c.PodUID), c.devicesOf(request))
	if spec.State != cdi.Present {
		return spec
	}
	contents := l.arrange(c.PodUID, request, described)
	for _, variable := range slices.Sorted(maps.Keys(contents.Env)) {
		spec.Env = append(spec.Env, variable+"="+contents.Env[variable])
	}
	for _, file := range contents.Files {
		spec.Files = append(spec.Files, cdi.File{HostPath: file.Path, ContainerPath: file.At, Permissions: file.Permissions})
	}
	for _, mount := range contents.Mounts {
		spec.Mounts = append(spec.Mounts, cdi.Mount(mount))
	}
	return spec
}

// Delivery returns what containers have under a spec's name. It is nil for an unknown name.
func (l *Ledger) Delivery(name string) *inventory.Delivery {
	c, request := l.requestOf(name)
	if c == nil {
		return nil
	}
	delivery := &inventory.Delivery{PodUID: string(c.PodUID), Containers: request.Containers, Files: l.arrange(c.PodUID, request, inventory.PresentOf).Files}
	for _, slot := range request.Slots {
		delivery.Holds = append(delivery.Holds, c.holds[slot])
	}
	return delivery
}

// arrange gives a request's devices their paths. Where one container has several requests that want one path or
// variable, the first keeps it, by the names of their ResourceClaims and then by their order.
func (l *Ledger) arrange(pod types.UID, wanted *stored.Request, choose func([]*inventory.Device) []*inventory.Device) (contents inventory.Contents) {
	byName := map[string]*inventory.Container{}
	for _, c := range l.claimsOf(pod) {
		for i := range c.Requests {
			request := &c.Requests[i]
			var containers []*inventory.Container
			for _, name := range request.Containers {
				if byName[name] == nil {
					byName[name] = &inventory.Container{}
				}
				containers = append(containers, byName[name])
			}
			contents = l.inventory.ArrangeIn(containers, choose(c.devicesOf(request)))
			if request == wanted {
				return contents
			}
		}
	}
	return contents
}

func (l *Ledger) claimsOf(pod types.UID) (claims []*claim) {
	for _, c := range l.claims {
		if c.PodUID == pod {
			claims = append(claims, c)
		}
	}
	slices.SortFunc(claims, (*claim).compare)
	return claims
}

// described leaves out the devices that are known only from an Instance so far.
func described(devices []*inventory.Device) []*inventory.Device {
	return slices.DeleteFunc(devices, func(d *inventory.Device) bool { return d.Config.Spec == nil })
}

// Applied says that the runtime has started a container with this version of a spec.
func (l *Ledger) Applied(name, version string) {
	c, request := l.requestOf(name)
	if c == nil || c.applied[name] == version {
		return
	}
	c.applied[name], c.awaitsStart = version, false
	current := version == cdi.Version(string(c.PodUID), c.devicesOf(request))
	for _, slot := range request.Slots {
		l.inventory.StartedWithCDI(c.holds[slot], current)
	}
}

// NoteIgnoredSpecs concludes that CDI is off if a new container runs although its spec was never applied.
// Call it after Applied has been told of all that were, with pods that were read before that.
func (l *Ledger) NoteIgnoredSpecs(runs func(pod types.UID, container string) bool) {
	for _, c := range l.claims {
		started := slices.ContainsFunc(c.Requests, func(request stored.Request) bool {
			return slices.ContainsFunc(request.Containers, func(container string) bool { return runs(c.PodUID, container) })
		})
		if !c.awaitsStart || !started {
			continue
		}
		c.awaitsStart = false
		l.inventory.ObserveInjection(api.InjectionDeviceNodes)
		for _, h := range c.holds {
			l.inventory.Notify(h.Device.Config, true, string(api.ReasonDRAUnavailable), "pod "+h.Pod.String()+" runs without "+h.Device.Name+
				", since the container runtime has CDI turned off; turn it on, and restart the container")
		}
	}
}
