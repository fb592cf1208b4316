package agent

import (
	"context"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	drahealth "k8s.io/kubelet/pkg/apis/dra-health/v1alpha1"

	"github.com/petiole/petiole/internal/contract/pool"
	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/pkg/api"
)

func fastProbe(o *Options) { o.ProbeInterval, o.OutageGrace = 20*time.Millisecond, time.Minute }
func impatient(o *Options) {
	o.RegistrationPatience, o.UnprepareWait = 50*time.Millisecond, 50*time.Millisecond
}

func TestDRACostsNothingUntilAConfigurationUsesIt(t *testing.T) {
	r := newDRARig(t)
	r.allocateBy(api.AllocationDevicePlugin)
	r.serveEcho()
	r.runPod("web", pooled)
	r.waitHolder("with a name", func(h api.Holder) bool { return h.Pod != "" })
	if requests := r.api.Requests(apitest.Match{Group: apitest.DRAGroup}); len(requests)+len(r.kubelet.DriverSockets()) > 0 {
		t.Fatalf("there are the requests %v and the sockets %q", requests, r.kubelet.DriverSockets())
	}

	r.editEcho(func(spec *api.ConfigurationSpec) { spec.Allocation, spec.Capacity = api.AllocationDRA, new(2) })
	r.register()
	r.waitSlots(firstSlot) // The device plugin's holder has the other.
	r.endPod("web")
	r.waitSlots(firstSlot, secondSlot)
	r.allocateBy(api.AllocationDevicePlugin)
	r.waitSlots()
	r.waitHealthy(pooled, 2)
}

func TestWhatTheClusterRefusesIsReportedUntilItIsFixed(t *testing.T) {
	fail := func(verb string, code int) func(*apitest.Server) func() {
		return func(s *apitest.Server) func() {
			return s.Fail(apitest.Match{Verb: verb, Resource: apitest.ResourceSlices}, code)
		}
	}
	for name, test := range map[string]struct {
		harm   func(*apitest.Server) (undo func())
		reason api.Reason
		words  string
	}{
		"old cluster":   {(*apitest.Server).WithoutDRA, api.ReasonDRAUnavailable, "Kubernetes 1.34"},
		"missing right": {fail("list", http.StatusForbidden), api.ReasonDRAUnavailable, "cannot list"},
		"failing list":  {fail("list", http.StatusInternalServerError), api.ReasonDRAUnavailable, "listing ResourceSlices"},
		"refused slice": {fail("create", http.StatusForbidden), api.ReasonSliceNotWritten, "cannot create"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newDRARig(t)
			undo := test.harm(r.api)
			r.configure("other", 1, "")
			r.launch()
			r.waitReason(test.reason, test.words)
			r.waitHealthy("akri.sh/other", 1)
			undo()
			r.waitSlots(firstSlot)
			r.waitReason(api.ReasonDevicesFound, "")
			r.waitCondition(api.ConditionAPISynced, "OK")
		})
	}
}

func TestAnOldClusterIsRecognisedAfterAnOutage(t *testing.T) {
	r := newDRARig(t)
	r.api.WithoutDRA()
	undo := r.api.Fail(apitest.Match{Group: apitest.DRAGroup}, http.StatusServiceUnavailable)
	r.launch()
	r.eventually("a failed list", func() bool { return r.api.Count(apitest.Match{Group: apitest.DRAGroup}) > 1 })
	undo()
	r.waitReason(api.ReasonDRAUnavailable, "Kubernetes 1.34")
}

func TestDRAWaitsForARuntimeWithCDI(t *testing.T) {
	r := newDRARig(t)
	r.setRuntime("containerd://1.6.20")
	r.launch()
	r.waitReason(api.ReasonDRAUnavailable, "containerd has CDI from 1.7 on")
	if writes := r.api.Count(sliceWrites); writes > 0 {
		t.Errorf("slices were written %d times", writes)
	}
	r.agent.stop()
	r.setRuntime("containerd://2.2.10")
	r.serve()
}

func TestWhatTheKubeletDoesWithTheDriverIsReported(t *testing.T) {
	r := newDRARig(t)
	r.must(os.Remove(r.kubelet.RegistryDir()))
	r.start(impatient)
	r.waitReason(api.ReasonDRAUnavailable, "cannot listen")
	r.must(os.Mkdir(r.kubelet.RegistryDir(), 0o700))
	r.waitReason(api.ReasonDRAUnavailable, "has not registered")
	r.find()
	r.must(r.driver.Notify(t.Context(), "no such version"))
	r.waitReason(api.ReasonDRAUnavailable, "no such version")
	if writes := r.api.Count(sliceWrites); writes > 0 {
		t.Errorf("slices were written %d times", writes)
	}
	r.must(r.driver.Notify(t.Context(), ""))
	r.waitReason(api.ReasonDevicesFound, "")
	r.waitSlots(firstSlot)

	r.must(os.Remove(r.driver.Socket))
	r.waitReason(api.ReasonDRAUnavailable, "has not registered") // Of the new socket.
	r.register()
	r.waitReason(api.ReasonDevicesFound, "")
	r.prepare(r.schedule("web", localPool, firstSlot))
}

func TestSlicesAreRestoredAndFollowTheDevices(t *testing.T) {
	r := newDRARig(t)
	r.serve()
	node := apitest.Get[corev1.Node](r.api, apitest.Nodes, api.Key{Name: testNode})
	slice := r.slices()[0]
	if slice.Spec.NodeName != testNode || slice.Spec.Pool.Name != localPool || slice.OwnerReferences[0].UID != node.UID {
		t.Errorf("the slice is %+v", slice)
	}
	r.wipeSlices()
	r.waitSlots(firstSlot)
	apitest.Edit(r.api, apitest.ResourceSlices, api.Key{Name: slice.Name}, func(s *pool.Slice) { s.Spec.Devices = nil })
	r.waitSlots(firstSlot)
	r.bus.plug()
	r.waitSlots()
	r.bus.plug(stick("foo0", zero))
	r.waitSlots(firstSlot)
	r.api.Delete(apitest.Configurations, inDefault("echo"))
	r.eventually("the slices to go", func() bool { return len(r.slices()) == 0 })
}

func TestARestartLeavesSlicesAloneUnlessTheyAreStale(t *testing.T) {
	r := newDRARig(t)
	r.serve()
	r.agent.stop()
	writes := r.api.Count(sliceWrites)
	r.serve(fastProbe)
	r.idle(10)
	if more := r.api.Count(sliceWrites) - writes; more > 0 {
		t.Errorf("a restart cost %d writes", more)
	}

	r.agent.stop()
	r.must(os.Remove(r.stateFile()))
	r.api.Delete(apitest.Instances, inDefault("echo-fbcb99"))
	r.bus.plug()
	r.launch()
	r.waitSlots()
}

// heldBack is the reply of a watch whose events wait until open is closed.
type heldBack struct {
	http.ResponseWriter
	open <-chan struct{}
}

func (h heldBack) Unwrap() http.ResponseWriter { return h.ResponseWriter }

func (h heldBack) Write(line []byte) (int, error) {
	<-h.open
	return h.ResponseWriter.Write(line)
}

func TestASlowWatchCausesNoClashingWrite(t *testing.T) {
	r := newDRARig(t)
	lagging, catchUp := context.WithCancel(t.Context())
	defer catchUp()
	r.api.Intercept(apitest.Match{Verb: "watch", Resource: apitest.ResourceSlices},
		func(w http.ResponseWriter, request *http.Request, next http.Handler) {
			next.ServeHTTP(heldBack{w, lagging.Done()}, request)
		})
	r.launch()
	r.waitSlots(firstSlot)
	written := time.Now()
	r.editEcho(func(spec *api.ConfigurationSpec) { spec.Capacity = new(2) })
	r.waitInstance("to have the capacity", func(i *api.Instance) bool { return i.Spec.Capacity == 2 })
	catchUp()
	r.waitSlots(firstSlot, secondSlot)
	// After a second the agent stops waiting for the watch.
	if writes := r.api.Count(sliceWrites); writes != 2 && time.Since(written) < 500*time.Millisecond {
		t.Errorf("there were %d writes", writes)
	}
}

func TestPrepareIsRepeatableAndSurvivesARestart(t *testing.T) {
	r := newDRARig(t)
	r.serve()
	claim := r.schedule("web", localPool, firstSlot)
	web := r.prepare(claim)
	r.starts(web, null, nullNumbers+anyUser)
	r.waitHeldBy("web")
	r.api.Fail(claimReads, http.StatusServiceUnavailable)
	for range 2 {
		if again := r.prepare(claim); !slices.Equal(again.CDIDevices, web.CDIDevices) {
			t.Errorf("the answer was %q, and is %q", web.CDIDevices, again.CDIDevices)
		}
		r.agent.stop()
		r.serve()
	}
	r.starts(web, null, nullNumbers+anyUser)
	// An agent that read its Instance only later would take the hold back, until it could read the ResourceClaim.
	r.editEcho(func(spec *api.ConfigurationSpec) { spec.Capacity = new(2) })
	r.waitInstance("to have the capacity", func(i *api.Instance) bool { return i.Spec.Capacity == 2 })
	for range 2 {
		r.must(r.driver.Unprepare(t.Context(), claim))
	}
	r.waitFree()
}

func TestPrepareWaitsForRoomAndHoldsUpNoOtherPod(t *testing.T) {
	r := newDRARig(t)
	r.serve()
	first := r.schedule("first", localPool, firstSlot)
	r.prepare(first)
	outcome := r.prepareMeanwhile(r.schedule("second", localPool, firstSlot))

	r.bus.plug(stick("foo0", null), stick("foo1", zero))
	r.prepare(r.schedule("other", localPool, pool.SlotName(api.Digest("foo1", testNode, api.DigestBytes), 0)))
	if len(outcome) > 0 {
		t.Fatalf("Prepare of a taken slot gave %v", <-outcome)
	}
	r.must(r.driver.Unprepare(t.Context(), first))
	r.must(<-outcome)
	r.waitHeldBy("second")
}

func TestPrepareRefusesAtOnceWhatWaitingCannotFix(t *testing.T) {
	r := newDRARig(t)
	r.serve()
	edit := func(name string, change func(*pool.ResourceClaim)) {
		apitest.Edit(r.api, apitest.ResourceClaims, inDefault(name), change)
	}
	admin := r.schedule("admin", localPool, firstSlot)
	edit("admin", func(c *pool.ResourceClaim) { c.Status.Allocation.Devices.Results[0].AdminAccess = true })
	r.refuses(admin, "admin access")

	shared := r.schedule("shared", localPool, firstSlot)
	edit("shared", func(c *pool.ResourceClaim) {
		c.Status.ReservedFor = append(c.Status.ReservedFor, pool.Consumer{UID: "other"})
	})
	r.refuses(shared, "2 pods share")

	gone := r.schedule("gone", localPool, firstSlot)
	r.deletePod("gone")
	r.refuses(gone, "not found")
	r.schedule("gone", localPool, firstSlot)
	r.refuses(gone, "replaced")
	if reads := r.api.Count(claimReads); reads != 4 {
		t.Errorf("there were %d reads", reads)
	}
}

func TestTheEarlyAgentPreparesWhatIsInTheStateFile(t *testing.T) {
	r := newDRARig(t)
	r.serve()
	claim := r.schedule("web", localPool, firstSlot)
	r.prepare(claim)
	r.reboot()
	r.bus.plug(stick("foo0", zero))
	r.launch(func(o *Options) { o.Early = true })
	r.starts(r.prepare(claim), zero, zeroNumbers+anyUser)
	r.refuses(r.schedule("new", localPool, firstSlot), "the early unit")

	early := r.agent
	r.wipeSlices()
	r.agent = r.start()
	<-early.exited
	r.register()
	r.waitSlots(firstSlot)
	r.must(r.driver.Unprepare(t.Context(), claim))
	r.waitFree()
}

func TestASpecIsRebuiltAfterTheStateFileIsLost(t *testing.T) {
	r := newDRARig(t)
	r.serve()
	claim := r.schedule("web", localPool, firstSlot)
	web := r.prepare(claim)
	r.waitHeldBy("web")
	r.reboot()
	r.must(os.Remove(r.stateFile()))
	r.bus.plug(stick("foo0", zero))
	undo := r.api.Fail(claimReads, http.StatusForbidden)
	r.launch(impatient)
	r.waitCondition(api.ConditionAPISynced, "ResourceClaimNotChecked")
	undo()
	r.starts(web, zero, zeroNumbers+anyUser) // The kubelet does not ask again.
	r.waitCondition(api.ConditionAPISynced, "OK")
	r.waitHeldBy("web")
	r.must(r.driver.Unprepare(t.Context(), claim))
	r.waitFree()
}

func TestASharedDevicesSpecIsRebuiltAfterTheStateFileIsLost(t *testing.T) {
	r := newDRARig(t)
	r.bus.plug(cameraAt("foo0"))
	r.launch()
	claim := r.schedule("web", sharedPool, cameraSlot)
	web := r.prepare(claim)
	r.reboot()
	r.must(os.Remove(r.stateFile()))
	r.launch()
	if got := r.starts(web).Getenv("URL"); got != "foo0" {
		t.Errorf("URL is %q", got)
	}
	r.waitMembers(1, testNode)
	r.must(r.driver.Unprepare(t.Context(), claim))
	r.waitMembers(0, testNode)
}

func TestSlicesWaitUntilAllowedNamespacesAreInForce(t *testing.T) {
	r := newDRARig(t)
	r.editEcho(func(spec *api.ConfigurationSpec) { spec.AllowedNamespaces = []string{"lab"} })
	r.launch(fastProbe)
	r.eventually("the name that the controller's rule needs", func() bool {
		return apitest.Get[api.Configuration](r.api, apitest.Configurations, inDefault("echo")).Status.ResourceName == pooled
	})
	r.idle(10)
	if writes := r.api.Count(sliceWrites); writes > 0 {
		t.Errorf("slices were written %d times", writes)
	}
	verdict := func(status metav1.ConditionStatus, reason string) {
		apitest.Edit(r.api, apitest.Configurations, inDefault("echo"), func(c *api.Configuration) {
			c.Status.Conditions = []metav1.Condition{
				{Type: api.ConditionRestricted, Status: status, Reason: reason, ObservedGeneration: c.Generation},
			}
		})
	}
	verdict(metav1.ConditionTrue, "InForce")
	r.waitSlots(firstSlot)
	verdict(metav1.ConditionFalse, "PolicyMissing")
	r.waitSlots()
}

// The kubelet's Unprepare may have come just before a crash, and never reached the Instance.
func TestAResourceClaimThatAnInstanceToldOfIsFreedWithItsPod(t *testing.T) {
	r := newDRARig(t)
	r.serve()
	web := r.prepare(r.schedule("web", localPool, firstSlot))
	r.waitHeldBy("web")
	r.reboot()
	r.must(os.Remove(r.stateFile()))
	r.bus.plug(stick("foo0", zero))
	r.launch()
	r.starts(web, zero, zeroNumbers+anyUser)
	r.deletePod("web")
	r.waitFree()
}

func TestAResourceClaimThatIsNeverUnpreparedIsFreed(t *testing.T) {
	for name, end := range map[string]func(*draRig){
		"deleted": func(r *draRig) { r.deletePod("web") },
		"finished": func(r *draRig) {
			apitest.Edit(r.api, apitest.Pods, inDefault("web"), func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodSucceeded })
		},
		"deleted with the agent down": func(r *draRig) {
			r.agent.stop()
			r.deletePod("web")
			r.launch(impatient)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newDRARig(t)
			r.serve(impatient)
			r.prepare(r.schedule("web", localPool, firstSlot))
			r.waitHeldBy("web")
			end(r)
			r.waitFree()
		})
	}
}

func TestAResourceClaimThatANewPodTakesOverIsNotFreed(t *testing.T) {
	r := newDRARig(t)
	r.serve(impatient, fastProbe)
	claim := r.schedule("web", localPool, firstSlot)
	apitest.Edit(r.api, apitest.ResourceClaims, inDefault("web"), func(c *pool.ResourceClaim) { c.OwnerReferences = nil })
	r.prepare(claim)

	// The list that shows the first pod to be gone arrives only after the second has been prepared.
	var listed atomic.Bool
	lagging, catchUp := context.WithCancel(t.Context())
	defer catchUp()
	r.api.Intercept(apitest.Match{Verb: "list", Resource: apitest.Pods}, func(w http.ResponseWriter, request *http.Request, next http.Handler) {
		listed.Store(true)
		next.ServeHTTP(heldBack{w, lagging.Done()}, request)
	})
	r.api.Delete(apitest.Pods, inDefault("web"))
	r.eventually("the list of pods", listed.Load)
	r.schedule("web", localPool, firstSlot)
	apitest.Edit(r.api, apitest.ResourceClaims, inDefault("web"), func(c *pool.ResourceClaim) { c.OwnerReferences = nil })
	web := r.prepare(claim)
	catchUp()
	r.idle(10)
	r.starts(web, null, nullNumbers+anyUser)
}

func TestASharedDevicesFailedClaimIsRevokedAndTriedAgain(t *testing.T) {
	r := newDRARig(t)
	r.bus.plug(cameraAt("foo0"))
	r.launch()
	key := inDefault(r.waitMembers(0, testNode).Name)
	r.waitReason(api.ReasonDevicesFound, "")

	// Another node's claim lands just ahead of ours.
	var overtaken atomic.Bool
	r.api.Intercept(instanceUpdates, func(w http.ResponseWriter, request *http.Request, next http.Handler) {
		updates := r.api.Requests(instanceUpdates)
		if strings.Contains(string(updates[len(updates)-1].Body), "resourceClaim") && !overtaken.Load() {
			apitest.Edit(r.api, apitest.Instances, key, func(i *api.Instance) { i.Spec.DeviceUsage = map[string]string{"echo-8120fe-0": "node-b"} })
			overtaken.Store(true)
		}
		next.ServeHTTP(w, request)
	})
	claim := r.schedule("web", sharedPool, cameraSlot)
	outcome := r.prepareMeanwhile(claim)
	r.eventually("the first claim to fail", func() bool {
		return overtaken.Load() && r.api.Count(apitest.Match{Verb: "get", Resource: apitest.Instances}) > 0
	})
	if specs, _ := os.ReadDir(r.cdiDir); len(outcome)+len(specs) > 0 {
		t.Fatalf("without a claim there are %d answers and %d specs", len(outcome), len(specs))
	}
	apitest.Edit(r.api, apitest.Instances, key, func(i *api.Instance) { i.Spec.DeviceUsage = nil })
	r.must(<-outcome)
	if holder := r.waitMembers(1, testNode).Status.Holders[0]; holder.Pod != "default/web" || holder.ResourceClaim.Name != "web" {
		t.Errorf("the holder is %+v", holder)
	}
	if got := r.starts(r.prepare(claim)).Getenv("URL"); got != "foo0" {
		t.Errorf("URL is %q", got)
	}
	r.must(r.driver.Unprepare(t.Context(), claim))
	r.waitMembers(0, testNode)
	if writes := r.api.Count(sliceWrites); writes > 0 {
		t.Errorf("the agent wrote slices for a shared device %d times", writes)
	}
}

func TestHealthAndTheSpecFollowAnUnplug(t *testing.T) {
	r := newDRARig(t)
	r.serve()
	ctx, cancel := context.WithTimeout(t.Context(), patience/2) // Less than the time between repeats.
	defer cancel()
	stream, err := r.driver.WatchHealth(ctx)
	r.must(err)
	waitHealth := func(want drahealth.HealthStatus) {
		t.Helper()
		for {
			response, err := stream.Recv()
			r.must(err)
			slot := response.GetDevices()[0]
			if slot.GetHealth() == want && slot.GetDevice().GetPoolName() == localPool && slot.GetDevice().GetDeviceName() == firstSlot {
				return
			}
		}
	}
	web := r.prepare(r.schedule("web", localPool, firstSlot))
	waitHealth(drahealth.HealthStatus_HEALTHY)
	r.bus.plug()
	waitHealth(drahealth.HealthStatus_UNHEALTHY)
	r.cannotStart(web)
	r.waitSlots()
	r.bus.plug(stick("foo0", zero))
	waitHealth(drahealth.HealthStatus_HEALTHY)
	r.starts(web, zero, zeroNumbers+anyUser)
	r.agent.stop() // An open stream must not hold it up.
}

func TestAContainerThatRanWithoutItsSpecWithdrawsTheSlices(t *testing.T) {
	r := newDRARig(t)
	r.serve()
	web := r.prepare(r.schedule("web", localPool, firstSlot))
	r.reportRunning("web")
	r.waitReason(api.ReasonDRAUnavailable, "enable_cdi")
	r.waitEvent(string(api.ReasonDRAUnavailable), "pod default/web runs without")
	r.waitSlots()

	r.starts(web, null, nullNumbers+anyUser) // CDI has been turned on.
	r.reportRunning("web")
	r.waitSlots(firstSlot)
	r.waitReason(api.ReasonDevicesFound, "")
}

func TestAnIdleAgentWithDRAHoldsWritesNothing(t *testing.T) {
	r := newDRARig(t)
	r.serve(fastProbe, impatient)
	r.starts(r.prepare(r.schedule("web", localPool, firstSlot)))
	r.reportRunning("web")
	r.waitHolder("through CDI", func(h api.Holder) bool { return h.CDI })
	r.waitInjection(api.InjectionCDI, "has started")
	activity := func() (requests int, saved time.Time) {
		file, err := os.Stat(r.stateFile())
		r.must(err)
		return r.api.Count(apitest.Match{Verb: "write"}) + r.api.Count(apitest.Match{Group: apitest.DRAGroup}), file.ModTime()
	}
	// The last writes may still be under way, so it has to find a quiet stretch.
	r.eventually("a stretch without a write", func() bool {
		requests, saved := activity()
		for range 10 {
			r.reportRunning("web")
			r.idle(3)
		}
		requestsNow, savedNow := activity()
		return requestsNow == requests && savedNow.Equal(saved)
	})
}
