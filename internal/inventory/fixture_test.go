package inventory

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/internal/agent/cdi"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/configmap"
	"github.com/petiole/petiole/pkg/deviceplugin"
	"github.com/petiole/petiole/pkg/discovery"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const testNode = "node-a"

// reporter is what testing.T and rapid.T have in common.
type reporter interface {
	Helper()
	Fatalf(format string, args ...any)
}

// bench is an Inventory with what its owner has done about its Changes.
type bench struct {
	*Inventory
	t       reporter
	now     time.Time
	options Options
	lists   map[string][]deviceplugin.Device
	links   map[api.Key]map[string]string
	specs   map[string]cdi.Spec
	notices []Notice
	saved   []byte
	running set[api.Key]
}

func newBench(t reporter, tune ...func(*Options)) *bench {
	t.Helper()
	b := &bench{t: t, now: time.Unix(1_000_000, 0).UTC(), links: map[api.Key]map[string]string{}, specs: map[string]cdi.Spec{}}
	b.options = Options{Node: testNode, LinkDir: "/run/petiole", AllowedDomains: []string{"squat.ai"}, Now: func() time.Time { return b.now }}
	for _, change := range tune {
		change(&b.options)
	}
	b.blank()
	b.Synced()
	return b
}

// blank starts a new process that has no saved state.
func (b *bench) blank() {
	var err error
	b.Inventory, err = New(b.options)
	if err != nil {
		b.t.Fatalf("%v", err)
	}
	b.lists, b.running = map[string][]deviceplugin.Device{}, nil
}

// restart starts a new process from what the last Changes asked to be saved.
func (b *bench) restart() []configmap.Entry {
	b.t.Helper()
	b.flush()
	var saved Saved
	if b.saved != nil {
		if err := json.Unmarshal(b.saved, &saved); err != nil {
			b.t.Fatalf("%v", err)
		}
	}
	if err := saved.Check(); err != nil {
		b.t.Fatalf("the inventory saved what it refuses to load: %v", err)
	}
	b.blank()
	return b.Restore(saved)
}

func (b *bench) flush() Changes {
	changes := b.Changes()
	for _, links := range changes.Links {
		if links.Provisional {
			maps.Copy(links.Targets, b.links[links.Instance])
		}
		b.links[links.Instance] = links.Targets
	}
	for _, name := range changes.Specs {
		switch spec := b.Spec(name); spec.State {
		case cdi.Present:
			b.specs[cdi.Kind+"="+name] = spec
		case cdi.Unused, cdi.Withdrawn:
			delete(b.specs, cdi.Kind+"="+name)
		case cdi.Undecided:
		}
	}
	for _, resource := range changes.Resources {
		b.lists[resource.Name] = resource.Devices
		if resource.Gone {
			delete(b.lists, resource.Name)
		}
	}
	for _, key := range changes.Rescans {
		delete(b.running, key)
	}
	b.notices = append(b.notices, changes.Notices...)
	if changes.Save {
		var err error
		b.saved, err = json.Marshal(b.Saved())
		if err != nil {
			b.t.Fatalf("%v", err)
		}
	}
	return changes
}

func (b *bench) pass(span time.Duration) {
	b.now = b.now.Add(span)
	b.Expire()
}

// wantList compares a list with words such as "+id" (healthy) and "-id".
func (b *bench) wantList(resource string, want ...string) {
	b.t.Helper()
	b.flush()
	list, registered := b.lists[resource]
	if !registered {
		b.t.Fatalf("%s is not registered; these are: %v", resource, b.lists)
	}
	var got []string
	for _, device := range list {
		got = append(got, map[bool]string{true: "+", false: "-"}[device.Healthy]+device.ID)
	}
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		b.t.Fatalf("%s lists %v, want %v", resource, got, want)
	}
}

func (b *bench) wantGone(resource string) {
	b.t.Helper()
	b.flush()
	if list, registered := b.lists[resource]; registered {
		b.t.Fatalf("%s is still registered, with %v", resource, list)
	}
}

func (b *bench) wantNotice(reason, part string) {
	b.t.Helper()
	b.flush()
	if !slices.ContainsFunc(b.notices, func(n Notice) bool { return n.Reason == reason && strings.Contains(n.Message, part) }) {
		b.t.Fatalf("no %s notice with %q among %+v", reason, part, b.notices)
	}
}

func (b *bench) reportOf(key api.Key) Report {
	b.t.Helper()
	for _, report := range b.Reports() {
		if report.Namespace == key.Namespace && report.Name == key.Name {
			return report
		}
	}
	b.t.Fatalf("no report on %s", key)
	return Report{}
}

func (b *bench) wantState(key api.Key, reason api.Reason, part string) {
	b.t.Helper()
	if report := b.reportOf(key); report.Reason != reason || !strings.Contains(report.Message, part) {
		b.t.Fatalf("%s is %s (%s), want %s with %q", key, report.Reason, report.Message, reason, part)
	}
}

func (b *bench) mustAllocate(resource string, ids ...string) deviceplugin.Grant {
	b.t.Helper()
	grant, err := b.Allocate(resource, ids)
	if err != nil {
		b.t.Fatalf("allocating %v of %s: %v", ids, resource, err)
	}
	b.flush()
	return grant
}

func (b *bench) mustRefuse(cause, resource string, ids ...string) {
	b.t.Helper()
	if _, err := b.Allocate(resource, ids); err == nil || !strings.Contains(err.Error(), cause) {
		b.t.Fatalf("allocating %v of %s gave %v, want a refusal with %q", ids, resource, err, cause)
	}
}

// releaseAll gives the proof that no pod is left.
func (b *bench) releaseAll() {
	b.SetHolders(Holders{Begun: b.Mark(), Pods: map[string]Pod{}, Proof: true})
}

// podFor is a running pod that requests one of a resource. Its UID is uid-<name>.
func podFor(key api.Key, resource string) Pod {
	return Pod{Key: key, Runs: func(string) bool { return true }, Request: func(name string) int { return map[string]int{resource: 1}[name] }}
}

func recordOf(pod api.Key, grant deviceplugin.Grant, resource string, ids ...string) deviceplugin.Record {
	return deviceplugin.Record{PodUID: "uid-" + pod.Name, Container: "main", Resource: resource, IDs: ids, Grant: &grant}
}

// holdersFor is what the kubelet and the API server say while one pod runs.
func (b *bench) holdersFor(pod api.Key, grant deviceplugin.Grant, resource string, ids ...string) Holders {
	return Holders{
		Begun: b.Mark(), Records: []deviceplugin.Record{recordOf(pod, grant, resource, ids...)},
		Pods: map[string]Pod{"uid-" + pod.Name: podFor(pod, resource)},
	}
}

// serve applies a valid Configuration, and a scan of it.
func (b *bench) serve(entry configmap.Entry, devices ...discovery.Device) {
	b.Apply(entry, nil, nil)
	b.scan(entry.Key, devices...)
}

func (b *bench) scan(key api.Key, devices ...discovery.Device) {
	b.Observe(key, discovery.Result{Devices: devices})
}

// reach follows a grant's first link, as the runtime would. It returns "" if the container would not start.
func (b *bench) reach(grant deviceplugin.Grant) string {
	b.flush()
	parts := strings.Split(strings.TrimPrefix(grant.Devices[0].HostPath, b.options.LinkDir+"/"), "/")
	if target := b.links[api.Key{Namespace: parts[0], Name: parts[1]}][parts[2]]; target != Blocked {
		return target
	}
	return ""
}

func newEntry(namespace, name string, capacity int) configmap.Entry {
	return configmap.Entry{
		Key: api.Key{Namespace: namespace, Name: name}, UID: types.UID(namespace + "-" + name), Generation: 1,
		Spec: api.ConfigurationSpec{Capacity: &capacity, DiscoveryHandler: api.DiscoveryHandler{Name: "udev"}},
	}
}

// stick is a USB serial adapter, as the udev handler gives it.
func stick(serial, port, tty string) discovery.Device {
	return discovery.Device{
		ID:         "/devices/usb1/" + port + "/" + tty,
		Identity:   api.Identity{Serial: serial, Port: port},
		Properties: map[string]string{"UDEV_DEVNODE": "/dev/" + tty},
		Nodes:      []discovery.Node{{Role: "tty", Path: "/dev/" + tty, Permissions: "rw"}},
	}
}

// instanceOf is the name that a device gets at first sight.
func instanceOf(configuration string, device discovery.Device) string {
	return configuration + "-" + api.Digest(device.ID, testNode, api.DigestBytes)
}
