package inventory_test

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/petiole/petiole/internal/backend/cdi"
	"github.com/petiole/petiole/internal/backend/plugin/offer"
	"github.com/petiole/petiole/internal/base/set"
	"github.com/petiole/petiole/internal/testkit/inventorytest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/configmap"
	"github.com/petiole/petiole/pkg/deviceplugin"
	"github.com/petiole/petiole/pkg/discovery"
)

// TestModel runs the inventory and both back ends among a modelled cluster, kubelet and USB bus, and checks
// the design's promises after each step. Pass -rapid.seed and -rapid.checks to search further.
func TestModel(t *testing.T) {
	seedRapid(t)
	grants, prepared, mixed := 0, 0, 0
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t)
		if rapid.Bool().Draw(t, "Akri ran here") {
			w.succeedAkri(t)
		}
		w.edit(t)
		w.edit(t)
		w.plug(t)
		// The device plugin's pods would else take nearly all of the room.
		admit, finish := w.admit, w.finish
		if rapid.Bool().Draw(t, "most pods use DRA") {
			admit, finish = w.schedule, w.unprepare
			w.serveThroughDRA(t)
		}
		t.Repeat(map[string]func(*rapid.T){
			"": w.check, "edit": w.edit, "delete": w.remove, "store": w.storeNames, "cut": w.cut, "snapshot": w.snapshot,
			"plug": w.plug, "plug again": w.plug, "unplug": w.unplug, "failed scan": w.failScan,
			"admit": w.admit, "admit again": admit, "admit more": admit, "finish": w.finish, "finish more": finish, "poll": w.poll,
			"wait": w.wait, "restart": w.restartAgent, "offer a held ID": w.offerHeldID, "reread Akri's Instance": w.rereadAkri,
			"switch": w.switchAllocation, "restrict": w.restrict, "enforce": w.enforce, "reboot": w.reboot, "lose the state": w.loseState,
			"allocate": w.schedule, "allocate again": w.schedule, "allocate more": w.schedule, "prepare": w.prepare, "prepare again": w.prepare,
			"force deletion": w.forceDeletion, "end": w.unprepare, "catch up": w.snapshot, "catch up again": w.snapshot,
			"prepare too late": w.prepareTooLate,
		})
		w.converge(t)
		w.deleteAll(t)
		grants, prepared, mixed = grants+w.grants, prepared+w.prepared, mixed+w.mixed
	})
	t.Logf("%d grants, %d prepared ResourceClaims, %d steps with a stick held both ways", grants, prepared, mixed)
	if min(grants, prepared, mixed) < 100 {
		t.Error("too little was checked")
	}
}

func seedRapid(t *testing.T) {
	t.Helper()
	given := map[string]bool{}
	flag.Visit(func(f *flag.Flag) { given[f.Name] = true })
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "200", "rapid.steps": "120", "rapid.nofailfile": "true"} {
		if !given[name] {
			if err := flag.Set(name, value); err != nil {
				t.Fatal(err)
			}
		}
	}
}

type ticket struct{ resource, id string }

type modelPod struct {
	key      api.Key
	config   api.Key
	resource string
	id       string
	serial   string
	// grant is empty if the pod is from Akri's time.
	grant deviceplugin.Grant
}

type world struct {
	*inventorytest.Bench
	// objects is the API server's truth, and seen the agent's view. They part while it is offline.
	objects map[api.Key]configmap.Entry
	seen    configmap.Map
	online  bool
	valid   map[api.Key]int // The capacity of the last valid spec that the agent saw.
	// lastValid outlasts a deletion, as the holders do. latest is what the agent last saw, valid or not.
	lastValid, latest map[api.Key]api.ConfigurationSpec
	inForce           map[api.Key]bool
	claims            []*modelClaim
	// ended are the ResourceClaims that have been unprepared.
	ended   []types.UID
	plugged map[string]discovery.Device
	pods    []modelPod
	// checkpoint is the kubelet's. It keeps ended pods until the next allocation is saved.
	checkpoint []deviceplugin.Record
	// watched are the pods as the agent last heard of them, and nil before its first list.
	watched map[string]offer.Pod
	// akri is the Instance that Akri left, if any.
	akri                    *api.Instance
	counter                 int
	grants, prepared, mixed int
	// healthyAt is when each ID was last listed as healthy.
	healthyAt map[ticket]time.Time
}

func newWorld(t *rapid.T) *world {
	w := &world{
		Bench: inventorytest.NewBench(t), objects: map[api.Key]configmap.Entry{}, plugged: map[string]discovery.Device{}, online: true,
		valid: map[api.Key]int{}, inForce: map[api.Key]bool{},
		lastValid: map[api.Key]api.ConfigurationSpec{}, latest: map[api.Key]api.ConfigurationSpec{},
	}
	w.SetRuntime(inventorytest.Runtime)
	return w
}

func (w *world) next() int { w.counter++; return w.counter }

// modelKeys are in order.
var modelKeys = []api.Key{{Namespace: "one", Name: "other"}, {Namespace: "one", Name: "radio"}, {Namespace: "two", Name: "radio"}}

func drawKey(t *rapid.T) api.Key { return rapid.SampledFrom(modelKeys).Draw(t, "key") }

func (w *world) edit(t *rapid.T) {
	key := drawKey(t)
	entry, exists := w.objects[key]
	if !exists {
		entry = inventorytest.NewEntry(key.Namespace, key.Name, 1)
		entry.UID, entry.Created = types.UID(fmt.Sprint(w.next())), time.Unix(int64(w.counter), 0).UTC()
		entry.Spec.Allocation = rapid.SampledFrom([]api.Allocation{api.AllocationDRA, ""}).Draw(t, "allocation")
	}
	entry.Generation++
	entry.Spec.Capacity = new(rapid.SampledFrom([]int{1, 1, 2, 2, 3, 0, -1}).Draw(t, "capacity"))
	entry.Spec.PerDeviceResources = new(rapid.IntRange(0, 4).Draw(t, "own resources") < 4)
	entry.Spec.DiscoveryHandler.DiscoveryDetails = rapid.SampledFrom([]string{"", "", "# edited"}).Draw(t, "details")
	entry.Spec.ContainerPath = rapid.SampledFrom([]string{"", "/dev/radio"}).Draw(t, "path")
	w.write(entry)
}

func (w *world) write(entry configmap.Entry) {
	w.objects[entry.Key] = entry
	if w.online {
		w.deliver(w.seen.Apply(entry))
	}
}

func (w *world) remove(t *rapid.T) {
	key := drawKey(t)
	uid := w.objects[key].UID
	delete(w.objects, key)
	if w.online {
		w.deliver(w.seen.Delete(key, uid))
	}
}

func (w *world) storeNames(*rapid.T) {
	for _, key := range modelKeys {
		entry, exists := w.objects[key]
		if name := w.NameToStore(key); exists && name != "" && w.online {
			entry.StoredName = name
			w.write(entry)
		}
	}
}

func (w *world) cut(*rapid.T) { w.online = false }

func (w *world) snapshot(*rapid.T) {
	w.online = true
	w.deliver(w.seen.Replace(slices.Collect(maps.Values(w.objects))))
	w.Synced()
	w.Republish()
}

func (w *world) deliver(changes []configmap.Change) {
	for _, change := range changes {
		key, faults := change.Entry.Key, change.Entry.Spec.Validate()
		if change.Kind == configmap.Deleted {
			w.Delete(key)
			delete(w.valid, key)
			w.namesMayBeReused()
			continue
		}
		w.Apply(change.Entry, nil, faults)
		w.latest[key], w.inForce[key] = change.Entry.Spec, change.Entry.ListInForce
		if len(faults) == 0 {
			w.valid[key], w.lastValid[key] = change.Entry.Spec.Slots(), change.Entry.Spec
		}
	}
	w.steer()
}

// steer starts and stops discovery as the agent does. A handler that is left alone says nothing new.
func (w *world) steer() {
	w.Flush()
	for _, key := range modelKeys {
		if !w.Running.Has(key) && w.Discovery(key) != nil {
			w.Running.Add(key)
			w.Scan(key, slices.Collect(maps.Values(w.plugged))...)
		}
	}
}

func (w *world) scanAll() {
	for _, key := range modelKeys {
		w.Scan(key, slices.Collect(maps.Values(w.plugged))...)
	}
}

// plug takes the lowest free tty, as the kernel does, so sticks swap numbers and ports.
func (w *world) plug(t *rapid.T) {
	w.attach(rapid.SampledFrom([]string{"A", "B", "C"}).Draw(t, "serial"))
	w.scanAll()
}

func (w *world) attach(serial string) {
	delete(w.plugged, serial)
	for n := 0; ; n++ {
		device := inventorytest.Stick(serial, fmt.Sprint("1-", n), fmt.Sprint("ttyUSB", n))
		if w.serialAt(device.Nodes[0].Path) == "" {
			device.Properties["SERIAL"], device.Attributes = serial, map[string]string{"serial": serial}
			w.plugged[serial] = device
			return
		}
	}
}

func (w *world) serialAt(node string) string {
	for serial, device := range w.plugged {
		if device.Nodes[0].Path == node {
			return serial
		}
	}
	return ""
}

func (w *world) unplug(t *rapid.T) {
	delete(w.plugged, rapid.SampledFrom([]string{"A", "B", "C"}).Draw(t, "serial"))
	w.scanAll()
}

func (w *world) failScan(t *rapid.T) {
	w.Observe(drawKey(t), discovery.Result{Err: errors.New("failed")})
	if changes := w.Flush(); len(changes.Resources)+len(changes.Links)+len(changes.Instances)+len(changes.DRA.Specs) > 0 {
		t.Fatalf("a failed scan changed %+v", changes)
	}
}

func (w *world) holder(resource, id string) int {
	return slices.IndexFunc(w.pods, func(p modelPod) bool { return p.resource == resource && p.id == id })
}

// admit picks any ID that no pod has. An Unhealthy one stands for a list that the kubelet has yet to read.
func (w *world) admit(t *rapid.T) {
	var free []ticket
	healthy := map[ticket]bool{}
	for _, name := range slices.Sorted(maps.Keys(w.Lists)) {
		for _, device := range w.Lists[name] {
			if w.holder(name, device.ID) < 0 {
				free = append(free, ticket{name, device.ID})
				healthy[ticket{name, device.ID}] = device.Healthy
			}
		}
	}
	if len(free) == 0 {
		return
	}
	pick := rapid.SampledFrom(free).Draw(t, "id")
	// The kubelet asks for a preference first. The pod that had the ID has ended, so there is no dispute.
	reoffered := w.Reoffered(pick.resource, []string{pick.id}, nil)
	if disputed := w.Dispute(pick.resource, reoffered, w.listing()); len(disputed) > 0 {
		t.Fatalf("%v is disputed, and no pod has it", pick)
	}
	grant, err := w.Allocate(pick.resource, []string{pick.id})
	if err != nil {
		if healthy[pick] && len(reoffered) == 0 {
			t.Fatalf("%v was offered as free, and refused: %v", pick, err)
		}
		return
	}
	w.grants++
	pod := modelPod{
		key: api.Key{Namespace: "default", Name: fmt.Sprint("pod", w.next())}, resource: pick.resource, id: pick.id, grant: grant,
		serial: grant.Env["SERIAL"],
	}
	link := strings.Split(grant.Devices[0].HostPath, "/") // /run/petiole/<namespace>/<name>-<digest>/<link>
	pod.config = api.Key{Namespace: link[3], Name: strings.Split(link[4], "-")[0]}
	w.pods = append(w.pods, pod)
	if rapid.Bool().Draw(t, "saved at once") {
		w.saveCheckpoint()
	}
	if !w.isOpen(pod.config) || w.usesDRA(pod.config) {
		t.Fatalf("%+v was granted, and its Configuration offers nothing through the device plugin", pod)
	}
	w.checkCapacity(t, pod.config, pod.serial)
}

// listing is the kubelet's list of pod resources.
func (w *world) listing() *deviceplugin.Listing {
	listing := &deviceplugin.Listing{}
	for _, pod := range w.pods {
		listing.Holdings = append(listing.Holdings, deviceplugin.Holding{Pod: pod.key, Resource: pod.resource, ID: pod.id})
	}
	return listing
}

// offerHeldID is the kubelet's fault of forgetting that a running pod has an ID.
func (w *world) offerHeldID(t *rapid.T) {
	if len(w.pods) == 0 {
		return
	}
	pod := rapid.SampledFrom(w.pods).Draw(t, "pod")
	ids, listing := []string{pod.id}, w.listing()
	if rapid.Bool().Draw(t, "the list fails") {
		listing = nil
	}
	disputed := w.Dispute(pod.resource, w.Reoffered(pod.resource, ids, nil), listing)
	if preferred := w.Prefer(pod.resource, ids, nil, 1); len(preferred) > 0 {
		t.Fatalf("%v is preferred while %+v runs", preferred, pod)
	}
	if listing == nil {
		return
	}
	if _, err := w.Allocate(pod.resource, ids); err == nil || !slices.Equal(disputed, ids) {
		t.Fatalf("%v is disputed, and a second grant of the ID of %+v gave %v", disputed, pod, err)
	}
}

func (w *world) finish(t *rapid.T) {
	if len(w.pods) > 0 {
		at := rapid.IntRange(0, len(w.pods)-1).Draw(t, "pod")
		w.pods = slices.Delete(w.pods, at, at+1)
	}
}

func (w *world) saveCheckpoint() {
	w.checkpoint = nil
	for _, pod := range w.pods {
		w.checkpoint = append(w.checkpoint, inventorytest.RecordOf(pod.key, pod.grant, pod.resource, pod.id))
	}
}

func (w *world) poll(t *rapid.T) { w.reconcile(rapid.Bool().Draw(t, "the watch is in step")) }

func (w *world) reconcile(inStep bool) {
	living := map[string]offer.Pod{}
	for _, pod := range w.pods {
		living["uid-"+pod.key.Name] = inventorytest.PodFor(pod.key, pod.resource)
	}
	if w.online && inStep {
		w.watched = living
	}
	view := offer.Holders{Begun: w.Mark(), Records: w.checkpoint, Pods: maps.Clone(w.watched)}
	if w.SetHolders(view).NeedsProof && w.online {
		maps.Copy(view.Pods, living)
		view.Proof = true
		w.SetHolders(view)
	}
	w.steer()
}

func (w *world) wait(t *rapid.T) {
	w.Pass(time.Duration(rapid.IntRange(1, 12).Draw(t, "seconds")) * time.Second)
}

func (w *world) healthyIDs() map[ticket]bool {
	w.Flush()
	ids := map[ticket]bool{}
	for name, list := range w.Lists {
		for _, device := range list {
			if device.Healthy {
				ids[ticket{name, device.ID}] = true
			}
		}
	}
	return ids
}

func (w *world) restartAgent(t *rapid.T) {
	w.startFromState(t)
	w.steer()
}

// reboot has the sticks come up in another order.
func (w *world) reboot(t *rapid.T) {
	w.Reboot()
	serials := rapid.Permutation(slices.Sorted(maps.Keys(w.plugged))).Draw(t, "order")
	clear(w.plugged)
	for _, serial := range serials {
		w.attach(serial)
	}
	w.startFromState(t)
	for _, c := range w.claims {
		if c.prepared {
			w.prepareClaim(t, c)
		}
	}
	w.Flush()
	if len(w.Specs) > 0 {
		t.Fatalf("%v is written before a scan has told the new numbers", w.Specs)
	}
	w.steer()
}

func (w *world) pruneSpecs() {
	maps.DeleteFunc(w.Specs, func(_ string, left cdi.Spec) bool {
		return w.Spec(left.Name).State == cdi.Unused && w.Ledger.Spec(left.Name).State == cdi.Unused
	})
}

func (w *world) startFromState(t *rapid.T) {
	before := w.healthyIDs()
	w.seen, w.online, w.healthyAt = configmap.Map{}, false, nil
	w.saveCheckpoint() // That takes the kubelet less time than a restart takes the agent.
	w.seen.Replace(w.Restart())
	w.watched = nil
	w.SetHolders(offer.Holders{Begun: w.Mark(), Records: w.checkpoint})
	w.pruneSpecs()
	if after := w.healthyIDs(); !maps.Equal(before, after) {
		t.Fatalf("a restart without the API server changed the offer from %v to %v", before, after)
	}
}

func (w *world) check(t *rapid.T) {
	healthy := w.healthyIDs()
	w.checkDRA(t)
	for _, pod := range w.pods {
		if !healthy[ticket{pod.resource, pod.id}] {
			t.Fatalf("%+v holds an ID that is not healthy: %v", pod, w.Lists)
		}
		if len(pod.grant.Devices) == 0 {
			continue
		}
		want := ""
		if device, present := w.plugged[pod.serial]; present {
			want = device.Nodes[0].Path
		}
		if got := w.Reach(pod.grant); got != want {
			t.Fatalf("%+v reaches %q, want %q", pod, got, want)
		}
		spec, resolves := w.Specs[pod.grant.CDIDevices[0]]
		if resolves != (want != "") || slices.ContainsFunc(spec.Files, func(n cdi.File) bool { return n.HostPath != want }) {
			t.Fatalf("%+v has the CDI spec %+v, want one for %q", pod, spec, want)
		}
	}
	for id, at := range w.healthyAt {
		listed := slices.ContainsFunc(w.Lists[id.resource], func(d deviceplugin.Device) bool { return d.ID == id.id })
		if !listed && w.Now.Sub(at) < offer.Linger {
			t.Fatalf("%v was dropped while the kubelet could be allocating it", id)
		}
	}
	if w.healthyAt == nil {
		w.healthyAt = map[ticket]time.Time{}
	}
	for id := range healthy {
		w.healthyAt[id] = w.Now
	}
}

// converge ends all faults and pods. What is offered then must follow from the present alone.
func (w *world) converge(t *rapid.T) {
	w.pods = nil
	for len(w.claims) > 0 {
		w.end(w.claims[0])
	}
	w.snapshot(t)
	w.enforce(t)
	w.reconcile(true)
	w.storeNames(t)
	w.storeNames(t)
	w.Pass(offer.Linger)
	w.Flush()
	if w.Holding() || len(w.Specs)+len(w.Ledger.Claims())+w.holdsOnRecord() > 0 {
		t.Fatalf("slots or specs have leaked: %+v, %v", w.Reports(), w.Specs)
	}
	w.checkDRA(t)
	want, instances := map[string]int{}, 0
	var names set.Of[string]
	for key, capacity := range w.valid {
		name := w.objects[key].StoredName
		if names.Has(name) || name == "" || w.NameToStore(key) != "" {
			t.Fatalf("%s has not settled on a name of its own: %q", key, name)
		}
		names.Add(name)
		if !w.usesDRA(key) {
			want[name] = capacity * len(w.plugged)
		}
		instances += len(w.plugged)
	}
	for name, list := range w.Lists {
		if count, isPooled := want[name]; isPooled && count != len(list) || !isPooled && len(list) == 0 {
			t.Fatalf("%s lists %v; the pooled counts must be %v", name, list, want)
		}
		delete(want, name)
		if slices.ContainsFunc(list, func(d deviceplugin.Device) bool { return !d.Healthy }) {
			t.Fatalf("%s still lists %v", name, list)
		}
	}
	for _, key := range w.InstanceKeys() {
		if instance, _ := w.Instance(key, ""); instance != nil {
			instances--
		}
	}
	if len(want) > 0 || instances != 0 {
		t.Fatalf("the resources %v are missing, and %d Instances", want, instances)
	}
}
