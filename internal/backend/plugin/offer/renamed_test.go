package offer_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/internal/testkit/inventorytest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/deviceplugin"
	"github.com/petiole/petiole/pkg/discovery"
)

func TestAStickThatMovedKeepsItsHolderWithoutTheStateFileOrAnInstance(t *testing.T) {
	const pooled = "akri.sh/zigbee"
	entry := inventorytest.NewEntry("default", "zigbee", 1)
	first, moved := inventorytest.Stick("A", "1-1", "ttyUSB0"), inventorytest.Stick("A", "1-2", "ttyUSB3")
	other := inventorytest.Stick("B", "1-3", "ttyUSB1")
	name, otherName := inventorytest.InstanceOf("zigbee", first), inventorytest.InstanceOf("zigbee", other)
	for _, resource := range []string{pooled, "akri.sh/" + name} {
		t.Run(resource, func(t *testing.T) {
			b := inventorytest.NewBench(t)
			b.Serve(entry, first)
			grant := b.MustAllocate(resource, name+"-0")
			b.Blank()
			holders := b.HoldersFor(api.Key{Name: "hub"}, grant, resource, name+"-0")
			b.SetHolders(holders)
			b.Apply(entry, nil, nil)
			b.Flush()
			b.Scan(entry.Key, moved, other)
			b.MustRefuse("earlier name", pooled, inventorytest.InstanceOf("zigbee", moved)+"-0")
			if !b.Flush().FindHolders {
				t.Fatal("nobody will look at the holders again")
			}
			b.WantList(pooled, "-"+inventorytest.InstanceOf("zigbee", moved)+"-0", "+"+otherName+"-0")

			b.SetHolders(holders)
			if d := b.Device(api.Key{Namespace: "default", Name: name}); d == nil || d.Holders() != 1 {
				t.Fatalf("got the device %+v", d)
			}
			if reached := b.Reach(grant); reached != moved.Nodes[0].Path && reached != moved.Nodes[0].StablePath {
				t.Errorf("the saved answer leads to %q", reached)
			}
		})
	}
}

func TestAStickInAHeldOnesOldPlaceDoesNotGetItsHolder(t *testing.T) {
	const pooled = "akri.sh/zigbee"
	entry, first := inventorytest.NewEntry("default", "zigbee", 1), inventorytest.Stick("A", "1-1", "ttyUSB0")
	moved, stranger := inventorytest.Stick("A", "1-2", "ttyUSB1"), inventorytest.Stick("B", "1-1", "ttyUSB0")
	key := api.Key{Namespace: "default", Name: inventorytest.InstanceOf("zigbee", first)}
	for name, test := range map[string]struct{ holdersFirst, awayAtFirst bool }{
		"holders first": {holdersFirst: true}, "scan first": {}, "the held one comes later": {awayAtFirst: true},
	} {
		t.Run(name, func(t *testing.T) {
			b := inventorytest.NewBench(t)
			b.Serve(entry, first)
			grant := b.MustAllocate(pooled, key.Name+"-0")
			b.Blank()
			holders := b.HoldersFor(api.Key{Name: "hub"}, grant, pooled, key.Name+"-0")
			if test.holdersFirst {
				b.SetHolders(holders)
			}
			b.Apply(entry, nil, nil)
			if test.awayAtFirst {
				b.Scan(entry.Key, stranger)
				b.SetHolders(holders)
				if reached := b.Reach(grant); reached != "" {
					t.Errorf("the saved answer leads to %q", reached)
				}
			}
			b.Scan(entry.Key, moved, stranger)
			b.SetHolders(holders)

			if d := b.Device(key); d == nil || d.Found.Identity.Serial != "A" || d.Holders() != 1 {
				t.Fatalf("the held name is that of %+v", d)
			}
			b.Flush()
			free := slices.DeleteFunc(slices.Clone(b.Lists[pooled]), func(d deviceplugin.Device) bool { return !d.Healthy || d.ID == key.Name+"-0" })
			if len(free) != 1 || b.Reach(b.MustAllocate(pooled, free[0].ID)) == b.Reach(grant) {
				t.Errorf("the other stick is not on offer by itself: %v", b.Lists[pooled])
			}
		})
	}
}

func cameraAt(uuid, address string) discovery.Device {
	return discovery.Device{
		ID: address + "-" + uuid, Identity: api.Identity{Serial: uuid, Port: uuid}, Shared: true,
		Properties: map[string]string{"ONVIF_DEVICE_UUID": uuid},
	}
}

// join serves a camera, in instance or else in a new one, which it returns.
func join(b *inventorytest.Bench, camera discovery.Device, instance *api.Instance) *api.Instance {
	b.SetOnline(true)
	b.Synced()
	b.Serve(inventorytest.NewEntry("default", "camera", 2), camera)
	key := b.SharedKeys()[0]
	if instance == nil {
		instance, _ = b.NewSharedInstance(key, "")
	}
	b.SetShared(key, instance, inventory.Standing{Open: true})
	return instance
}

func TestACameraWhoseInstanceWasRenamedKeepsItsHolderWithoutTheStateFile(t *testing.T) {
	const resource = "akri.sh/camera"
	pod, moved := api.Key{Name: "viewer"}, cameraAt("one", "192.0.2.2")
	type past struct {
		id    string
		grant deviceplugin.Grant
		// empty is the Instance that another node made at the new address, and entered the same with the holder.
		empty, entered *api.Instance
	}
	for name, test := range map[string]struct {
		recover func(b *inventorytest.Bench, p past)
		holders int
	}{
		"from the Instance": {holders: 1, recover: func(b *inventorytest.Bench, p past) {
			b.Recall(p.entered)
			if d := b.Device(api.Key{Namespace: "default", Name: strings.TrimSuffix(p.id, "-0")}); d == nil || d.Verified {
				b.T.Fatalf("before any scan the device is %+v", d)
			}
			join(b, moved, p.entered)
		}},
		"from the answer": {holders: 1, recover: func(b *inventorytest.Bench, p past) {
			join(b, moved, p.empty)
			p.grant.Env = nil
			b.SetHolders(b.HoldersFor(pod, p.grant, resource, p.id))
		}},
		"from an answer without the mark": {holders: 1, recover: func(b *inventorytest.Bench, p past) {
			join(b, moved, p.empty)
			p.grant.Annotations = nil
			b.SetHolders(b.HoldersFor(pod, p.grant, resource, p.id))
		}},
		"not for another camera": {holders: 0, recover: func(b *inventorytest.Bench, p past) {
			join(b, cameraAt("two", "192.0.2.1"), nil)
			b.SetHolders(b.HoldersFor(pod, p.grant, resource, p.id))
			p.grant.Annotations = nil
			b.SetHolders(b.HoldersFor(pod, p.grant, resource, p.id))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			b := inventorytest.NewBench(t)
			p := past{id: join(b, cameraAt("one", "192.0.2.1"), nil).Name + "-0", empty: join(inventorytest.NewBench(t), moved, nil)}
			p.grant = b.MustAllocate(resource, p.id)
			if err := b.Confirm(resource, []string{p.id}); err != nil {
				t.Fatal(err)
			}
			p.entered, _ = b.WithThisNode(b.SharedKeys()[0], p.empty, false)

			b.Blank()
			test.recover(b, p)
			key := b.SharedKeys()[0]
			b.SetShared(key, p.empty, inventory.Standing{Open: true})
			next, err := b.WithThisNode(key, p.empty, false)
			if err != nil || len(next.Status.Holders) != test.holders {
				t.Errorf("got %+v and %v, want %d holders", next, err, test.holders)
			}
		})
	}
}
