package inventory_test

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"github.com/petiole/petiole/internal/backend/cdi"
	"github.com/petiole/petiole/internal/backend/dra/ledger"
	"github.com/petiole/petiole/internal/backend/plugin/offer"
	"github.com/petiole/petiole/internal/contract/pool"
	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/internal/inventory/stored"
	"github.com/petiole/petiole/internal/testkit/inventorytest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/deviceplugin"
	"github.com/petiole/petiole/pkg/discovery"
)

const (
	cameraCapacity = 2
	cameraResource = "akri.sh/camera"
)

// peer is one node, with its own possibly old view of the Instance.
type peer struct {
	*inventorytest.Bench
	view *api.Instance
	// pods are the IDs that running pods have.
	pods []string
	// usesDRA differs between nodes, as it does while an edit spreads. claims are those of running pods.
	usesDRA bool
	claims  []stored.ResourceClaim
}

// network is one Instance on an API server, and the writes that are still on their way to it.
type network struct {
	key                     api.Key
	peers                   []*peer
	instance                *api.Instance
	delayed                 []*api.Instance
	grants, prepared, asked int
}

// TestSharingModel has nodes compete with old views, timeouts, restarts and writes that land late.
func TestSharingModel(t *testing.T) {
	seedRapid(t)
	grants, prepared := 0, 0
	rapid.Check(t, func(t *rapid.T) {
		n := newNetwork(t)
		for _, p := range n.peers {
			if rapid.Bool().Draw(t, "DRA") {
				p.switchToDRA()
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"": n.check, "watch": n.onPeer(n.watch), "watch again": n.onPeer(n.watch), "admit": n.admit, "admit again": n.admit,
			"finish": n.onPeer(finishOldest), "release": n.onPeer(releaseFinished), "reconcile": n.reconcile,
			"late write": n.landLate, "restart": n.onPeer(n.restartPeer),
		})
		n.drain(t)
		grants, prepared = grants+n.grants, prepared+n.prepared
	})
	if min(grants, prepared) < 100 {
		t.Errorf("only %d grants were made and %d ResourceClaims prepared, so little was checked", grants, prepared)
	}
}

func newNetwork(t inventorytest.Reporter) *network {
	n := &network{}
	for i := range 3 {
		p := &peer{Bench: inventorytest.NewBench(t, func(o *inventorytest.Options) { o.Inventory.Node = fmt.Sprint("node", i) })}
		p.SetOnline(true)
		p.Serve(inventorytest.NewEntry("default", "camera", cameraCapacity), discovery.Device{ID: "camera", Shared: true})
		n.key = p.SharedKeys()[0]
		if n.instance == nil {
			n.instance, _ = p.NewSharedInstance(n.key, "")
			n.instance.ResourceVersion = "1"
		}
		n.peers = append(n.peers, p)
		n.watch(p)
	}
	return n
}

func (n *network) onPeer(act func(*peer)) func(*rapid.T) {
	return func(t *rapid.T) { act(n.peers[rapid.IntRange(0, len(n.peers)-1).Draw(t, "node")]) }
}

func (n *network) watch(p *peer) {
	p.view = n.instance
	p.SetShared(n.key, p.view, inventory.Standing{Open: true})
}

// update is the API server's: conditional, and with no new version for no change.
func (n *network) update(next *api.Instance) bool {
	if next.ResourceVersion != n.instance.ResourceVersion {
		return false
	}
	if fmt.Sprint(next.Labels, next.Spec, next.Status) != fmt.Sprint(n.instance.Labels, n.instance.Spec, n.instance.Status) {
		version, _ := strconv.Atoi(next.ResourceVersion)
		stored := *next
		stored.ResourceVersion, n.instance = strconv.Itoa(version+1), &stored
	}
	return true
}

// send reports whether a write is known to have gone through. One that times out may land later.
func (n *network) send(t *rapid.T, next *api.Instance) bool {
	if rapid.IntRange(0, 3).Draw(t, "timeout") == 3 {
		n.delayed = append(n.delayed, next)
		return false
	}
	return n.update(next)
}

func (n *network) landLate(t *rapid.T) {
	if len(n.delayed) > 0 {
		n.update(rapid.SampledFrom(n.delayed).Draw(t, "write"))
	}
}

func (n *network) admit(t *rapid.T) {
	n.onPeer(func(p *peer) {
		p.Flush()
		if p.usesDRA {
			n.prepare(t, p)
			return
		}
		free := slices.DeleteFunc(slices.Clone(p.Lists[cameraResource]), func(d deviceplugin.Device) bool { return slices.Contains(p.pods, d.ID) })
		if len(free) == 0 {
			return
		}
		ids := []string{rapid.SampledFrom(free).Draw(t, "id").ID}
		if _, err := p.Allocate(cameraResource, ids); err != nil {
			return
		}
		next, err := p.WithThisNode(n.key, p.view, true)
		if err != nil || !n.send(t, next) || p.Confirm(cameraResource, ids) != nil {
			p.Revoke(cameraResource, ids, errors.New("not claimed"))
			return
		}
		p.pods = append(p.pods, ids[0])
		n.grants++
	})(t)
}

func (p *peer) switchToDRA() {
	p.usesDRA = true
	p.SetRuntime(inventorytest.Runtime)
	p.Apply(inventorytest.NewDRAEntry("default", "camera", cameraCapacity), nil, nil)
}

// prepare takes any slot, as the scheduler may after forced deletions. Only the Instance then keeps the capacity.
func (n *network) prepare(t *rapid.T, p *peer) {
	n.asked++
	pod, device := api.Key{Namespace: "default", Name: fmt.Sprint("pod", n.asked)}, p.Device(n.instance.Key())
	slot := stored.Slot{Pool: "default/camera", Name: pool.SlotName(device.Digest, rapid.IntRange(0, cameraCapacity).Draw(t, "slot"))}
	claim := inventorytest.ClaimOf(pod, pod.Name, inventorytest.RequestFor(slot))
	shared, err := p.Ledger.Prepare(claim, pod)
	if err != nil {
		return
	}
	if !slices.Equal(shared, []api.Key{n.key}) || p.Ledger.Spec(ledger.SpecName(claim.UID, 0)).State != cdi.Unused {
		t.Fatalf("%v is to be claimed, and until then there must be no spec", shared)
	}
	next, err := p.WithThisNode(n.key, p.view, true)
	if err != nil || !n.send(t, next) || p.Ledger.Confirm(claim.UID) != nil {
		p.Ledger.Revoke(claim.UID)
		return
	}
	p.claims = append(p.claims, claim)
	n.prepared++
}

func finishOldest(p *peer) {
	p.pods = p.pods[min(1, len(p.pods)):]
	if len(p.claims) > 0 {
		p.Ledger.Unprepare(p.claims[0].UID)
		p.claims = p.claims[1:]
	}
}

func releaseFinished(p *peer) {
	view := offer.Holders{Begun: p.Mark(), Pods: map[string]offer.Pod{}, Proof: true}
	for _, id := range p.pods {
		view.Records = append(view.Records, deviceplugin.Record{PodUID: "uid-" + id, Resource: cameraResource, IDs: []string{id}})
		view.Pods["uid-"+id] = inventorytest.PodFor(api.Key{}, cameraResource)
	}
	p.SetHolders(view)
	for _, standing := range p.Ledger.Claims() {
		if !slices.ContainsFunc(p.claims, func(claim stored.ResourceClaim) bool { return claim.UID == standing.UID }) {
			p.Ledger.Unprepare(standing.UID)
		}
	}
}

func (n *network) reconcile(t *rapid.T) {
	n.onPeer(func(p *peer) {
		if next, err := p.WithThisNode(n.key, p.view, false); err == nil && n.send(t, next) {
			p.WriteLanded(n.key, p.FailedClaims())
		}
	})(t)
}

func (n *network) restartPeer(p *peer) {
	p.Restart()
	p.Recall(n.instance)
	p.Synced()
	p.SetOnline(true)
	n.watch(p)
}

func (n *network) check(t *rapid.T) {
	running := 0
	for _, p := range n.peers {
		running += len(p.pods) + len(p.claims)
		p.Flush()
		for _, claim := range p.claims {
			if _, written := p.Specs[cdi.Kind+"="+ledger.SpecName(claim.UID, 0)]; !written {
				t.Fatalf("%s has no spec", claim.Name)
			}
		}
	}
	if running > cameraCapacity || running > len(n.instance.Spec.DeviceUsage) {
		t.Fatalf("%d pods run, and the Instance has %v", running, n.instance.Spec.DeviceUsage)
	}
}

// drain ends all pods and timeouts. No slot may stay taken, whichever lost write still arrives.
func (n *network) drain(t *rapid.T) {
	for range 2 {
		for _, p := range n.peers {
			p.pods, p.claims = nil, nil
			releaseFinished(p)
			n.watch(p)
			next, err := p.WithThisNode(n.key, p.view, false)
			if err != nil || !n.update(next) {
				t.Fatalf("an up-to-date write failed: %v", err)
			}
			p.WriteLanded(n.key, p.FailedClaims())
		}
		for _, late := range n.delayed {
			n.update(late)
		}
	}
	for _, p := range n.peers {
		n.watch(p)
		if !p.usesDRA {
			p.WantList(cameraResource, "+"+n.instance.Name+"-0", "+"+n.instance.Name+"-1")
		}
		p.Flush()
		if len(n.instance.Spec.DeviceUsage)+len(p.Ledger.Claims())+len(p.Pools) > 0 {
			t.Fatalf("%v, %v and %v are left", n.instance.Spec.DeviceUsage, p.Ledger.Claims(), p.Pools)
		}
	}
}

func TestRepeatedClaimStopsAReleaseThatIsStillOnItsWay(t *testing.T) {
	n := newNetwork(t)
	p, ids := n.peers[0], []string{n.instance.Name + "-0"}
	claim := func() {
		t.Helper()
		p.MustAllocate(cameraResource, ids...)
		if next, err := p.WithThisNode(n.key, n.instance, true); err != nil || !n.update(next) || p.Confirm(cameraResource, ids) != nil {
			t.Fatalf("the claim failed: %v", err)
		}
	}
	claim()
	p.ReleaseAll()
	release, _ := p.WithThisNode(n.key, n.instance, false)
	claim() // The Instance has this very entry already.
	if n.update(release) {
		t.Error("the old release took the new holder's slot")
	}
}

func TestASharedGrantLeavesItsInstanceToTheClaim(t *testing.T) {
	p := newNetwork(t).peers[0]
	p.Flush()
	id := p.Lists[cameraResource][0].ID
	for range 2 { // The kubelet may allocate a held ID again.
		if _, err := p.Allocate(cameraResource, []string{id}); err != nil {
			t.Fatal(err)
		}
		if shared := p.Flush().Shared; len(shared) > 0 {
			t.Errorf("%v is queued for a write beside the claim's", shared)
		}
	}
}
