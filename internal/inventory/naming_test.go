package inventory

import (
	"strings"
	"testing"
	"time"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/configmap"
	"github.com/petiole/petiole/pkg/discovery"
)

// namesakes are two Configurations named echo, the older first.
func namesakes() (older, newer configmap.Entry) {
	older, newer = newEntry("one", "echo", 1), newEntry("two", "echo", 1)
	newer.Created = older.Created.Add(time.Second)
	return older, newer
}

func (b *bench) wantName(entry configmap.Entry, want string) {
	b.t.Helper()
	if got := b.reportOf(entry.Key).ResourceName; got != want {
		b.t.Fatalf("%s has the resource %q, want %q", entry.Key, got, want)
	}
}

func TestLaterNamesakeGetsANamespacedResourceForLife(t *testing.T) {
	b := newBench(t)
	older, newer := namesakes()
	b.serve(newer, foo0())
	b.serve(older, foo0())
	b.wantName(older, pooled)
	b.wantList("two.akri.sh/echo-fbcb99", "+"+id0)
	b.wantNotice("ResourceNameFallback", "pods must request two.akri.sh/echo")

	newer.StoredName = b.NameToStore(newer.Key)
	b.Apply(newer, nil, nil)
	b.Delete(older.Key)
	b.wantName(newer, "two.akri.sh/echo")
	if name := b.NameToStore(newer.Key); name != "" {
		t.Errorf("it wants to store %s", name)
	}
}

func TestFallbackOutlastsItsRivalAndARestartBeforeItIsStored(t *testing.T) {
	b := newBench(t)
	older, newer := namesakes()
	b.serve(older)
	b.serve(newer)
	b.Delete(older.Key)
	b.wantName(newer, "two.akri.sh/echo")
	b.restart()
	b.wantName(newer, "two.akri.sh/echo")
}

func TestStoredNameBeatsAgeAndTheLaterOfTwoYields(t *testing.T) {
	b := newBench(t)
	older, newer := namesakes()
	newer.StoredName = pooled
	b.serve(older)
	b.serve(newer)
	b.wantName(older, "one.akri.sh/echo")
	older.StoredName = pooled
	b.Apply(older, nil, nil)
	b.wantName(older, pooled)
	if name := b.NameToStore(newer.Key); name != "two.akri.sh/echo" {
		t.Errorf("the later one wants to store %q", name)
	}
}

func TestForgedStoredNameIsIgnored(t *testing.T) {
	b, entry := newBench(t), newEntry("default", "echo", 1)
	entry.StoredName = "vendor.example/gpu"
	b.serve(entry)
	b.wantName(entry, pooled)
}

func TestNameWithLiveHoldersIsNotGivenAway(t *testing.T) {
	b := newBench(t)
	older, newer := namesakes()
	b.serve(older, foo0())
	b.mustAllocate(pooled, id0)
	b.Delete(older.Key)
	newer.StoredName = pooled // As another node decided.
	b.serve(newer, foo0())
	b.wantState(newer.Key, api.ReasonNameTaken, "still in use on this node for Configuration one/echo")
	b.releaseAll()
	b.wantName(newer, pooled)
	b.wantList(pooled, "+"+id0)
}

func TestRecreatedConfigurationInheritsNameDevicesAndHolders(t *testing.T) {
	b := newBench(t)
	older, newer := namesakes()
	b.serve(older, foo0())
	b.serve(newer, foo0())
	b.mustAllocate("two.akri.sh/echo", id0)
	b.Delete(older.Key)
	b.Delete(newer.Key)
	if b.Discovery(newer.Key) == nil || b.Discovery(older.Key) != nil {
		t.Error("discovery must go on exactly where there are holders")
	}
	newer.UID = "again"
	b.Apply(newer, nil, nil)
	b.wantName(newer, "two.akri.sh/echo")
	b.wantList("two.akri.sh/echo-fbcb99", "-"+id0)
	if instance, _ := b.Instance(api.Key{Namespace: "two", Name: "echo-fbcb99"}, ""); instance.OwnerReferences[0].UID != "again" {
		t.Errorf("the Instance's owner is %v", instance.OwnerReferences)
	}
}

func TestChosenNameFailsRatherThanFallsBack(t *testing.T) {
	b := newBench(t)
	older, newer := namesakes()
	older.Spec.ResourceName, newer.Spec.ResourceName = "squat.ai/fuse", "squat.ai/fuse"
	b.serve(older, foo0())
	b.serve(newer, foo0())
	b.wantList("squat.ai/fuse-fbcb99", "+"+id0)
	b.wantState(newer.Key, api.ReasonNameTaken, "squat.ai/fuse belongs to Configuration one/echo")

	// Configurations for different nodes may share a name.
	b.SetLabels(map[string]string{"board": "pi"})
	older.Spec.NodeSelector = map[string]string{"board": "nuc"}
	b.Apply(older, nil, nil)
	b.wantName(newer, "squat.ai/fuse")

	foreign := newEntry("default", "gpu", 1)
	foreign.Spec.ResourceName = "vendor.example/gpu"
	b.serve(foreign)
	b.wantState(foreign.Key, api.ReasonInvalid, "--allowed-domains")
}

func TestNodeSelectorFollowsTheLabels(t *testing.T) {
	b, entry := newBench(t), newEntry("default", "echo", 1)
	entry.Spec.NodeSelector = map[string]string{"radio": ""}
	b.Apply(entry, nil, nil)
	if _, known := b.Instance(api.Key{Namespace: "default", Name: "echo-fbcb99"}, "echo"); known {
		t.Error("Instances are judged before the labels are known")
	}
	b.SetLabels(map[string]string{})
	if b.Discovery(entry.Key) != nil || len(b.Reports()) > 0 {
		t.Error("a node without the label takes part")
	}
	b.SetLabels(map[string]string{"radio": ""})
	b.scan(entry.Key, foo0())
	b.restart()
	b.wantList(pooled, "+"+id0)
}

func TestOnlySelectedNodesMissAHandler(t *testing.T) {
	b, entry := newBench(t), newEntry("default", "echo", 1)
	entry.Spec.NodeSelector = map[string]string{"radio": ""}
	b.SetLabels(map[string]string{})
	_, faults := discovery.Handlers{}.Validate(&entry.Spec)
	b.Apply(entry, nil, faults)
	b.flush()
	if len(b.Reports())+len(b.notices) > 0 {
		t.Errorf("a node that is left out says %v, %v", b.Reports(), b.notices)
	}
	b.SetLabels(entry.Spec.NodeSelector)
	b.wantNotice("NoHandler", `"udev"`)
}

func TestNamespacedNamesFlag(t *testing.T) {
	b, entry := newBench(t, func(o *Options) { o.NamespacedNames = true }), newEntry("lab", "echo", 1)
	b.serve(entry)
	b.wantName(entry, "lab.akri.sh/echo")
}

func TestConfigurationNamedLikeADeviceDoesNotTakeItsResource(t *testing.T) {
	b, _ := echoBench(t, 1)
	lookalike := newEntry("other", "echo-fbcb99", 1)
	b.serve(lookalike, foo0())
	b.wantName(lookalike, "other.akri.sh/echo-fbcb99")
	b.wantList(own, "+"+id0)
}

func TestLongestNamesGiveDistinctValidResources(t *testing.T) {
	b := newBench(t)
	for _, last := range []string{"a", "b"} {
		b.serve(newEntry(strings.Repeat("n", 63), strings.Repeat("x", 252)+last, 1), foo0())
	}
	b.flush()
	if len(b.lists) != 4 {
		t.Fatalf("the resources are %v", b.lists)
	}
	for name, list := range b.lists {
		if err := api.ValidateResourceName(name); err != nil || len(list[0].ID) > 63 {
			t.Errorf("%s with %v: %v", name, list, err)
		}
	}
}
