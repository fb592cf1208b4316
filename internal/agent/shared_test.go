package agent

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

// A shared foo0 has the digest 8120fe in Akri's contract.
const camera = "akri.sh/echo-8120fe"

var instanceUpdates = apitest.Match{Verb: "update", Resource: apitest.Instances}

func cameraAt(id string) discovery.Device {
	return discovery.Device{ID: id, Identity: api.Identity{Serial: "uuid"}, Shared: true, Properties: map[string]string{"URL": id}}
}

// twoNodes both see one camera, and have not started.
func twoNodes(t *testing.T, capacity int) (a, b *rig) {
	t.Helper()
	a = newRig(t)
	b = newNode(t, a.api, "node-b")
	a.bus.plug(cameraAt("foo0"))
	b.bus.plug(cameraAt("foo0"))
	a.configure("echo", capacity, "")
	return a, b
}

func (r *rig) waitShared(what string, holds func(api.Instance) bool) (instance api.Instance) {
	r.Helper()
	r.eventually("one shared Instance "+what, func() bool {
		instances := apitest.List[api.Instance](r.api, apitest.Instances)
		if len(instances) == 1 {
			instance = instances[0]
		}
		return len(instances) == 1 && holds(instance)
	})
	return instance
}

func (r *rig) waitMembers(usage int, nodes ...string) api.Instance {
	r.Helper()
	return r.waitShared("with the right nodes and slots", func(i api.Instance) bool {
		return slices.Equal(i.Spec.Nodes, nodes) && len(i.Spec.DeviceUsage) == usage && len(i.Status.Holders) == usage
	})
}

// holdOnFirst runs the pod web on a, and returns the Instance once b counts its slot too.
func holdOnFirst(a, b *rig, capacity int) api.Instance {
	a.Helper()
	a.waitHealthy(pooled, capacity)
	b.waitHealthy(pooled, capacity)
	a.runPod("web", pooled)
	b.waitHealthy(pooled, capacity-1)
	return a.waitMembers(1, "node-a", "node-b")
}

func TestNodesShareOneInstanceAndItsCapacity(t *testing.T) {
	a, b := twoNodes(t, 1)
	b.bus.plug(cameraAt("foo0 at another address"))
	a.start()
	a.waitMembers(0, "node-a")
	b.start()
	a.waitHealthy(camera, 1)
	b.waitHealthy(camera, 1)

	a.runPod("web", pooled)
	if usage := a.waitMembers(1, "node-a", "node-b").Spec.DeviceUsage; usage["echo-8120fe-0"] != "C:echo-8120fe-0:node-a" {
		t.Errorf("deviceUsage is %v", usage)
	}
	b.waitHealthy(pooled, 0)
	if _, err := b.kubelet.Allocate(pooled, "echo-8120fe-0"); err == nil {
		t.Error("the slot was granted twice")
	}

	a.bus.plug() // A node that loses sight withdraws only itself, and keeps its holder.
	a.waitShared("to name the pod", func(i api.Instance) bool {
		return slices.Equal(i.Spec.Nodes, []string{"node-b"}) && i.Status.Holders[0].Pod == "default/web"
	})
	a.endPod("web")
	b.waitHealthy(pooled, 1)
	b.bus.plug()
	b.eventually("the Instance to go", func() bool { return len(apitest.List[api.Instance](b.api, apitest.Instances)) == 0 })
}

func TestEveryAllocateIsAConditionalWriteEvenWithAStaleView(t *testing.T) {
	a, _ := twoNodes(t, 1)
	a.start()
	a.waitHealthy(pooled, 1)
	key := inDefault(a.waitMembers(0, "node-a").Name)
	// Another node's claim lands just ahead of ours.
	undo := a.api.Intercept(instanceUpdates, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		apitest.Edit(a.api, apitest.Instances, key, func(i *api.Instance) { i.Spec.DeviceUsage = map[string]string{"echo-8120fe-0": "node-b"} })
		next.ServeHTTP(w, r)
	})
	if _, err := a.tryPod("web", pooled); err == nil {
		t.Fatal("the last slot was granted twice")
	}
	undo()
	a.waitEvent("AllocationRefused", "other nodes hold 1")
	a.waitHealthy(pooled, 0)
	apitest.Edit(a.api, apitest.Instances, key, func(i *api.Instance) { i.Spec.DeviceUsage["echo-8120fe-0"] = "" }) // As Akri frees one.
	a.waitHealthy(pooled, 1)

	a.runPod("web", pooled)
	before := a.waitShared("to name the pod", func(i api.Instance) bool { return len(i.Status.Holders) == 1 && i.Status.Holders[0].Pod != "" })
	a.api.Fail(instanceUpdates, http.StatusServiceUnavailable)
	a.kubelet.Release(inDefault("web"))
	if _, err := a.kubelet.Allocate(pooled, before.Status.Holders[0].ID); err == nil {
		t.Error("a repeat was granted without a write")
	}
	a.waitHealthy(pooled, 0)
}

func TestClaimOfUnknownOutcomeIsSettledByALaterWrite(t *testing.T) {
	a, _ := twoNodes(t, 1)
	a.start()
	a.waitHealthy(pooled, 1)
	late := make(chan func() int, 1)
	undo := a.api.Intercept(instanceUpdates, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		select {
		case late <- func() int { reply := httptest.NewRecorder(); next.ServeHTTP(reply, r); return reply.Code }:
		default: // Only the first is the claim.
		}
		w.WriteHeader(http.StatusGatewayTimeout)
	})
	if _, err := a.tryPod("web", pooled); err == nil {
		t.Fatal("it was granted")
	}
	a.waitHealthy(pooled, 0)
	undo()
	a.waitHealthy(pooled, 1)
	if code := (<-late)(); code != http.StatusConflict {
		t.Errorf("the lost write could still land: %d", code)
	}
	a.waitMembers(0, "node-a")
}

func TestRecreatedInstanceGrantsNothingUntilHoldersAreBack(t *testing.T) {
	a, b := twoNodes(t, 1)
	holder := a.start()
	b.start()
	old := holdOnFirst(a, b, 1)

	holder.stop()
	b.kubelet.ForgetHistory()
	b.api.Delete(apitest.Instances, old.Key())
	b.waitMembers(0, "node-b")
	b.wantNoGrantPastTheShortWait()
	a.start()
	a.waitMembers(1, "node-a", "node-b")
	if lists := b.kubelet.Lists(pooled); len(lists) > 0 {
		t.Errorf("meanwhile the other node listed %v", lists)
	}
}

func TestARecreatedInstanceKeepsTheSlotsOfANodeThatIsAway(t *testing.T) {
	a, b := twoNodes(t, 2)
	holder := a.start()
	b.start()
	old := holdOnFirst(a, b, 2)

	holder.stop()
	b.api.Delete(apitest.Instances, old.Key())
	b.waitMembers(0, "node-b")
	b.waitEvent("SlotsKept", "node-a has not written its holders back")
	b.waitHealthy(pooled, 1)
	b.runPod("other", pooled)
	b.waitHealthy(camera, 0)

	a.endPod("web")
	a.start()
	b.waitMembers(1, "node-a", "node-b")
	b.waitHealthy(camera, 1)
}

func TestDuplicatesMergeIntoTheClaimedOne(t *testing.T) {
	a, b := twoNodes(t, 2)
	first := a.start()
	a.waitHealthy(pooled, 2)
	a.runPod("web", pooled)
	claimed := a.waitMembers(1, "node-a")
	first.stop()
	older := claimed
	older.ObjectMeta = metav1.ObjectMeta{
		Namespace: "default", Name: "echo-000000", CreationTimestamp: metav1.NewTime(time.Now().Add(-time.Hour)),
		Labels: map[string]string{api.IdentityLabel: claimed.Labels[api.IdentityLabel], api.SeenByLabel("node-b"): "true"},
	}
	older.Spec.CDIName, older.Spec.Nodes, older.Spec.DeviceUsage, older.Status.Holders = "akri.sh/echo=000000", []string{"node-b"}, nil, nil
	apitest.Put(a.api, apitest.Instances, &older)
	b.start()
	if left := b.waitMembers(1, "node-a", "node-b"); left.UID != claimed.UID {
		t.Errorf("%s remains", left.Name)
	}
	b.waitHealthy(camera, 1)
}

func TestCutOffNodeKeepsItsHoldersAndGrantsNothingNew(t *testing.T) {
	a, _ := twoNodes(t, 2)
	p := a.start()
	a.waitHealthy(pooled, 2)
	held := a.runPod("web", pooled).IDs
	a.api.Down()
	a.waitHealthy(pooled, 1)
	p.stop()
	a.start()
	a.waitHealthy(camera, 0)
	a.waitHealthy(pooled, 1)
	if !slices.Equal(a.kubelet.Healthy(pooled), held) {
		t.Errorf("%v is healthy, and %v is held", a.kubelet.Healthy(pooled), held)
	}
	a.api.Up()
	a.waitHealthy(pooled, 2)
}

func TestSharingScopeKeepsSitesApart(t *testing.T) {
	a, b := twoNodes(t, 1)
	apitest.Edit(a.api, apitest.Configurations, inDefault("echo"), func(c *api.Configuration) { c.Spec.SharingScope = "site" })
	label := func(r *rig, site string) {
		apitest.Edit(r.api, apitest.Nodes, api.Key{Name: r.node}, func(n *corev1.Node) { n.Labels = map[string]string{"site": site} })
	}
	label(a, "north")
	a.start()
	b.start()
	b.waitEvent("DiscoveryFailed", "lacks the label site")
	label(b, "south")
	for _, r := range []*rig{a, b} {
		r.waitHealthy(pooled, 1)
		r.runPod("plc-"+r.node, pooled)
	}
	label(b, "north") // It stays in the south for as long as its pod runs.
	b.bus.plug(cameraAt("moved"))
	b.waitEvent("DeviceChanged", "keeps the old ones")
	b.endPod("plc-node-b")
	b.waitMembers(1, "node-a", "node-b")
}

func TestNodesThatDisagreeDoNotTakeTurnsToWrite(t *testing.T) {
	a, b := twoNodes(t, 1)
	a.start()
	a.waitMembers(0, "node-a")
	b.start()
	b.waitMembers(0, "node-a", "node-b")
	before := b.api.Count(instanceUpdates)
	b.bus.plug(cameraAt("another view"))
	b.waitHealthy(pooled, 1) // This takes shortWait.
	if writes := b.api.Count(instanceUpdates) - before; writes > 10 {
		t.Errorf("%d writes", writes)
	}
	a.bus.plug(cameraAt("moved"))
	a.waitShared("to follow the address", func(i api.Instance) bool { return i.Name == "echo-8120fe" && i.Spec.BrokerProperties["URL"] == "moved" })
}

func TestReferencesAreReadAgainAndNeverSaved(t *testing.T) {
	r := newRig(t)
	r.configure("echo", 1, "")
	refer := func(ref api.KeyRef) {
		apitest.Edit(r.api, apitest.Configurations, inDefault("echo"), func(c *api.Configuration) {
			c.Spec.DiscoveryHandler.DiscoveryProperties = []api.DiscoveryProperty{
				{Name: "password", Value: new("hunter-in-place")},
				{Name: "password", ValueFrom: &api.PropertySource{SecretKeyRef: &ref}},
				{Name: "extra", ValueFrom: &api.PropertySource{ConfigMapKeyRef: &api.KeyRef{Name: "none", Key: "k", Optional: true}}},
			}
		})
	}
	store := func(password string) {
		apitest.Put(r.api, "secrets", &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "logins"}, Data: map[string][]byte{"camera": []byte(password)},
		})
	}
	waitPassword := func(want string) {
		t.Helper()
		r.eventually("the handler to get "+want, func() bool { r.bus.mu.Lock(); defer r.bus.mu.Unlock(); return r.bus.password == want })
	}
	refer(api.KeyRef{Name: "logins", Key: "camera"})
	undo := r.api.Fail(apitest.Match{Resource: "secrets"}, http.StatusForbidden)
	p := r.start(func(o *Options) { o.LocalHandlers, o.ReferenceRefresh = nil, 20*time.Millisecond })
	r.waitEvent("DiscoveryFailed", "no right to get Secret default/logins")
	undo()
	r.waitEvent("DiscoveryFailed", "Secret default/logins does not exist")
	store("hunter-one")
	waitPassword("hunter-one")
	store("hunter-two")
	waitPassword("hunter-two")
	refer(api.KeyRef{Name: "logins", Key: "typo"})
	r.waitEvent("DiscoveryFailed", `has no key "typo"`)
	refer(api.KeyRef{Name: "logins", Key: "camera", Namespace: "kube-system"})
	r.waitEvent("DiscoveryFailed", "--reference-namespaces")
	r.waitHealthy(pooled, 1) // A failure removes nothing.

	p.stop()
	saved, err := os.ReadFile(r.stateFile())
	r.must(err)
	written := r.log.String() + string(saved)
	for _, request := range r.api.Requests(apitest.Match{Verb: "write"}) {
		written += string(request.Body)
	}
	for _, trace := range []string{"hunter", "aHVudGVy"} {
		if bytes.Contains([]byte(written), []byte(trace)) {
			t.Errorf("a password was written: %s", written)
		}
	}
	if len(r.api.Requests(apitest.Match{Resource: "secrets", Name: "logins"})) == 0 ||
		slices.ContainsFunc(r.api.Requests(apitest.Match{Resource: "secrets"}), func(q apitest.Request) bool { return q.Key.Namespace != "default" }) {
		t.Error("the Secret was not read, or one in another namespace was")
	}
}

func TestRecreatedConfigurationWaitsForOtherNodesHolders(t *testing.T) {
	a, b := twoNodes(t, 1)
	holder := a.start()
	b.start()
	a.waitHealthy(pooled, 1)
	b.waitHealthy(pooled, 1)
	a.runPod("web", pooled)
	b.waitHealthy(pooled, 0)
	holder.stop()
	b.api.Delete(apitest.Configurations, inDefault("echo"))
	old := b.waitMembers(1, "node-a")
	b.api.Delete(apitest.Instances, old.Key()) // As the garbage collector would.
	b.configure("echo", 1, "")
	b.waitMembers(0, "node-b")
	b.wantNoGrantPastTheShortWait()
}

func TestARestartDoesNotShortenTheWaitForOtherNodesHolders(t *testing.T) {
	for name, whileDown := range map[string]bool{"deleted while it is down": true, "deleted just before": false} {
		t.Run(name, func(t *testing.T) {
			a, b := twoNodes(t, 1)
			holder, other := a.start(), b.start()
			old := holdOnFirst(a, b, 1)
			holder.stop()
			if whileDown {
				other.stop()
			}
			b.api.Delete(apitest.Instances, old.Key())
			if !whileDown {
				b.waitMembers(0, "node-b")
				other.stop()
			}
			b.start()
			b.waitMembers(0, "node-b")
			b.wantNoGrantPastTheShortWait()
		})
	}
}

func TestARestartWhileAHeldDeviceIsAwayDoesNotShortenTheWait(t *testing.T) {
	a, b := twoNodes(t, 2)
	away, holder := a.start(), b.start()
	old := holdOnFirst(b, a, 2)
	away.stop()
	devices := b.bus.devices
	b.bus.plug()
	b.waitEvent("DeviceAbsent", "is gone from node")
	holder.stop()
	b.api.Delete(apitest.Instances, old.Key())
	b.start()
	b.eventually("a new Instance with the holder", func() bool { return len(apitest.List[api.Instance](b.api, apitest.Instances)) == 1 })
	b.bus.plug(devices...)
	b.waitMembers(1, "node-b")
	b.wantNoGrantPastTheShortWait()
}

func TestAHeldSlotIsHandedOnWhileTheDeviceWaits(t *testing.T) {
	a, _ := twoNodes(t, 2)
	first := a.start()
	a.waitHealthy(pooled, 2)
	a.runPod("old", pooled)
	a.waitShared("that names its holder", func(i api.Instance) bool { return len(i.Status.Holders) == 1 && i.Status.Holders[0].Pod != "" })
	first.stop()
	old := a.waitMembers(1, "node-a")
	a.api.Delete(apitest.Instances, old.Key())
	a.start()
	a.waitMembers(1, "node-a")
	a.waitHealthy(pooled, 1)

	a.putPod("heir", pooled)
	a.endPod("old")
	deadline := time.Now().Add(time.Second)
	a.eventually("the time in which a slot would be freed to pass", func() bool { return time.Now().After(deadline) })
	if _, err := a.kubelet.Admit(inDefault("heir"), pooled, 1); err != nil {
		t.Error(err)
	}
}

// shortWait is how long a new Instance grants nothing if no other node had a holder.
const shortWait = 2 * time.Second

func (r *rig) wantNoGrantPastTheShortWait() {
	r.Helper()
	deadline := time.Now().Add(shortWait + time.Second)
	r.eventually("the wait for an uncontested Instance to pass", func() bool { return time.Now().After(deadline) })
	if ids := r.kubelet.Available(pooled); len(ids) > 0 {
		r.Errorf("%v is offered before the holder is back", ids)
	}
}

func TestASharedDeviceOpensThoughTheServersCacheIsStuck(t *testing.T) {
	a, _ := twoNodes(t, 1)
	var cached atomic.Int32
	a.api.Intercept(apitest.Match{Verb: "list", Resource: apitest.Instances}, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if query := r.URL.Query(); query.Get("resourceVersion") == "0" && strings.HasPrefix(query.Get("labelSelector"), api.IdentityLabel) {
			cached.Add(1)
			_, _ = io.WriteString(w, `{"metadata":{"resourceVersion":"1"},"items":[]}`)
			return
		}
		next.ServeHTTP(w, r)
	})
	a.start()
	a.waitHealthy(pooled, 1)
	if n := cached.Load(); n == 0 || n > 5 {
		t.Errorf("%d lists asked for the cache", n)
	}
}
