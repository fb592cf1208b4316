package inventory_test

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"github.com/petiole/petiole/internal/backend/plugin/offer"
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
}

// network is one Instance on an API server, and the writes that are still on their way to it.
type network struct {
	key      api.Key
	peers    []*peer
	instance *api.Instance
	delayed  []*api.Instance
	grants   int
}

// TestSharingModel has nodes compete with old views, timeouts, restarts and writes that land late.
func TestSharingModel(t *testing.T) {
	seedRapid(t)
	grants := 0
	rapid.Check(t, func(t *rapid.T) {
		n := newNetwork(t)
		t.Repeat(map[string]func(*rapid.T){
			"": n.check, "watch": n.onPeer(n.watch), "watch again": n.onPeer(n.watch), "admit": n.admit, "admit again": n.admit,
			"finish": n.onPeer(finishOldest), "release": n.onPeer(releaseFinished), "reconcile": n.reconcile,
			"late write": n.landLate, "restart": n.onPeer(n.restartPeer),
		})
		n.drain(t)
		grants += n.grants
	})
	if grants < 100 {
		t.Errorf("only %d grants were made, so little was checked", grants)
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
	p.SetShared(n.key, p.view, true)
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

func finishOldest(p *peer) { p.pods = p.pods[min(1, len(p.pods)):] }

func releaseFinished(p *peer) {
	view := offer.Holders{Begun: p.Mark(), Pods: map[string]offer.Pod{}, Proof: true}
	for _, id := range p.pods {
		view.Records = append(view.Records, deviceplugin.Record{PodUID: "uid-" + id, Resource: cameraResource, IDs: []string{id}})
		view.Pods["uid-"+id] = inventorytest.PodFor(api.Key{}, cameraResource)
	}
	p.SetHolders(view)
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
		running += len(p.pods)
	}
	if running > cameraCapacity || running > len(n.instance.Spec.DeviceUsage) {
		t.Fatalf("%d pods run, and the Instance has %v", running, n.instance.Spec.DeviceUsage)
	}
}

// drain ends all pods and timeouts. No slot may stay taken, whichever lost write still arrives.
func (n *network) drain(t *rapid.T) {
	for range 2 {
		for _, p := range n.peers {
			p.pods = nil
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
		p.WantList(cameraResource, "+"+n.instance.Name+"-0", "+"+n.instance.Name+"-1")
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
