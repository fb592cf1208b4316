package offer

import (
	"fmt"
	"maps"
	"slices"

	"github.com/petiole/petiole/internal/base/set"
	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/pkg/api"
)

// Claims returns the shared devices among ids. Once Allocate has granted ids, each of these needs
// a write to its Instance, and then Confirm or Revoke.
func (o *Offers) Claims(resource string, ids []string) []api.Key {
	var keys set.Of[api.Key]
	for _, id := range ids {
		if d := o.deviceOf(ticket{resource, id}); d != nil {
			if key, shared := d.SharedKey(); shared {
				keys.Add(key)
			}
		}
	}
	return slices.SortedFunc(maps.Keys(keys), api.Key.Compare)
}

// Confirm completes an Allocate whose claims are all written.
func (o *Offers) Confirm(resource string, ids []string) error {
	for _, id := range ids {
		h := o.holds[ticket{resource, id}]
		if h == nil {
			return fmt.Errorf("%s was released while it was being claimed", id)
		}
		o.inventory.ConfirmClaim(h.Hold)
	}
	return nil
}

// Revoke undoes an Allocate whose claims failed.
func (o *Offers) Revoke(resource string, ids []string, cause error) {
	var told set.Of[*inventory.Config]
	for _, id := range ids {
		h := o.holds[ticket{resource, id}]
		if h == nil {
			continue
		}
		if c := h.Device.Config; !told.Has(c) {
			told.Add(c)
			o.inventory.Notify(c, true, "AllocationRefused", cause.Error())
		}
		o.inventory.FailClaim(h.Device)
		o.free(h)
	}
}
