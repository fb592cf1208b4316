//go:build linux

package follow_test

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/petiole/petiole/internal/contract/order"
	"github.com/petiole/petiole/internal/testkit/inventorytest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
	"github.com/petiole/petiole/pkg/kube"
)

const (
	patience   = 5 * time.Second
	notRunning = "petiole-replug does not run on the node"
	notReached = "petiole-replug has not reached the container: it is down, or the runtime is a sandboxed one"
)

func TestAPodThatFollowsIsNeverOutdated(t *testing.T) {
	r := newRig(t)
	r.wantOrder("[c 188:0] []")
	if o := r.order(); o.Changed != 0 || o.PodUID != podUID || !slices.Equal(o.Containers, []string{"main"}) || o.Files[0].Path != "/dev/zigbee" || r.orders.Judging() {
		t.Fatalf("the first order is %+v", o)
	}
	r.answer(true, "")
	r.move(0, 1)
	r.wantOrder("[c 188:1] [c 188:0]")
	r.wantHolder(api.Replug{Count: 1, Result: api.ReplugPending}, false)
	r.answer(true, "")
	r.plug(0)
	r.step(time.Second)
	r.step(time.Minute)
	r.wantHolder(api.Replug{Count: 1, Result: api.ReplugFollowed}, false)

	r.restartAgent()
	r.step(time.Second)
	r.wantOrder("[c 188:1] [c 188:0]")
	r.wantHolder(api.Replug{Count: 1, Result: api.ReplugFollowed}, false)
	r.wantTold(api.ReplugFollowed)
}

func TestAFlappingDeviceKeepsTheOrderSmall(t *testing.T) {
	r := newRig(t)
	for round := range 50 {
		r.move(round%2, 1-round%2)
	}
	r.wantOrder("[c 188:0] [c 188:0 c 188:1]")
	if count := r.order().Replugs[r.instance.String()]; count != 50 {
		t.Errorf("it counts %d", count)
	}
}

func TestWithoutTheProgramAPodIsExposedOnceAnotherDeviceHasItsNumber(t *testing.T) {
	r := newRig(t)
	r.move(0, 1)
	r.step(time.Minute)
	failed := api.Replug{Count: 1, Result: api.ReplugFailed, Message: notRunning}
	r.wantHolder(failed, true)
	r.plug(0)
	r.step(0)
	r.wantHolder(failed, true)
	if at, due := r.orders.TakeDue(); !due || at != r.Now.Add(patience) {
		t.Fatalf("it looks again at %v, %v", at, due)
	}
	r.step(patience)
	failed.Exposed = true
	r.wantHolder(failed, true)
	r.wantTold(api.ReplugFailed)

	r.started = r.Now // A new container has the device as it is now.
	r.step(time.Second)
	r.wantHolder(api.Replug{Count: 1}, true)
}

func TestADeviceThatReturnsUnderItsNumberNeedsNoProgram(t *testing.T) {
	r := newRig(t)
	r.unplug(0)
	r.Scan(r.entry.Key)
	r.step(time.Minute)
	r.plug(0) // A scan knows of it a moment later.
	r.step(0)
	r.step(time.Second)
	r.wantHolder(api.Replug{}, false)
	r.Scan(r.entry.Key, stickA(0))
	r.step(time.Minute)
	r.wantHolder(api.Replug{Count: 1, Result: api.ReplugFollowed}, false)
}

func TestAContainerThatTheProgramLeftLockedOutIsOutdated(t *testing.T) {
	r := newRig(t)
	r.unplug(0)
	r.Scan(r.entry.Key)
	r.step(0)
	r.answer(true, "")
	r.plug(0)
	r.Scan(r.entry.Key, stickA(0))
	r.step(time.Second)
	r.step(patience)
	r.wantHolder(api.Replug{Count: 1, Result: api.ReplugFailed, Message: notReached}, true)
	r.answer(true, "")
	r.wantTold(api.ReplugFailed, api.ReplugFollowed)
}

func TestRulesAloneEndTheExposure(t *testing.T) {
	r := newRig(t)
	r.move(0, 1)
	r.plug(0)
	r.answer(false, "no\x1b rules")
	r.step(patience)
	r.wantHolder(api.Replug{Count: 1, Result: api.ReplugFailed, Message: `no\x1b rules`, Exposed: true}, true)
	r.answer(true, "it is a mount")
	r.wantHolder(api.Replug{Count: 1, Result: api.ReplugFailed, Message: "it is a mount"}, true)
}

func TestANewFileAtThePathCountsOnlyOnTheWordOfAFreshScan(t *testing.T) {
	for name, test := range map[string]struct {
		scan func(*rig)
		want string
	}{
		"it is another's":        {func(r *rig) { r.Scan(r.entry.Key) }, "[] [c 188:0]"},
		"the handler is failing": {func(r *rig) { r.Observe(r.entry.Key, discovery.Result{Err: os.ErrDeadlineExceeded}) }, "[] [c 188:0]"},
		"it is the same":         {func(r *rig) { r.Scan(r.entry.Key, stickA(0)) }, "[c 188:0] [c 188:0]"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.Flush()
			r.unplug(0)
			r.plug(0)
			r.step(0)
			r.Scan(r.entry.Key, stickA(0)) // This one may have begun before the unplug.
			r.step(time.Minute)
			r.step(time.Minute)
			r.wantOrder("[] [c 188:0]")
			if asked := r.Flush().Rescans; len(asked) != 1 {
				t.Fatalf("a scan was asked of %v", asked)
			}
			test.scan(r)
			r.step(time.Minute)
			r.wantOrder(test.want)
		})
	}
}

func TestAUSBUnitsFilesCountOnlyWhileItIsAttached(t *testing.T) {
	r := newRig(t)
	unit := stickA(1)
	unit.Attachment = "/dev/ttyUSB9"
	r.unplug(0)
	r.plug(1) // By the time of the scan's result the unit has gone again, and this is another's.
	r.Scan(r.entry.Key, unit)
	r.step(0)
	r.wantOrder("[] [c 188:0]")
	r.plug(9) // Nor does the attachment alone vouch for a file, since a driver may have been bound anew.
	r.step(0)
	r.wantOrder("[] [c 188:0]")
}

func (r *rig) edit(devices ...discovery.Device) {
	r.entry.Generation++
	r.entry.Spec.DiscoveryHandler.DiscoveryDetails += "another rule"
	r.Apply(r.entry, nil, nil)
	r.step(time.Second)
	r.Scan(r.entry.Key, devices...)
}

func TestAnEditTakesNothingFromARunningPod(t *testing.T) {
	r := newRig(t)
	r.edit()
	r.step(time.Minute)
	r.step(time.Minute)
	r.wantOrder("[c 188:0] []")
	r.unplug(0)
	r.step(0)
	r.wantOrder("[] [c 188:0]")
}

func TestAFileThatStaysIsAnothersOnlyOnceAnotherDeviceHasIt(t *testing.T) {
	r := newRig(t)
	r.edit(stickA(0))
	r.Scan(r.entry.Key)
	r.step(time.Second)
	r.step(time.Minute)
	r.wantOrder("[] [c 188:0]")
	r.wantHolder(api.Replug{}, false)
	r.Serve(inventorytest.NewEntry("home", "other", 1), inventorytest.Stick("B", "1-2", "ttyUSB0"))
	r.step(time.Second)
	r.step(patience)
	r.wantHolder(api.Replug{Exposed: true}, false)
}

func TestAPodThatFollowedIsNotOutdatedBetweenItsContainers(t *testing.T) {
	r := newRig(t)
	r.move(0, 1)
	r.answer(true, "")
	r.must(order.Results(r.linkDir).Remove("id"))
	r.orders.Judge(map[string]*kube.Pod{podUID: {}})
	r.wantHolder(api.Replug{Count: 1}, false)
}

func TestAContainerThatHasExitedIsNotJudgedByItsPodsLateStatus(t *testing.T) {
	for id, want := range map[string]api.Replug{"id": {Count: 1}, "an-earlier-one": {Count: 1, Result: api.ReplugFailed, Message: notReached}} {
		r := newRig(t)
		results := order.Results(r.linkDir)
		r.must(order.MarkStarted(results))
		r.must(results.Write(id, order.Result{PodUID: podUID, Container: "main", Started: 1, Ended: true}))
		r.move(0, 1)
		r.step(time.Minute)
		r.wantHolder(want, true)
	}
}

func TestAContainerThatHasExitedDoesNotHideItsSuccessor(t *testing.T) {
	r := newRig(t)
	results := order.Results(r.linkDir)
	r.must(order.MarkStarted(results))
	r.must(results.Write("id", order.Result{PodUID: podUID, Container: "main", Started: 1, Ended: true}))
	r.must(results.Write("next", order.Result{PodUID: podUID, Container: "main", Started: 2}))
	r.move(0, 1)
	r.step(time.Minute)
	r.wantHolder(api.Replug{Count: 1, Result: api.ReplugFailed, Message: notReached}, true)
}

func TestRulesThatCannotBeChangedDoNotFailAReturnUnderTheSameNumber(t *testing.T) {
	r := newRig(t)
	r.move(0, 0)
	r.answer(false, "the kernel hides them")
	r.wantHolder(api.Replug{Count: 1, Result: api.ReplugFollowed}, false)
}

func TestAReplugFromBeforeTheFirstOrderIsFollowedToo(t *testing.T) {
	r := newRig(t)
	r.move(0, 1)
	r.must(os.RemoveAll(string(order.Orders(r.linkDir))))
	r.restartAgent()
	r.step(time.Second)
	if o := r.order(); o.Changed == 0 || len(o.Former) != 1 || o.Former[0].Number.Known() || o.Former[0].Path != "/dev/zigbee" {
		t.Errorf("the order is %+v", o)
	}
}

func TestADeviceThatIsLateAfterARebootWasNotReplugged(t *testing.T) {
	r := newRig(t)
	r.unplug(0)
	r.Scan(r.entry.Key)
	r.must(os.RemoveAll(string(order.Orders(r.linkDir))))
	r.restartAgent()
	r.started = r.boot.Add(-time.Hour)
	r.step(time.Second)
	r.plug(1)
	r.Scan(r.entry.Key, stickA(1))
	r.step(time.Second)
	r.started = r.Now
	r.answer(true, "")
	r.wantHolder(api.Replug{Result: api.ReplugFollowed}, false)
	r.wantTold()

	r.move(1, 0)
	r.answer(true, "")
	r.wantHolder(api.Replug{Count: 1, Result: api.ReplugFollowed}, false)
	r.wantTold(api.ReplugFollowed)
}

func TestTheNextHolderStartsAfresh(t *testing.T) {
	r := newRig(t)
	r.move(0, 1)
	name, id := r.name(), r.instance.Name+"-0"
	r.Now = r.Now.Add(time.Second)
	r.MustAllocate("akri.sh/stick", id)
	r.step(0)
	r.wantOrder("[c 188:1] []")
	r.wantHolder(api.Replug{}, false)
	if o := r.order(); o.PodUID != "" || r.orders.Judging() {
		t.Errorf("the order is %+v", o)
	}
	r.must(r.orders.Set(name, nil))
	if names := r.orders.Names(); len(names) > 0 {
		t.Errorf("%q are left", names)
	}
}
