package ledger

import (
	"github.com/petiole/petiole/internal/contract/pool"
	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/internal/inventory/stored"
)

// Save adds this back end's fields to what the inventory has saved.
func (l *Ledger) Save(saved *stored.Inventory) {
	for _, c := range l.sortedClaims() {
		saved.ResourceClaims = append(saved.ResourceClaims, c.ResourceClaim)
	}
}

// Restoring takes in this back end's fields, ahead of the inventory.
func (l *Ledger) Restoring(saved stored.Inventory) {
	for _, record := range saved.ResourceClaims {
		l.claimFor(record.Reference).ResourceClaim = record
	}
}

// RestoreHold is part of inventory.Backend.
func (l *Ledger) RestoreHold(d *inventory.Device, key inventory.HoldKey) *inventory.Hold {
	reference := stored.Reference(key.ResourceClaim)
	digest, _, valid := pool.ParseSlot(key.ID)
	if !valid || digest != d.Digest || reference.Check() != nil {
		return nil
	}
	c := l.claimFor(reference)
	if c.holds[stored.Slot{Pool: l.poolOf(d), Name: key.ID}] != nil {
		return nil
	}
	return l.take(c, d, key.ID)
}
