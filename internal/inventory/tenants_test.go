package inventory_test

import (
	"testing"

	"github.com/petiole/petiole/internal/testkit/inventorytest"
)

func TestNothingIsOfferedWhileAStrangerMayBeWaiting(t *testing.T) {
	b, entry := inventorytest.NewBench(t), inventorytest.NewEntry("default", "echo", 1)
	edit := func(inForce bool, namespaces ...string) {
		entry.Generation++
		entry.Spec.AllowedNamespaces, entry.ListInForce = namespaces, inForce
		b.Apply(entry, nil, nil)
	}
	wantOffered := func(mark string) {
		t.Helper()
		for range 2 {
			b.WantList(pooled, mark+id0)
			b.WantList(own, mark+id0)
			b.Restart()
			if mark == "-" {
				b.Scan(entry.Key, inventorytest.Foo0())
				b.MustRefuse("allowedNamespaces", pooled, id0)
			}
		}
	}
	entry.StoredName = pooled
	edit(false, "lab")
	b.Scan(entry.Key, inventorytest.Foo0())
	wantOffered("-")
	edit(true, "lab")
	wantOffered("+")
	edit(false, "lab", "plant") // Nobody new is shut out.
	wantOffered("+")
	edit(false, "plant")
	wantOffered("-")
	edit(true, "plant")
	wantOffered("+")

	entry.Generation++ // An edit that the agent missed.
	edit(false, "plant")
	wantOffered("-")
	edit(true, "plant")
	entry.ListLapsed = true
	edit(false, "plant")
	wantOffered("-")
	edit(false)
	wantOffered("+")
}

func TestAHolderKeepsItsIDWhileAListIsAwaited(t *testing.T) {
	b, key := inventorytest.NewEcho(t, 2)
	b.MustAllocate(pooled, id0)
	entry := inventorytest.NewEntry(key.Namespace, key.Name, 2)
	entry.Generation, entry.Spec.AllowedNamespaces = 2, []string{"lab"}
	b.Apply(entry, nil, nil)
	b.WantList(pooled, "+"+id0, "-"+id1)
	b.MustRefuse("allowedNamespaces", pooled, id0) // The holder has ended, and the kubelet passes its ID on.
}

func TestAListThatCameWithARefusedEditIsAwaitedAfterARestart(t *testing.T) {
	b, key := inventorytest.NewEcho(t, 1)
	entry := inventorytest.NewEntry(key.Namespace, key.Name, -1)
	entry.Generation, entry.Spec.AllowedNamespaces = 2, []string{"lab"}
	b.Apply(entry, nil, entry.Spec.Validate())
	b.Restart()
	b.WantList(pooled, "-"+id0)
}
