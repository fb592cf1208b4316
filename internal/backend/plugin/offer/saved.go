package offer

import (
	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/internal/inventory/stored"
	"github.com/petiole/petiole/pkg/api"
)

// Save adds this back end's fields to what the inventory has saved.
func (o *Offers) Save(saved *stored.Inventory) {
	for i := range saved.Configurations {
		c := &saved.Configurations[i]
		c.LastResource = o.names[api.Key(c.Key)].lastResource
		for j := 0; j < len(c.Devices) && len(o.unnamed) > 0; j++ {
			c.Devices[j].Unnamed = o.unnamed.Has(o.savedDevice(c.Key, c.Devices[j].Digest))
		}
	}
}

// Restoring takes in this back end's fields, ahead of the inventory.
func (o *Offers) Restoring(saved stored.Inventory) {
	o.restored = true
	for _, c := range saved.Configurations {
		o.names[api.Key(c.Key)] = naming{lastResource: c.LastResource}
	}
	o.budget.restoring = true
}

// Restored follows the inventory.
func (o *Offers) Restored(saved stored.Inventory) {
	o.budget.restoring, o.budget.changed = false, true
	// Devices that had a resource of their own come first, since pods may be waiting for those.
	for _, c := range saved.Configurations {
		for _, record := range c.Devices {
			if d := o.savedDevice(c.Key, record.Digest); d != nil && !record.Unnamed {
				o.nameOwn(d, brokerNeed)
			}
		}
	}
}

func (o *Offers) savedDevice(configuration stored.Key, digest string) *inventory.Device {
	return o.inventory.Device(api.Key{Namespace: configuration.Namespace, Name: api.InstanceName(configuration.Name, digest)})
}
