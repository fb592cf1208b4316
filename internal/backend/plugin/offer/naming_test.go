package offer_test

import (
	"strings"
	"testing"
	"time"

	"github.com/petiole/petiole/internal/testkit/inventorytest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/configmap"
	"github.com/petiole/petiole/pkg/discovery"
)

// namesakes are two Configurations named echo, the older first.
func namesakes() (older, newer configmap.Entry) {
	older, newer = inventorytest.NewEntry("one", "echo", 1), inventorytest.NewEntry("two", "echo", 1)
	newer.Created = older.Created.Add(time.Second)
	return older, newer
}

func wantName(b *inventorytest.Bench, entry configmap.Entry, want string) {
	b.T.Helper()
	if got := b.ReportOf(entry.Key).ResourceName; got != want {
		b.T.Fatalf("%s has the resource %q, want %q", entry.Key, got, want)
	}
}

func TestLaterNamesakeGetsANamespacedResourceForLife(t *testing.T) {
	b := inventorytest.NewBench(t)
	older, newer := namesakes()
	b.Serve(newer, inventorytest.Foo0())
	b.Serve(older, inventorytest.Foo0())
	wantName(b, older, pooled)
	b.WantList("two.akri.sh/echo-fbcb99", "+"+id0)
	b.WantNotice("ResourceNameFallback", "pods must request two.akri.sh/echo")

	newer.StoredName = b.NameToStore(newer.Key)
	b.Apply(newer, nil, nil)
	b.Delete(older.Key)
	wantName(b, newer, "two.akri.sh/echo")
	if name := b.NameToStore(newer.Key); name != "" {
		t.Errorf("it wants to store %s", name)
	}
}

func TestFallbackOutlastsItsRivalAndARestartBeforeItIsStored(t *testing.T) {
	b := inventorytest.NewBench(t)
	older, newer := namesakes()
	b.Serve(older)
	b.Serve(newer)
	b.Delete(older.Key)
	wantName(b, newer, "two.akri.sh/echo")
	b.Restart()
	wantName(b, newer, "two.akri.sh/echo")
}

func TestStoredNameBeatsAgeAndTheLaterOfTwoYields(t *testing.T) {
	b := inventorytest.NewBench(t)
	older, newer := namesakes()
	newer.StoredName = pooled
	b.Serve(older)
	b.Serve(newer)
	wantName(b, older, "one.akri.sh/echo")
	older.StoredName = pooled
	b.Apply(older, nil, nil)
	wantName(b, older, pooled)
	if name := b.NameToStore(newer.Key); name != "two.akri.sh/echo" {
		t.Errorf("the later one wants to store %q", name)
	}
}

func TestForgedStoredNameIsIgnored(t *testing.T) {
	b, entry := inventorytest.NewBench(t), inventorytest.NewEntry("default", "echo", 1)
	entry.StoredName = "vendor.example/gpu"
	b.Serve(entry)
	wantName(b, entry, pooled)
}

func TestNameWithLiveHoldersIsNotGivenAway(t *testing.T) {
	b := inventorytest.NewBench(t)
	older, newer := namesakes()
	b.Serve(older, inventorytest.Foo0())
	b.MustAllocate(pooled, id0)
	b.Delete(older.Key)
	newer.StoredName = pooled // As another node decided.
	b.Serve(newer, inventorytest.Foo0())
	b.WantState(newer.Key, api.ReasonNameTaken, "still in use on this node for Configuration one/echo")
	b.ReleaseAll()
	wantName(b, newer, pooled)
	b.WantList(pooled, "+"+id0)
}

func TestRecreatedConfigurationInheritsNameDevicesAndHolders(t *testing.T) {
	b := inventorytest.NewBench(t)
	older, newer := namesakes()
	b.Serve(older, inventorytest.Foo0())
	b.Serve(newer, inventorytest.Foo0())
	b.MustAllocate("two.akri.sh/echo", id0)
	b.Delete(older.Key)
	b.Delete(newer.Key)
	if b.Discovery(newer.Key) == nil || b.Discovery(older.Key) != nil {
		t.Error("discovery must go on exactly where there are holders")
	}
	newer.UID = "again"
	b.Apply(newer, nil, nil)
	wantName(b, newer, "two.akri.sh/echo")
	b.WantList("two.akri.sh/echo-fbcb99", "-"+id0)
	if instance, _ := b.Instance(api.Key{Namespace: "two", Name: "echo-fbcb99"}, ""); instance.OwnerReferences[0].UID != "again" {
		t.Errorf("the Instance's owner is %v", instance.OwnerReferences)
	}
}

func TestChosenNameFailsRatherThanFallsBack(t *testing.T) {
	b := inventorytest.NewBench(t)
	older, newer := namesakes()
	older.Spec.ResourceName, newer.Spec.ResourceName = "squat.ai/fuse", "squat.ai/fuse"
	b.Serve(older, inventorytest.Foo0())
	b.Serve(newer, inventorytest.Foo0())
	b.WantList("squat.ai/fuse-fbcb99", "+"+id0)
	b.WantState(newer.Key, api.ReasonNameTaken, "squat.ai/fuse belongs to Configuration one/echo")

	// Configurations for different nodes may share a name.
	b.SetLabels(map[string]string{"board": "pi"})
	older.Spec.NodeSelector = map[string]string{"board": "nuc"}
	b.Apply(older, nil, nil)
	wantName(b, newer, "squat.ai/fuse")

	foreign := inventorytest.NewEntry("default", "gpu", 1)
	foreign.Spec.ResourceName = "vendor.example/gpu"
	b.Serve(foreign)
	b.WantState(foreign.Key, api.ReasonInvalid, "--allowed-domains")
}

func TestNodeSelectorFollowsTheLabels(t *testing.T) {
	b, entry := inventorytest.NewBench(t), inventorytest.NewEntry("default", "echo", 1)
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
	b.Scan(entry.Key, inventorytest.Foo0())
	b.Restart()
	b.WantList(pooled, "+"+id0)
}

func TestOnlySelectedNodesMissAHandler(t *testing.T) {
	b, entry := inventorytest.NewBench(t), inventorytest.NewEntry("default", "echo", 1)
	entry.Spec.NodeSelector = map[string]string{"radio": ""}
	b.SetLabels(map[string]string{})
	_, faults := discovery.Handlers{}.Validate(&entry.Spec)
	b.Apply(entry, nil, faults)
	b.Flush()
	if len(b.Reports())+len(b.Notices) > 0 {
		t.Errorf("a node that is left out says %v, %v", b.Reports(), b.Notices)
	}
	b.SetLabels(entry.Spec.NodeSelector)
	b.WantNotice("NoHandler", `"udev"`)
}

func TestNamespacedNamesFlag(t *testing.T) {
	b, entry := inventorytest.NewBench(t, func(o *inventorytest.Options) { o.Offer.NamespacedNames = true }), inventorytest.NewEntry("lab", "echo", 1)
	b.Serve(entry)
	wantName(b, entry, "lab.akri.sh/echo")
}

func TestConfigurationNamedLikeADeviceDoesNotTakeItsResource(t *testing.T) {
	b, _ := inventorytest.NewEcho(t, 1)
	lookalike := inventorytest.NewEntry("other", "echo-fbcb99", 1)
	b.Serve(lookalike, inventorytest.Foo0())
	wantName(b, lookalike, "other.akri.sh/echo-fbcb99")
	b.WantList(own, "+"+id0)
}

func TestLongestNamesGiveDistinctValidResources(t *testing.T) {
	b := inventorytest.NewBench(t)
	for _, last := range []string{"a", "b"} {
		b.Serve(inventorytest.NewEntry(strings.Repeat("n", 63), strings.Repeat("x", 252)+last, 1), inventorytest.Foo0())
	}
	b.Flush()
	if len(b.Lists) != 4 {
		t.Fatalf("the resources are %v", b.Lists)
	}
	for name, list := range b.Lists {
		if err := api.ValidateResourceName(name); err != nil || len(list[0].ID) > 63 {
			t.Errorf("%s with %v: %v", name, list, err)
		}
	}
}
