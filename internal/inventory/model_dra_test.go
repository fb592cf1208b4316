package inventory_test

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"pgregory.net/rapid"

	"github.com/petiole/petiole/internal/backend/cdi"
	"github.com/petiole/petiole/internal/backend/dra/ledger"
	"github.com/petiole/petiole/internal/backend/plugin/offer"
	"github.com/petiole/petiole/internal/base/set"
	"github.com/petiole/petiole/internal/contract/pool"
	"github.com/petiole/petiole/internal/inventory/stored"
	"github.com/petiole/petiole/internal/testkit/inventorytest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/configmap"
)

// modelClaim is a pod with one ResourceClaim, from its scheduling until the kubelet has unprepared it.
type modelClaim struct {
	pod, config api.Key
	record      stored.ResourceClaim
	slots       []modelSlot
	// deleted is set by a forced deletion. The scheduler then has the slots back, while the container may still run.
	deleted  bool
	prepared bool
	// outlivedNames is set if the agent has forgotten its devices since the scheduler chose one.
	outlivedNames bool
}

type modelSlot struct {
	name, serial string
	instance     api.Key
}

func (w *world) usesDRA(key api.Key) bool { return w.lastValid[key].Allocation == api.AllocationDRA }

// isOpen reports whether a Configuration may offer slots, as far as the agent has heard.
func (w *world) isOpen(key api.Key) bool {
	_, served := w.valid[key]
	return served && (len(w.latest[key].AllowedNamespaces) == 0 || w.inForce[key])
}

func (w *world) serveThroughDRA(t *rapid.T) {
	entry := w.objects[rapid.SampledFrom(slices.SortedFunc(maps.Keys(w.objects), api.Key.Compare)).Draw(t, "key")]
	entry.Generation++
	entry.Spec.Allocation, entry.Spec.Capacity = api.AllocationDRA, new(rapid.IntRange(1, 3).Draw(t, "capacity"))
	w.write(entry)
	w.plug(t)
}

func (w *world) switchAllocation(t *rapid.T) {
	entry, exists := w.objects[drawKey(t)]
	if !exists {
		return
	}
	entry.Generation++
	if entry.Spec.UsesDRA() {
		entry.Spec.Allocation = api.AllocationDevicePlugin
	} else {
		entry.Spec.Allocation = api.AllocationDRA
	}
	w.write(entry)
}

// restrict adds or removes allowedNamespaces, in an edit that the agent accepts.
func (w *world) restrict(t *rapid.T) {
	entry, exists := w.objects[drawKey(t)]
	if !exists || !w.online || len(entry.Spec.Validate()) > 0 {
		return
	}
	entry.Generation++
	if entry.Spec.AllowedNamespaces == nil {
		entry.Spec.AllowedNamespaces = []string{"guest"}
	} else {
		entry.Spec.AllowedNamespaces = nil
	}
	entry.ListInForce = entry.Spec.AllowedNamespaces != nil && rapid.Bool().Draw(t, "in force at once")
	w.write(entry)
}

// enforce is the controller's word that each list is in force.
func (w *world) enforce(*rapid.T) {
	for _, key := range modelKeys {
		if entry := w.objects[key]; w.online && entry.Spec.AllowedNamespaces != nil {
			entry.ListInForce = true
			w.write(entry)
		}
	}
}

func (w *world) namesMayBeReused() {
	for _, c := range w.claims {
		c.outlivedNames = true
	}
}

// schedule gives a pod of any namespace one or two published slots that no ResourceClaim has.
func (w *world) schedule(t *rapid.T) {
	var choices []api.Key
	for _, key := range modelKeys {
		if len(w.unallocated(key)) > 0 {
			choices = append(choices, key)
		}
	}
	if len(choices) == 0 {
		return
	}
	c := &modelClaim{config: rapid.SampledFrom(choices).Draw(t, "pool")}
	namespace := rapid.SampledFrom([]string{c.config.Namespace, "guest", "stranger"}).Draw(t, "namespace")
	c.pod = api.Key{Namespace: namespace, Name: fmt.Sprint("pod", w.next())}
	free, request := rapid.Permutation(w.unallocated(c.config)).Draw(t, "slots"), inventorytest.RequestFor()
	for _, slot := range free[:min(len(free), rapid.SampledFrom([]int{1, 1, 1, 2}).Draw(t, "count"))] {
		c.slots = append(c.slots, slot)
		request.Slots = append(request.Slots, stored.Slot{Pool: pool.Name(c.config, w.Node()), Name: slot.name})
	}
	c.record = inventorytest.ClaimOf(c.pod, c.pod.Name, request)
	c.record.OwnedByPod = rapid.Bool().Draw(t, "from a template")
	w.claims = append(w.claims, c)
	if !rapid.Bool().Draw(t, "the kubelet is slow") {
		w.prepareClaim(t, c)
	}
}

func (w *world) published(key api.Key) (slots []modelSlot) {
	for _, slot := range w.Published(key) {
		instance := api.Key{Namespace: key.Namespace, Name: *slot.Attributes[pool.InstanceAttribute].String}
		slots = append(slots, modelSlot{slot.Name, *slot.Attributes["serial"].String, instance})
	}
	return slots
}

func (w *world) unallocated(key api.Key) []modelSlot {
	return slices.DeleteFunc(w.published(key), func(slot modelSlot) bool {
		return slices.ContainsFunc(w.claims, func(c *modelClaim) bool {
			return !c.deleted && c.config == key && slices.ContainsFunc(c.slots, func(had modelSlot) bool { return had.name == slot.name })
		})
	})
}

// prepare may repeat one, or come just after a forced deletion.
func (w *world) prepare(t *rapid.T) {
	if len(w.claims) > 0 {
		w.prepareClaim(t, rapid.SampledFrom(w.claims).Draw(t, "claim"))
	}
}

// prepareTooLate has another pod take a stick, and the stick go, between a pod's scheduling and its Prepare.
func (w *world) prepareTooLate(t *rapid.T) {
	w.schedule(t)
	if len(w.claims) == 0 {
		return
	}
	c := w.claims[len(w.claims)-1]
	w.admit(t)
	delete(w.plugged, c.slots[0].serial)
	w.scanAll()
	w.prepareClaim(t, c)
	w.attach(c.slots[0].serial)
	w.scanAll()
}

func (w *world) prepareClaim(t *rapid.T, c *modelClaim) {
	record, known := w.Ledger.Asked(c.record.Reference)
	if known != (c.prepared && c.record.OwnedByPod) || known && !reflect.DeepEqual(record, c.record) {
		t.Fatalf("%+v is answered with %+v, %v", c, record, known)
	}
	if known || !w.online { // Anything else has to be read from the API server.
		return
	}
	owed := c.prepared || w.isOwed(c)
	_, err := w.Ledger.Prepare(c.record, c.pod)
	if err != nil && (owed || errors.Is(err, ledger.ErrForbidden) && w.allows(c)) {
		t.Fatalf("%+v was refused: %v", c, err)
	}
	if err != nil || c.prepared {
		return
	}
	c.prepared = true
	w.prepared++
	if _, served := w.valid[c.config]; !served || !w.allows(c) {
		t.Fatalf("%+v was prepared against its Configuration", c)
	}
	for i := range c.slots {
		if c.outlivedNames {
			c.slots[i].serial = w.Device(c.slots[i].instance).Found.Identity.Serial
		}
	}
	for _, slot := range c.slots {
		w.checkCapacity(t, c.config, slot.serial)
	}
	w.compareWithPlugin(t, c)
}

func (w *world) allows(c *modelClaim) bool {
	return len(w.latest[c.config].AllowedNamespaces) == 0 || c.pod.Namespace != "stranger"
}

// isOwed reports whether nothing stands in a new holder's way.
func (w *world) isOwed(c *modelClaim) bool {
	if !w.isOpen(c.config) || !w.usesDRA(c.config) || !w.allows(c) || c.outlivedNames || !w.agentIsUpToDate() {
		return false
	}
	asked := map[string]int{}
	for _, slot := range c.slots {
		asked[slot.serial]++
		if _, present := w.plugged[slot.serial]; !present || asked[slot.serial] > w.room(c.config, slot.serial) {
			return false
		}
	}
	return true
}

func (w *world) forceDeletion(t *rapid.T) {
	if len(w.claims) > 0 {
		rapid.SampledFrom(w.claims).Draw(t, "claim").deleted = true
	}
}

// unprepare may come before any Prepare, or twice.
func (w *world) unprepare(t *rapid.T) {
	if len(w.ended) > 0 {
		w.Ledger.Unprepare(rapid.SampledFrom(w.ended).Draw(t, "again"))
	}
	if len(w.claims) > 0 {
		w.end(rapid.SampledFrom(w.claims).Draw(t, "claim"))
	}
}

func (w *world) end(c *modelClaim) {
	w.Ledger.Unprepare(c.record.UID)
	w.claims = slices.DeleteFunc(w.claims, func(other *modelClaim) bool { return other == c })
	w.ended = append(w.ended, c.record.UID)
	w.steer()
}

// loseState starts an agent that has only the Instances and the kubelet's checkpoint. It leaves out the losses that
// nothing makes up for: holders that no Instance has yet, or whose Configuration is deleted or invalid.
func (w *world) loseState(t *rapid.T) {
	for _, holders := range w.allHolders() {
		for _, key := range holders {
			if entry, exists := w.objects[key]; !exists || len(entry.Spec.Validate()) > 0 {
				return
			}
		}
	}
	if !w.online {
		return
	}
	var instances []*api.Instance
	for _, key := range w.InstanceKeys() {
		if instance, _ := w.Instance(key, ""); instance != nil {
			instances = append(instances, instance)
		}
	}
	w.saveCheckpoint()
	w.Blank()
	w.namesMayBeReused()
	w.seen, w.watched, w.healthyAt, w.akri, w.StateFile = configmap.Map{}, nil, nil, nil, nil
	clear(w.valid)
	w.SetRuntime(inventorytest.Runtime)
	for _, instance := range instances {
		w.Recall(instance)
	}
	w.SetHolders(offer.Holders{Begun: w.Mark(), Records: w.checkpoint})
	w.Flush()
	// The kubelet does not ask again, so the agent looks its holders up, before or after it has the Configurations.
	early := rapid.Bool().Draw(t, "ResourceClaims come before Configurations")
	if !early {
		w.snapshot(t)
	}
	for _, c := range w.claims {
		if c.prepared {
			w.MustPrepare(c.pod, c.record)
		}
	}
	w.snapshot(t)
	w.reconcile(true)
	w.pruneSpecs()
}

// allHolders has the Configuration of each slot that a running pod has, by the stick's serial.
func (w *world) allHolders() map[string][]api.Key {
	holders := map[string][]api.Key{}
	for _, pod := range w.pods {
		holders[pod.serial] = append(holders[pod.serial], pod.config)
	}
	for _, c := range w.claims {
		for _, slot := range c.slots {
			if c.prepared {
				holders[slot.serial] = append(holders[slot.serial], c.config)
			}
		}
	}
	return holders
}

// room leaves no holder of a stick, through any Configuration or back end, more company than its capacity allows.
func (w *world) room(key api.Key, serial string) int {
	holders, capacity := w.allHolders()[serial], *w.lastValid[key].Capacity
	for _, other := range holders {
		capacity = min(capacity, *w.lastValid[other].Capacity)
	}
	return capacity - len(holders)
}

func (w *world) checkCapacity(t *rapid.T, key api.Key, serial string) {
	if room := w.room(key, serial); room < 0 {
		t.Fatalf("a grant through %s has left %s with %d too many of the holders %v", key, serial, -room, w.allHolders()[serial])
	}
}

func (w *world) holdsOnRecord() (count int) {
	for _, key := range w.InstanceKeys() {
		count += w.Device(key).Holders()
	}
	return count
}

// agentIsUpToDate is false until the agent has learnt that the device plugin's pods have ended.
func (w *world) agentIsUpToDate() bool {
	count := 0
	for _, holders := range w.allHolders() {
		count += len(holders)
	}
	return count == w.holdsOnRecord() && !w.NeedsTakeover()
}

// compareWithPlugin asks a copy of the node for the same devices through the device plugin.
func (w *world) compareWithPlugin(t *rapid.T, c *modelClaim) {
	spec := w.Ledger.Spec(ledger.SpecName(c.record.UID, 0))
	if spec.State != cdi.Present {
		return
	}
	saved := w.Saved()
	isOther := func(record stored.Configuration) bool { return api.Key(record.Key) != c.config }
	saved.Configurations = slices.DeleteFunc(saved.Configurations, isOther)
	record, settings := &saved.Configurations[0], w.lastValid[c.config]
	settings.Allocation, settings.AllowedNamespaces = api.AllocationDevicePlugin, nil
	record.Spec, record.StoredName, record.AwaitsList = &settings, "", false
	for i := range record.Devices {
		record.Devices[i].Holds = nil
	}
	twin := inventorytest.NewBench(t)
	twin.Restore(saved)
	twin.Scan(c.config, slices.Collect(maps.Values(w.plugged))...)
	var ids, got, want []string
	for _, slot := range c.slots {
		ids = append(ids, api.SlotID(slot.instance.Name, 0))
	}
	grant := twin.MustAllocate(api.PooledResource(c.config.Name), ids...)
	for _, file := range spec.Files {
		got = append(got, file.HostPath+" "+file.ContainerPath+" "+file.Permissions)
	}
	for _, file := range twin.Specs[grant.CDIDevices[0]].Files {
		want = append(want, file.HostPath+" "+file.ContainerPath+" "+file.Permissions)
	}
	for _, name := range slices.Sorted(maps.Keys(grant.Env)) {
		want = append(want, name+"="+grant.Env[name])
	}
	if !slices.Equal(slices.Concat(got, spec.Env), want) {
		t.Fatalf("DRA gives %q and %q, and the device plugin %q", got, spec.Env, want)
	}
}

func (w *world) checkDRA(t *rapid.T) {
	w.Flush()
	w.checkChanges(t)
	for _, key := range modelKeys {
		w.checkPool(t, key)
	}
	for _, c := range w.claims {
		w.checkClaim(t, c)
	}
}

// checkChanges compares what was done about Changes with what follows from the present.
func (w *world) checkChanges(t *rapid.T) {
	for _, key := range modelKeys {
		name := pool.Name(key, w.Node())
		if wanted, known := w.Ledger.Pool(name); known && wanted.Plan(w.Pools[name]).Count() > 0 {
			t.Fatalf("nothing told that pool %s is now %+v", name, wanted)
		}
	}
	names := w.Ledger.SpecNames()
	for _, spec := range w.Specs {
		if strings.HasPrefix(spec.Name, "claim-") {
			names = append(names, spec.Name)
		}
	}
	for _, name := range names {
		got, written := w.Specs[cdi.Kind+"="+name]
		if want := w.Ledger.Spec(name); written != (want.State == cdi.Present) || written && !reflect.DeepEqual(got, want) {
			t.Fatalf("nothing told that the spec %+v is now %+v", got, want)
		}
	}
	if !slices.Equal(w.Standings, w.Ledger.Claims()) || !maps.Equal(w.Presence, w.Ledger.Health()) {
		t.Fatalf("nothing told that %v and %v are now %v and %v", w.Standings, w.Presence, w.Ledger.Claims(), w.Ledger.Health())
	}
}

// checkPool wants each held slot under the name that it had, and beside those the room that there is.
func (w *world) checkPool(t *rapid.T, key api.Key) {
	published := w.published(key)
	if !w.isOpen(key) || !w.usesDRA(key) {
		if len(published) > 0 {
			t.Fatalf("%s still publishes %v", key, published)
		}
		return
	}
	var held set.Of[modelSlot]
	for _, c := range w.claims {
		for _, slot := range c.slots {
			if _, present := w.plugged[slot.serial]; c.prepared && c.config == key && present {
				held.Add(slot)
			}
		}
	}
	free := map[string]int{}
	for _, slot := range published {
		if _, present := w.plugged[slot.serial]; !present {
			t.Fatalf("%s publishes %v, which is away", key, slot)
		}
		if !held.Has(slot) {
			free[slot.serial]++
		}
		delete(held, slot)
	}
	if len(held) > 0 {
		t.Fatalf("%s publishes %v, without the held %v", key, published, held)
	}
	for serial := range w.plugged {
		if room := max(0, w.room(key, serial)); free[serial] > room || free[serial] < room && w.agentIsUpToDate() {
			t.Fatalf("%s offers %d slots of %s, which has room for %d: %v", key, free[serial], serial, room, published)
		}
	}
}

func (w *world) checkClaim(t *rapid.T, c *modelClaim) {
	holds := slices.ContainsFunc(w.Standings, func(s ledger.Standing) bool { return s.UID == c.record.UID && s.Holds })
	if holds != c.prepared {
		t.Fatalf("%+v is among %+v", c, w.Standings)
	}
	var got, want set.Of[string]
	startable := c.prepared
	for _, slot := range c.slots {
		device, present := w.plugged[slot.serial]
		startable = startable && present
		if present {
			want.Add(device.Nodes[0].Path)
		}
		if c.prepared && w.Presence[stored.Slot{Pool: pool.Name(c.config, w.Node()), Name: slot.name}] != present {
			t.Fatalf("%+v has the wrong health in %v", c, w.Presence)
		}
		if c.prepared && slices.ContainsFunc(w.pods, func(pod modelPod) bool { return pod.serial == slot.serial }) {
			w.mixed++
		}
	}
	spec, written := w.Specs[cdi.Kind+"="+ledger.SpecName(c.record.UID, 0)]
	for _, file := range spec.Files {
		got.Add(file.HostPath)
	}
	if written != startable || written && !maps.Equal(got, want) {
		t.Fatalf("%+v has the spec %+v, and its present devices are %v", c, spec, want)
	}
}

// deleteAll must leave nothing of DRA behind.
func (w *world) deleteAll(t *rapid.T) {
	clear(w.objects)
	w.deliver(w.seen.Replace(nil))
	if len(w.Pools) > 0 || w.Ledger.Needed() || len(w.InstanceKeys()) > 0 {
		t.Fatalf("the pools %v and %v are left, and the devices %v", w.Pools, w.Ledger.PoolNames(), w.InstanceKeys())
	}
}
