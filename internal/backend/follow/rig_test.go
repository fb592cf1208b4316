//go:build linux

package follow_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/backend/follow"
	"github.com/petiole/petiole/internal/contract/order"
	"github.com/petiole/petiole/internal/discovery/host/hostfs"
	"github.com/petiole/petiole/internal/testkit/inventorytest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/configmap"
	"github.com/petiole/petiole/pkg/discovery"
	"github.com/petiole/petiole/pkg/kube"
)

const podUID = "uid-app"

// rig is a node on which one running pod holds the stick A, which is ttyUSB0.
type rig struct {
	*inventorytest.Bench
	t             *testing.T
	root, linkDir string
	entry         configmap.Entry
	instance      api.Key
	boot, started time.Time
	orders        *follow.Orders
	told          []api.Replug
	// old keeps the inodes of unplugged files from being used again.
	old int
}

func newRig(t *testing.T) *rig {
	r := &rig{Bench: inventorytest.NewBench(t), t: t, root: t.TempDir(), linkDir: t.TempDir(), entry: inventorytest.NewEntry("home", "stick", 1)}
	r.boot, r.started, r.entry.Spec.ContainerPath = r.Now.Add(-time.Hour), r.Now, "/dev/zigbee"
	r.must(os.Mkdir(filepath.Join(r.root, "dev"), 0o700))
	r.plug(0)
	r.Serve(r.entry, stickA(0))
	r.instance = api.Key{Namespace: "home", Name: inventorytest.InstanceOf("stick", stickA(0))}
	id := r.instance.Name + "-0"
	r.SetHolders(r.HoldersFor(api.Key{Namespace: "home", Name: "app"}, r.MustAllocate("akri.sh/stick", id), "akri.sh/stick", id))
	r.restartAgent()
	r.step(time.Minute)
	return r
}

func stickA(minor int) discovery.Device {
	return inventorytest.Stick("A", "1-1", fmt.Sprint("ttyUSB", minor))
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) file(minor int) string {
	return filepath.Join(r.root, "dev", fmt.Sprint("ttyUSB", minor))
}

func (r *rig) plug(minor int) {
	err := unix.Mknod(r.file(minor), unix.S_IFCHR|0o600, int(unix.Mkdev(188, uint32(minor))))
	if err != nil && os.Getenv("CI") != "true" {
		r.t.Skipf("NOT RUN: making a device file needs root: %v", err)
	}
	r.must(err)
}

func (r *rig) unplug(minor int) {
	r.old++
	r.must(os.Rename(r.file(minor), filepath.Join(r.root, fmt.Sprint("old", r.old))))
}

// move has the stick leave one number and return under another, and a scan see each.
func (r *rig) move(from, to int) {
	r.unplug(from)
	r.Scan(r.entry.Key)
	r.step(time.Second)
	r.plug(to)
	r.Scan(r.entry.Key, stickA(to))
	r.step(time.Second)
}

func (r *rig) restartAgent() {
	root, err := hostfs.NewRoot(r.root)
	r.must(err)
	r.orders = follow.New(follow.Options{
		Root: root, LinkDir: r.linkDir, Inventory: r.Inventory, OnOutcome: func(o follow.Outcome) { r.told = append(r.told, o.Replug) },
		Now: func() time.Time { return r.Now }, Uptime: func() order.Uptime { return order.Uptime(r.Now.Sub(r.boot)) },
	})
}

func (r *rig) name() string { return r.SpecNames()[0] }

// step lets time pass, and then does what the agent does after any change.
func (r *rig) step(span time.Duration) {
	r.Now = r.Now.Add(span)
	r.must(r.orders.Set(r.name(), r.Delivery(r.name())))
	running := kube.ContainerState{Running: &kube.RunningState{StartedAt: metav1.NewTime(r.started)}}
	status := kube.ContainerStatus{Name: "main", ContainerID: "containerd://id", State: running}
	r.orders.Judge(map[string]*kube.Pod{podUID: {Status: kube.PodStatus{ContainerStatuses: []kube.ContainerStatus{status}}}})
}

func (r *rig) order() order.Order {
	o, err := order.Orders(r.linkDir).Read(r.name())
	r.must(err)
	return o
}

// answer plays petiole-replug.
func (r *rig) answer(rulesSet bool, fault string) {
	results := order.Results(r.linkDir)
	r.must(order.MarkStarted(results))
	r.must(results.Write("id", order.Result{
		PodUID: podUID, Container: "main", Started: order.Uptime(r.started.Sub(r.boot)),
		Versions: map[string]order.Uptime{r.name(): r.order().Changed}, RulesChanged: rulesSet && r.order().Changed != 0,
		RulesSet: rulesSet, FilesSet: fault == "", Fault: fault,
	}))
	r.step(0)
}

// wantOrder compares the numbers of the present files, and of the former ones.
func (r *rig) wantOrder(want string) {
	r.t.Helper()
	numbers := func(files []order.File) (all []order.Number) {
		for _, file := range files {
			all = append(all, file.Number)
		}
		return all
	}
	if got := fmt.Sprint(numbers(r.order().Files), numbers(r.order().Former)); got != want {
		r.t.Fatalf("the order has %s, want %s", got, want)
	}
}

func (r *rig) wantHolder(want api.Replug, outdated bool) {
	r.t.Helper()
	instance, _ := r.Instance(r.instance, "stick")
	if holder := instance.Status.Holders[0]; holder.Replug != want || holder.Outdated != outdated {
		r.t.Fatalf("the holder has %+v and outdated %v; want %+v and %v", holder.Replug, holder.Outdated, want, outdated)
	}
}

func (r *rig) wantTold(want ...api.ReplugResult) {
	r.t.Helper()
	var got []api.ReplugResult
	for _, replug := range r.told {
		got = append(got, replug.Result)
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		r.t.Fatalf("the pod was told %v, want %v", got, want)
	}
}
