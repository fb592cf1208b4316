package inventory

import (
	"cmp"
	"slices"

	"github.com/petiole/petiole/pkg/api"
)

// Backend offers the inventory's devices through one of the kubelet's APIs. It owns the names by which pods
// ask for them, and it takes and frees their slots. It may read the fields of a Config, a Device or a Hold.
type Backend interface {
	// Check returns why a spec that is otherwise valid cannot be offered, or nil.
	Check(spec *api.ConfigurationSpec) *api.FieldError
	// ConfigChanged follows each change of c. The last call has it Deleted, with no slot held.
	ConfigChanged(c *Config)
	// DeviceChanged follows each change of d, its holders or its room. It returns the resource by which
	// a pod asks for this very device, or "".
	DeviceChanged(d *Device) (resource string)
	// DeviceForgotten is the last call about d.
	DeviceForgotten(d *Device)

	// Status says how a Configuration that is Serving is offered.
	Status(c *Config) Status
	// NameIsTaken reports whether a new device of c could not be offered under a digest.
	NameIsTaken(c *Config, digest string) bool
	// HoldersUnknown is true while a pod holds one of c's devices, and it is yet to be learnt which.
	HoldersUnknown(c *Config) bool

	// RestoreHold takes a slot again for a hold on record. It returns nil if the record is not its own, or makes no sense.
	RestoreHold(d *Device, key HoldKey) *Hold
	// TakeOver takes the slots that an Instance shows Akri to have granted on this node.
	TakeOver(instance *api.Instance)
}

// Status is a Backend's part in a Configuration's report.
type Status struct {
	// Resource is the name by which a pod asks for any of its devices.
	Resource string
	// Refusal says why none is offered, and Shortfall why some are not, or not in every way.
	Refusal, Shortfall Fault
	// Fallback says why Resource is not the name that users expect, if it is not.
	Fallback string
}

// AddBackend must be called before anything else. Each back end hears of every change, and offers the
// Configurations whose spec.allocation names it.
func (inv *Inventory) AddBackend(backend Backend) { inv.backends = append(inv.backends, backend) }

// HoldersUnknown is true while some back end has yet to learn which of c's devices a pod holds.
func (inv *Inventory) HoldersUnknown(c *Config) bool {
	return slices.ContainsFunc(inv.backends, func(b Backend) bool { return b.HoldersUnknown(c) })
}

type backends []Backend

func (all backends) status(c *Config) (sum Status) {
	for _, backend := range all {
		status := backend.Status(c)
		sum.Resource, sum.Fallback = cmp.Or(sum.Resource, status.Resource), cmp.Or(sum.Fallback, status.Fallback)
		sum.Refusal, sum.Shortfall = cmp.Or(sum.Refusal, status.Refusal), cmp.Or(sum.Shortfall, status.Shortfall)
	}
	return sum
}

func (all backends) restoreHold(d *Device, key HoldKey) *Hold {
	for _, backend := range all {
		if h := backend.RestoreHold(d, key); h != nil {
			return h
		}
	}
	return nil
}
