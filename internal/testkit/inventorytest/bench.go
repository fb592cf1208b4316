// Package inventorytest plays the owner of an inventory and its back ends, and keeps what their changes ask for.
package inventorytest

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/petiole/petiole/internal/backend/cdi"
	"github.com/petiole/petiole/internal/backend/dra/ledger"
	"github.com/petiole/petiole/internal/backend/plugin/offer"
	"github.com/petiole/petiole/internal/base/set"
	"github.com/petiole/petiole/internal/contract/pool"
	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/internal/inventory/stored"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/configmap"
	"github.com/petiole/petiole/pkg/deviceplugin"
	"github.com/petiole/petiole/pkg/discovery"
)

// Node is the default name of the node.
const Node = "node-a"

// Reporter is what testing.T and rapid.T have in common.
type Reporter interface {
	Helper()
	Fatalf(format string, args ...any)
}

// Options are those of both.
type Options struct {
	Inventory inventory.Options
	Offer     offer.Options
}

// Bench is an Inventory with what its owner has done about its Changes.
type Bench struct {
	*inventory.Inventory
	*offer.Offers
	Ledger  *ledger.Ledger
	T       Reporter
	Now     time.Time
	options Options
	Lists   map[string][]deviceplugin.Device
	links   map[api.Key]map[string]string
	Specs   map[string]cdi.Spec
	// Standings and Presence are the ledger's Claims and Health, as of the last Changes that told of them.
	Standings []ledger.Standing
	Presence  map[stored.Slot]bool
	// Pools are the ResourceSlices, by the name of their pool.
	Pools     map[string][]*pool.Slice
	Notices   []inventory.Notice
	StateFile []byte
	Running   set.Of[api.Key]
}

func NewBench(t Reporter, tune ...func(*Options)) *Bench {
	t.Helper()
	b := &Bench{T: t, Now: time.Unix(1_000_000, 0).UTC(), links: map[api.Key]map[string]string{}, Specs: map[string]cdi.Spec{}}
	b.Pools = map[string][]*pool.Slice{}
	b.options.Inventory = inventory.Options{Node: Node, LinkDir: "/run/petiole", Now: func() time.Time { return b.Now }}
	b.options.Offer.AllowedDomains = []string{"squat.ai"}
	for _, change := range tune {
		change(&b.options)
	}
	b.Blank()
	b.Synced()
	return b
}

// Blank starts a new process that has no saved state.
func (b *Bench) Blank() {
	var err error
	b.Inventory, err = inventory.New(b.options.Inventory)
	if err != nil {
		b.T.Fatalf("%v", err)
	}
	b.Offers = offer.New(b.Inventory, b.options.Offer)
	b.Ledger = ledger.New(b.Inventory)
	b.Ledger.SetDriver(inventory.Fault{})
	b.Lists, b.Running, b.Standings, b.Presence = map[string][]deviceplugin.Device{}, nil, nil, nil
}

// Restart starts a new process from what the last Changes asked to be saved.
func (b *Bench) Restart() []configmap.Entry {
	b.T.Helper()
	b.Flush()
	var saved stored.Inventory
	if b.StateFile != nil {
		if err := json.Unmarshal(b.StateFile, &saved); err != nil {
			b.T.Fatalf("%v", err)
		}
	}
	if err := saved.Check(); err != nil {
		b.T.Fatalf("the inventory saved what it refuses to load: %v", err)
	}
	b.Blank()
	b.Restoring(saved)
	b.Ledger.Restoring(saved)
	entries := b.Restore(saved)
	b.Restored(saved)
	return entries
}

// Changes are those of the inventory and its back ends.
type Changes struct {
	inventory.Changes
	Resources   []offer.Resource
	FindHolders bool
	DRA         ledger.Changes
}

// Flush acts on the changes.
func (b *Bench) Flush() Changes {
	offered, prepared := b.Offers.Changes(), b.Ledger.Changes()
	changes := Changes{b.Inventory.Changes(), offered.Resources, offered.FindHolders, prepared}
	for _, links := range changes.Links {
		if links.Provisional {
			maps.Copy(links.Targets, b.links[links.Instance])
		}
		b.links[links.Instance] = links.Targets
	}
	for _, name := range offered.Specs {
		b.setSpec(b.Spec(name))
	}
	for _, name := range prepared.Specs {
		b.setSpec(b.Ledger.Spec(name))
	}
	for _, name := range prepared.Pools {
		b.publish(name)
	}
	if prepared.Holds {
		b.Standings, b.Presence = b.Ledger.Claims(), b.Ledger.Health()
	}
	for _, resource := range changes.Resources {
		b.Lists[resource.Name] = resource.Devices
		if resource.Gone {
			delete(b.Lists, resource.Name)
		}
	}
	for _, key := range changes.Rescans {
		delete(b.Running, key)
	}
	b.Notices = append(b.Notices, changes.Notices...)
	if changes.Save || prepared.Save {
		var err error
		saved := b.Saved()
		b.Save(&saved)
		b.Ledger.Save(&saved)
		b.StateFile, err = json.Marshal(saved)
		if err != nil {
			b.T.Fatalf("%v", err)
		}
	}
	return changes
}

func (b *Bench) setSpec(spec cdi.Spec) {
	switch spec.State {
	case cdi.Present:
		b.Specs[cdi.Kind+"="+spec.Name] = spec
	case cdi.Unused, cdi.Withdrawn:
		delete(b.Specs, cdi.Kind+"="+spec.Name)
	case cdi.Undecided:
	}
}

// Reboot loses what is in /run, and the ResourceSlices, which the kubelet wipes. Restart or Blank must follow.
func (b *Bench) Reboot() {
	b.Flush()
	clear(b.links)
	clear(b.Specs)
	clear(b.Pools)
}

func (b *Bench) Pass(span time.Duration) {
	b.Now = b.Now.Add(span)
	b.Expire()
}

// WantList compares a list with words such as "+id" (healthy) and "-id".
func (b *Bench) WantList(resource string, want ...string) {
	b.T.Helper()
	b.Flush()
	list, registered := b.Lists[resource]
	if !registered {
		b.T.Fatalf("%s is not registered; these are: %v", resource, b.Lists)
	}
	var got []string
	for _, device := range list {
		got = append(got, map[bool]string{true: "+", false: "-"}[device.Healthy]+device.ID)
	}
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		b.T.Fatalf("%s lists %v, want %v", resource, got, want)
	}
}

func (b *Bench) WantGone(resource string) {
	b.T.Helper()
	b.Flush()
	if list, registered := b.Lists[resource]; registered {
		b.T.Fatalf("%s is still registered, with %v", resource, list)
	}
}

func (b *Bench) WantNotice(reason, part string) {
	b.T.Helper()
	b.Flush()
	if !slices.ContainsFunc(b.Notices, func(n inventory.Notice) bool { return n.Reason == reason && strings.Contains(n.Message, part) }) {
		b.T.Fatalf("no %s notice with %q among %+v", reason, part, b.Notices)
	}
}

func (b *Bench) ReportOf(key api.Key) inventory.Report {
	b.T.Helper()
	for _, report := range b.Reports() {
		if report.Namespace == key.Namespace && report.Name == key.Name {
			return report
		}
	}
	b.T.Fatalf("no report on %s", key)
	return inventory.Report{}
}

func (b *Bench) WantState(key api.Key, reason api.Reason, part string) {
	b.T.Helper()
	if report := b.ReportOf(key); report.Reason != reason || !strings.Contains(report.Message, part) {
		b.T.Fatalf("%s is %s (%s), want %s with %q", key, report.Reason, report.Message, reason, part)
	}
}

func (b *Bench) MustAllocate(resource string, ids ...string) deviceplugin.Grant {
	b.T.Helper()
	grant, err := b.Allocate(resource, ids)
	if err != nil {
		b.T.Fatalf("allocating %v of %s: %v", ids, resource, err)
	}
	b.Flush()
	return grant
}

func (b *Bench) MustRefuse(cause, resource string, ids ...string) {
	b.T.Helper()
	if _, err := b.Allocate(resource, ids); err == nil || !strings.Contains(err.Error(), cause) {
		b.T.Fatalf("allocating %v of %s gave %v, want a refusal with %q", ids, resource, err, cause)
	}
}

// ReleaseAll gives the proof that no pod is left.
func (b *Bench) ReleaseAll() {
	b.SetHolders(offer.Holders{Begun: b.Mark(), Pods: map[string]offer.Pod{}, Proof: true})
}

// PodFor is a running pod that requests one of a resource. Its UID is uid-<name>.
func PodFor(key api.Key, resource string) offer.Pod {
	return offer.Pod{Key: key, Runs: func(string) bool { return true }, Request: func(name string) int { return map[string]int{resource: 1}[name] }}
}

func RecordOf(pod api.Key, grant deviceplugin.Grant, resource string, ids ...string) deviceplugin.Record {
	return deviceplugin.Record{PodUID: "uid-" + pod.Name, Container: "main", Resource: resource, IDs: ids, Grant: &grant}
}

// HoldersFor is what the kubelet and the API server say while one pod runs.
func (b *Bench) HoldersFor(pod api.Key, grant deviceplugin.Grant, resource string, ids ...string) offer.Holders {
	return offer.Holders{
		Begun: b.Mark(), Records: []deviceplugin.Record{RecordOf(pod, grant, resource, ids...)},
		Pods: map[string]offer.Pod{"uid-" + pod.Name: PodFor(pod, resource)},
	}
}

// Serve applies a valid Configuration, and a scan of it.
func (b *Bench) Serve(entry configmap.Entry, devices ...discovery.Device) {
	b.Apply(entry, nil, nil)
	b.Scan(entry.Key, devices...)
}

func (b *Bench) Scan(key api.Key, devices ...discovery.Device) {
	b.Observe(key, discovery.Result{Devices: devices})
}

// Reach follows a grant's first link, as the runtime would. It returns "" if the container would not start.
func (b *Bench) Reach(grant deviceplugin.Grant) string {
	b.Flush()
	parts := strings.Split(strings.TrimPrefix(grant.Devices[0].HostPath, b.options.Inventory.LinkDir+"/"), "/")
	if target := b.links[api.Key{Namespace: parts[0], Name: parts[1]}][parts[2]]; target != inventory.Blocked {
		return target
	}
	return ""
}
