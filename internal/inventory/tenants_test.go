package inventory

import "testing"

func TestNothingIsOfferedWhileAStrangerMayBeWaiting(t *testing.T) {
	b, entry := newBench(t), newEntry("default", "echo", 1)
	edit := func(inForce bool, namespaces ...string) {
		entry.Generation++
		entry.Spec.AllowedNamespaces, entry.ListInForce = namespaces, inForce
		b.Apply(entry, nil, nil)
	}
	wantOffered := func(mark string) {
		t.Helper()
		for range 2 {
			b.wantList(pooled, mark+id0)
			b.wantList(own, mark+id0)
			b.restart()
			if mark == "-" {
				b.scan(entry.Key, foo0())
				b.mustRefuse("allowedNamespaces", pooled, id0)
			}
		}
	}
	entry.StoredName = pooled
	edit(false, "lab")
	b.scan(entry.Key, foo0())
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
	b, key := echoBench(t, 2)
	b.mustAllocate(pooled, id0)
	entry := newEntry(key.Namespace, key.Name, 2)
	entry.Generation, entry.Spec.AllowedNamespaces = 2, []string{"lab"}
	b.Apply(entry, nil, nil)
	b.wantList(pooled, "+"+id0, "-"+id1)
	b.mustRefuse("allowedNamespaces", pooled, id0) // The holder has ended, and the kubelet passes its ID on.
}

func TestAListThatCameWithARefusedEditIsAwaitedAfterARestart(t *testing.T) {
	b, key := echoBench(t, 1)
	entry := newEntry(key.Namespace, key.Name, -1)
	entry.Generation, entry.Spec.AllowedNamespaces = 2, []string{"lab"}
	b.Apply(entry, nil, entry.Spec.Validate())
	b.restart()
	b.wantList(pooled, "-"+id0)
}
