package ledger_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/internal/backend/cdi"
	"github.com/petiole/petiole/internal/backend/dra/ledger"
	"github.com/petiole/petiole/internal/contract/pool"
	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/internal/inventory/stored"
	"github.com/petiole/petiole/internal/testkit/inventorytest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/configmap"
	"github.com/petiole/petiole/pkg/discovery"
)

var hub = api.Key{Namespace: "home", Name: "hub"}

// node serves home/radio through DRA, with the sticks ttyUSB0, ttyUSB1 and so on.
type node struct {
	*inventorytest.Bench
	entry  configmap.Entry
	sticks []discovery.Device
}

func newNode(t inventorytest.Reporter, sticks, capacity int) *node {
	n := &node{Bench: inventorytest.NewBench(t), entry: inventorytest.NewDRAEntry("home", "radio", capacity)}
	n.entry.Spec.ContainerPath = "/dev/radio"
	for i := range sticks {
		n.sticks = append(n.sticks, inventorytest.Stick(fmt.Sprint("S", i), fmt.Sprint("1-", i), fmt.Sprint("ttyUSB", i)))
	}
	n.SetRuntime(inventorytest.Runtime)
	n.Serve(n.entry, n.sticks...)
	n.Flush()
	return n
}

func (n *node) instance(stick int) api.Key {
	return api.Key{Namespace: "home", Name: inventorytest.InstanceOf("radio", n.sticks[stick])}
}

func (n *node) slot(stick, number int) stored.Slot {
	return stored.Slot{Pool: pool.Name(n.entry.Key, n.Node()), Name: pool.SlotName(n.Device(n.instance(stick)).Digest, number)}
}

func (n *node) request(containers string, stick, number int) stored.Request {
	slot := n.slot(stick, number)
	return stored.Request{Name: slot.Name, Containers: strings.Fields(containers), Slots: []stored.Slot{slot}}
}

// own is a pod with one ResourceClaim of one slot.
func own(name string, slot stored.Slot) (api.Key, stored.ResourceClaim) {
	pod := api.Key{Namespace: "home", Name: name}
	return pod, inventorytest.ClaimOf(pod, name, inventorytest.RequestFor(slot))
}

// wantSpec compares a written spec with words such as "ttyUSB0@/dev/radio". Of the variables it takes only UDEV_DEVNODE.
func (n *node) wantSpec(claim stored.ResourceClaim, request int, want string) {
	n.T.Helper()
	n.Flush()
	spec := n.Specs[cdi.Kind+"="+ledger.SpecName(claim.UID, request)]
	var got []string
	for _, file := range spec.Files {
		got = append(got, strings.TrimPrefix(file.HostPath, "/dev/")+"@"+file.ContainerPath)
	}
	for _, mount := range spec.Mounts {
		got = append(got, mount.HostPath+"@"+mount.ContainerPath)
	}
	for _, variable := range spec.Env {
		if path, found := strings.CutPrefix(variable, "UDEV_DEVNODE="); found {
			got = append(got, "$"+path)
		}
	}
	if strings.Join(got, " ") != want {
		n.T.Fatalf("request %d of %s gives %q, want %q", request, claim.Name, got, want)
	}
}

func TestKubeletsKeepFindingTheirSpecs(t *testing.T) {
	if name := ledger.SpecName("5c1d-01", 2); name != "claim-5c1d-01-2" {
		t.Errorf("the name is now %s", name)
	}
}

func TestPathsOfSeveralRequests(t *testing.T) {
	const first, second = "ttyUSB0@/dev/radio $/dev/radio", "ttyUSB1@/dev/radio $/dev/radio"
	type request struct {
		containers string
		stick      int
		want       string
	}
	for name, requests := range map[string][]request{
		"one container":             {{"a", 0, first}, {"a", 1, "ttyUSB1@/dev/radio1"}, {"a", 2, "ttyUSB2@/dev/radio2"}},
		"a container each":          {{"a", 0, first}, {"b", 1, second}},
		"no container":              {{"", 0, first}, {"a", 1, second}},
		"one in two containers":     {{"a", 0, first}, {"a b", 1, "ttyUSB1@/dev/radio1 $/dev/radio1"}, {"b", 2, "ttyUSB2@/dev/radio"}},
		"one stick twice":           {{"a", 0, first}, {"a", 0, "ttyUSB0@/dev/radio"}},
		"one stick twice, for more": {{"a", 0, first}, {"a b", 0, first}},
		"its path is taken in one":  {{"a", 0, first}, {"b", 1, second}, {"a b", 0, "ttyUSB0@/dev/radio1"}},
	} {
		t.Run(name+", in one ResourceClaim", func(t *testing.T) {
			n, claim := newNode(t, 3, 3), inventorytest.ClaimOf(hub, "all")
			for i, r := range requests {
				claim.Requests = append(claim.Requests, n.request(r.containers, r.stick, i))
			}
			n.MustPrepare(hub, claim)
			for i, r := range requests {
				n.wantSpec(claim, i, r.want)
			}
		})
		t.Run(name+", in several that are prepared backwards", func(t *testing.T) {
			n, claims := newNode(t, 3, 3), make([]stored.ResourceClaim, len(requests))
			for i, r := range slices.Backward(requests) {
				claims[i] = inventorytest.ClaimOf(hub, fmt.Sprint("claim", i), n.request(r.containers, r.stick, i))
				n.MustPrepare(hub, claims[i])
			}
			for range 2 {
				for i, r := range requests {
					n.wantSpec(claims[i], 0, r.want)
				}
				n.Reboot()
				n.Restart()
				n.Scan(n.entry.Key, n.sticks...)
			}
		})
	}
}

func TestPodsDoNotMoveEachOthersPaths(t *testing.T) {
	n := newNode(t, 2, 1)
	n.MustPrepare(own("a", n.slot(0, 0)))
	pod, claim := own("b", n.slot(1, 0))
	n.MustPrepare(pod, claim)
	n.wantSpec(claim, 0, "ttyUSB1@/dev/radio $/dev/radio")
}

func TestRequestsShareCommonFilesAndKeepMountsApart(t *testing.T) {
	n := newNode(t, 2, 1)
	for i := range n.sticks {
		n.sticks[i].Nodes = append(n.sticks[i].Nodes, discovery.Node{Role: "timer", Path: "/dev/snd/timer", Common: true})
		n.sticks[i].Mounts = []discovery.Mount{{HostPath: fmt.Sprint("/opt/", i), ContainerPath: "/firmware"}}
	}
	n.Scan(n.entry.Key, n.sticks...)
	claim := inventorytest.ClaimOf(hub, "pair", n.request("a", 0, 0), n.request("a", 1, 0))
	n.MustPrepare(hub, claim)
	n.wantSpec(claim, 0, "ttyUSB0@/dev/radio snd/timer@/dev/snd/timer /opt/0@/firmware $/dev/radio")
	n.wantSpec(claim, 1, "ttyUSB1@/dev/radio1 snd/timer@/dev/snd/timer /opt/1@/firmware1")
}

func TestAnUnplugMovesNoOtherRequest(t *testing.T) {
	n := newNode(t, 2, 1)
	claim := inventorytest.ClaimOf(hub, "pair", n.request("a", 0, 0), n.request("a", 1, 0))
	n.MustPrepare(hub, claim)
	n.Scan(n.entry.Key, n.sticks[1])
	n.wantSpec(claim, 0, "")
	n.wantSpec(claim, 1, "ttyUSB1@/dev/radio1")
	n.Scan(n.entry.Key, n.sticks[1], inventorytest.Stick("S0", "1-7", "ttyUSB7"))
	n.wantSpec(claim, 0, "ttyUSB7@/dev/radio $/dev/radio")
}

func TestPrepareTakesAllOrNothing(t *testing.T) {
	n := newNode(t, 2, 1)
	greedy := inventorytest.ClaimOf(hub, "greedy", n.request("a", 0, 0), n.request("a", 1, 0), n.request("a", 1, 1))
	n.MustNotPrepare("no free slot", hub, greedy)
	if len(n.Ledger.Health()) > 0 || len(n.Published(n.entry.Key)) != 2 {
		t.Errorf("%v is held, and %v published", n.Ledger.Health(), n.Published(n.entry.Key))
	}
}

func TestPrepareRefusesWhatTheNodeDoesNotHave(t *testing.T) {
	n := newNode(t, 1, 1)
	good := n.slot(0, 0)
	for slot, cause := range map[stored.Slot]string{
		{Pool: "home/radio/node-b", Name: good.Name}: "has no device",
		{Pool: "home/radio", Name: good.Name}:        "has no device",
		{Pool: "home/other/node-a", Name: good.Name}: "does not serve",
		{Pool: good.Pool, Name: "ffffff-0"}:          "has no device",
		{Pool: good.Pool, Name: good.Name + "0"}:     "has no device",
	} {
		pod, claim := own("a", slot)
		n.MustNotPrepare(cause, pod, claim)
	}
}

func TestABadUIDNeverReachesTheStateFile(t *testing.T) {
	n := newNode(t, 1, 1)
	pod, claim := own("a", n.slot(0, 0))
	n.MustPrepare(pod, claim)
	instance, _ := n.Instance(n.instance(0), "")
	n.Ledger.Unprepare(claim.UID)

	claim.UID, instance.Status.Holders[0].ResourceClaim.UID = "../x", "../x"
	n.Ledger.Asked(claim.Reference)
	n.MustNotPrepare("no ResourceClaim's UID", pod, claim)
	n.Recall(instance)
	n.Restart()
	if claims := n.Ledger.Claims(); len(claims) > 0 {
		t.Errorf("%v is kept", claims)
	}
}

func TestASlotOfAnAbsentDeviceIsGrantedOnlyIfItsReturnCannotOverfillIt(t *testing.T) {
	n, other := newNode(t, 1, 1), inventorytest.NewEntry("home", "plain", 1)
	n.Serve(other, n.sticks...)
	pod, claim := own("a", n.slot(0, 0))
	n.MustAllocate("akri.sh/plain", inventorytest.InstanceOf("plain", n.sticks[0])+"-0")
	n.Scan(n.entry.Key)
	n.Scan(other.Key)
	n.MustNotPrepare("until it is back", pod, claim)
	n.ReleaseAll()
	n.MustPrepare(pod, claim)
	n.wantSpec(claim, 0, "")
	n.Scan(n.entry.Key, n.sticks...)
	n.wantSpec(claim, 0, "ttyUSB0@/dev/radio $/dev/radio")
}

func TestANarrowedListSparesTheHolderAndNotTheResourceClaimsNextPod(t *testing.T) {
	n, pod := newNode(t, 1, 1), api.Key{Namespace: "guest", Name: "first"}
	claim := inventorytest.ClaimOf(pod, "kept", inventorytest.RequestFor(n.slot(0, 0)))
	n.MustPrepare(pod, claim)
	n.entry.Spec.AllowedNamespaces, n.entry.ListInForce = []string{"lab"}, true
	n.Apply(n.entry, nil, nil)
	n.MustPrepare(pod, claim)
	pod.Name, claim.PodUID = "second", "uid-second"
	if _, err := n.Ledger.Prepare(claim, pod); !errors.Is(err, ledger.ErrForbidden) {
		t.Errorf("the next pod got %v", err)
	}
}

func TestInstancesBringBackEveryHolderAfterACapacityCut(t *testing.T) {
	n := newNode(t, 1, 2)
	n.MustPrepare(own("a", n.slot(0, 0)))
	n.MustPrepare(own("b", n.slot(0, 1)))
	instance, _ := n.Instance(n.instance(0), "")
	n.Blank()
	n.Serve(inventorytest.NewDRAEntry("home", "radio", 1), n.sticks...)
	n.Recall(instance)
	if held := n.Ledger.Health(); len(held) != 2 {
		t.Errorf("only %v is held", held)
	}
}

func TestAFirstScanThatFindsNothingRemovesTheOldSlice(t *testing.T) {
	n := newNode(t, 1, 1)
	n.Blank()
	n.SetRuntime(inventorytest.Runtime)
	n.Apply(n.entry, nil, nil)
	n.Synced()
	n.Observe(n.entry.Key, discovery.Result{Err: errors.New("failed")})
	if len(n.Published(n.entry.Key)) != 1 {
		t.Fatal("the slice went before a scan had told")
	}
	n.Scan(n.entry.Key)
	if left := n.Published(n.entry.Key); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
}

func TestARuntimeThatIgnoresCDIStopsDRAUntilItAppliesASpec(t *testing.T) {
	n := newNode(t, 2, 1)
	pod, claim := own("a", n.slot(0, 0))
	n.MustPrepare(pod, claim)
	n.Ledger.NoteIgnoredSpecs(func(types.UID, string) bool { return true })
	n.WantNotice(string(api.ReasonDRAUnavailable), "pod home/a runs without")
	n.WantState(n.entry.Key, api.ReasonDRAUnavailable, "enable_cdi")
	nextPod, next := own("b", n.slot(1, 0))
	n.MustNotPrepare("DRA needs CDI", nextPod, next)
	if left := n.Published(n.entry.Key); len(left) > 0 {
		t.Errorf("%v is still published", left)
	}
	name := ledger.SpecName(claim.UID, 0)
	n.Ledger.Applied(name, n.Ledger.Spec(name).Version)
	n.MustPrepare(nextPod, next)
	if slots := n.Published(n.entry.Key); len(slots) != 2 {
		t.Errorf("only %v is published", slots)
	}
}

func TestASharedSlotCountsOnlyOnceItIsClaimed(t *testing.T) {
	n := newNode(t, 0, 1)
	n.SetOnline(true)
	n.Scan(n.entry.Key, discovery.Device{ID: "camera", Shared: true})
	key := n.SharedKeys()[0]
	instance, _ := n.NewSharedInstance(key, "")
	pod, claim := own("a", stored.Slot{Pool: "home/radio", Name: pool.SlotName(n.Device(instance.Key()).Digest, 0)})
	n.MustNotPrepare("is shared", pod, claim)
	n.SetShared(key, instance, inventory.Standing{Open: true})
	wantClaim := func() {
		t.Helper()
		shared, err := n.Ledger.Prepare(claim, pod)
		if _, prepared := n.Ledger.Asked(claim.Reference); err != nil || prepared || !slices.Equal(shared, []api.Key{key}) {
			t.Fatalf("%v is to be claimed (%v), and it counts as prepared: %v", shared, err, prepared)
		}
	}
	wantClaim()
	wantClaim() // The outcome of the first never came.
	n.Ledger.Unprepare(claim.UID)
	n.Ledger.Asked(claim.Reference)
	if n.Ledger.Confirm(claim.UID) == nil {
		t.Fatal("a slot that was freed meanwhile is confirmed")
	}
	wantClaim()
	err := n.Ledger.Confirm(claim.UID)
	if _, prepared := n.Ledger.Asked(claim.Reference); err != nil || !prepared {
		t.Errorf("it is not prepared: %v", err)
	}
}
