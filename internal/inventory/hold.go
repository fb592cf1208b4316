package inventory

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/petiole/petiole/pkg/api"
)

// HoldKey is the back end's name for a hold. The inventory only compares it, shows it and saves it.
type HoldKey struct {
	Resource, ID  string
	ResourceClaim api.ResourceClaimReference
}

func keyOfHolder(holder api.Holder) HoldKey {
	return HoldKey{holder.Resource, holder.ID, holder.ResourceClaim}
}

// Hold is a taken slot. The back end may set Slot and Pod while it restores one, and Pooled and Tentative as it takes one.
type Hold struct {
	HoldKey
	Device *Device
	Slot   int
	// Pooled is true if the pod asked for any of the Configuration's devices, and not for this one.
	Pooled bool
	// Pod is empty until the holder is known.
	Pod api.Key
	// Tentative is set from the grant of a shared device until its claim is in the Instance.
	Tentative bool
	// given is the device's fingerprint as the container has it, or empty if that is not known.
	given string
	// cdi is set once the runtime has started the container with its CDI spec.
	cdi bool
	// replug is not saved: it follows from files in /run, which last as long as containers do.
	replug api.Replug
}

// Holds returns those of this node, by slot.
func (d *Device) Holds() []*Hold {
	if len(d.holds) == 0 {
		return nil // Most have none, and sorting nothing still allocates.
	}
	return slices.SortedFunc(maps.Values(d.holds), func(a, b *Hold) int { return cmp.Compare(a.Slot, b.Slot) })
}

// Holders counts the taken slots, on all nodes.
func (d *Device) Holders() int {
	if d.sharing == nil {
		return len(d.holds)
	}
	return len(d.holds) + d.sharing.elsewhere
}

// Take gives key a slot of d: the preferred one if that is free, else the lowest. It does not check for Room,
// since a pod that runs has its device anyway. The caller refreshes d.
func (inv *Inventory) Take(d *Device, key HoldKey, preferred int) *Hold {
	used := make(map[int]bool, len(d.holds))
	for _, h := range d.holds {
		used[h.Slot] = true
	}
	slot := preferred
	if used[slot] {
		for slot = 0; used[slot]; {
			slot++
		}
	}
	h := &Hold{HoldKey: key, Device: d, Slot: slot}
	if d.holds == nil {
		d.holds = map[HoldKey]*Hold{}
	}
	d.holds[key] = h
	inv.holds.Add(h)
	d.Config.Held++
	inv.pending.links.Add(d.Key())
	inv.touchRivals(d)
	return h
}

// Granted says that a new container has been given these slots of d.
func (inv *Inventory) Granted(d *Device, keys []HoldKey) {
	for _, key := range keys {
		h := d.holds[key]
		h.Pod, h.given, h.cdi = api.Key{}, d.Fingerprint(), false
	}
	inv.Refresh(d)
	if d.sharing != nil {
		delete(inv.pending.shared, d.sharing.key) // The claim writes it, and a second writer would only conflict.
	}
}

// SetPod names a slot's holder.
func (inv *Inventory) SetPod(h *Hold, pod api.Key) {
	if h.Pod != pod {
		h.Pod = pod
		inv.touchInstance(h.Device)
		inv.pending.save = true
	}
}

// StartedWithCDI says that the runtime has started h's container with a CDI spec. current is true if
// that spec had the device as it is now.
func (inv *Inventory) StartedWithCDI(h *Hold, current bool) {
	if !h.cdi || current && h.given != h.Device.Fingerprint() {
		inv.ObserveInjection(api.InjectionCDI)
	}
	h.cdi = true
	if current {
		h.given = h.Device.Fingerprint()
	}
	inv.touchInstance(h.Device)
	inv.pending.save = true
}

// SetReplug says how h's containers have fared since its device was unplugged.
func (inv *Inventory) SetReplug(h *Hold, replug api.Replug) {
	if h.replug == replug || !inv.holds.Has(h) {
		return
	}
	h.replug = replug
	inv.touchInstance(h.Device)
	if replug.Result == api.ReplugFollowed {
		h.given, inv.pending.save = h.Device.Fingerprint(), true
	}
}

// Changed reports whether h's device has other files, or another address, than its container started with.
func (h *Hold) Changed() bool { return h.given != "" && h.given != h.Device.Fingerprint() }

func (h *Hold) outdated() bool {
	return h.Device.Present && (h.replug.Result == api.ReplugFailed || h.replug.Result == "" && h.Changed())
}

// Free ends a hold.
func (inv *Inventory) Free(h *Hold) {
	d, c := h.Device, h.Device.Config
	inv.pending.links.Add(d.Key())
	inv.touchRivals(d)
	delete(d.holds, h.HoldKey)
	delete(inv.holds, h)
	c.Held--
	inv.Refresh(d)
	if c.replaced.Has(d) && len(d.holds) == 0 {
		inv.forget(d)
	}
	if c.Held == 0 && !c.Serving() {
		inv.settle(c)
	} else if d.sharing != nil && len(d.holds) == 0 && c.scan.latest != nil {
		inv.reinterpret(c) // Its sharing scope may have changed meanwhile.
	}
}

func (d *Device) allHoldersUseCDI() bool {
	for _, h := range d.holds {
		if !h.cdi {
			return false
		}
	}
	return true
}

// HolderNames says in words who holds d.
func (d *Device) HolderNames() string {
	const shown = 5
	var names []string
	for _, h := range d.Holds() {
		name := "the holder of " + h.ID
		if h.Pod != (api.Key{}) {
			name = "pod " + h.Pod.String()
		}
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	if s := d.sharing; s != nil && s.elsewhere > 0 {
		names = append(names, fmt.Sprintf("%d on other nodes", s.elsewhere))
	}
	if len(names) > shown {
		names = append(names[:shown], fmt.Sprintf("%d more", len(names)-shown))
	}
	return strings.Join(names, ", ")
}
