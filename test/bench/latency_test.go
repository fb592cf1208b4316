//go:build e2e

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

func TestPlugToList(t *testing.T) {
	forEachPlugin(t, func(t *testing.T, s *lab.Scenario, who plugin) {
		n := newNode(t, s, who)
		resource, loop := n.serveLoop()
		results.addLatency(who, "Plug or unplug to the kubelet's list", n.toggle(resource, 1, loop.Unplug, func() { loop.Plug() }), 10, 50)
		n.stop()
		if who == petiole {
			n = newNode(t, s, who)
			host, resource := n.useFixture(5000), n.configureSensor(0)
			n.listed(resource, 1, n.start())
			n.awaitQuiet()
			results.addLatency(who, "The same, with 5,000 entries in sysfs", n.toggleSensor(host, resource, 1), 10, 50)
		}
	})
}

// restartKubelet returns how long each resource took to list its devices again.
func (n *node) restartKubelet() map[string]time.Duration {
	n.kubelet.Stop()
	n.kubelet.ForgetHistory()
	time.Sleep(4 * eventGap) // A real one is away for longer.
	began := time.Now()
	n.Must(n.kubelet.Restart())
	return n.allListed(n.resources, began)
}

func TestKubeletRestart(t *testing.T) {
	forEachPlugin(t, func(t *testing.T, s *lab.Scenario, who plugin) {
		n := newNode(t, s, who)
		n.serve(1)
		var all, held []time.Duration
		for range restarts {
			all = append(all, longest(n.restartKubelet()))
		}
		results.addLatency(who, "Kubelet restart to list, 1 resource", all, 50, none)
		n.stop()

		n = newNode(t, s, who)
		names := n.serve(1000)
		holders := names[len(names)-10:]
		for _, name := range holders {
			_, err := n.kubelet.Admit(n.key("holder"), name, 1)
			n.Must(err)
		}
		all = nil
		for range restarts {
			took := n.restartKubelet()
			all = append(all, longest(took))
			for _, name := range names[:len(names)-len(holders)] {
				delete(took, name)
			}
			held = append(held, longest(took))
		}
		results.addLatency(who, "Kubelet restart to list, 1,000 resources", all, 1500, none)
		results.addLatency(who, "The 10 held ones among them", held, none, 300)
	})
}

func TestStartWithoutTheAPI(t *testing.T) {
	forEachPlugin(t, func(t *testing.T, s *lab.Scenario, who plugin) {
		n := newNode(t, s, who)
		resource, _ := n.serveLoop()
		n.server = noServer
		var times []time.Duration
		for range restarts {
			n.stop()
			n.wait("the stream's end", func() bool { return !n.kubelet.Connected(resource) })
			times = append(times, n.listed(resource, 1, n.start()))
		}
		results.addLatency(who, "Process start to first list, API down", times, 100, none)
	})
}

func TestConfigurationToList(t *testing.T) {
	n := newNode(t, quietLab(t), petiole)
	n.serve(1)
	var times []time.Duration
	for i := range events {
		name := fmt.Sprint(n.Namespace, "-", i)
		began := time.Now()
		n.Configure(name, 1, lab.Udev(`SUBSYSTEM=="mem", KERNEL=="null"`), pooledOnly)
		times = append(times, n.listed(api.PooledResource(name), 1, began))
		time.Sleep(eventGap)
		n.Configurations().Delete(name)
		n.listed(api.PooledResource(name), 0, began.Add(times[i]))
		time.Sleep(eventGap)
	}
	results.addLatency(petiole, "Configuration sent to the API server to list", times, 50, none)
}

func TestLocalAllocate(t *testing.T) {
	forEachPlugin(t, func(t *testing.T, s *lab.Scenario, who plugin) {
		n := newNode(t, s, who)
		resource, _ := n.serveLoop()
		// With no API server, no answer can have waited for one.
		n.stop()
		n.server = noServer
		n.listed(resource, 1, n.start())
		var syncs []time.Duration
		times := n.allocate(resource, func() {
			time.Sleep(eventGap / 2)
			syncs = append(syncs, n.syncOneFile())
			time.Sleep(eventGap / 2)
		})
		results.addLatency(who, "Local Allocate, API down", times, none, percentile(syncs, 99)+2)
		results.addLatency(who, "One write and fsync on the same disk", syncs, none, none)
	})
}

func (n *node) syncOneFile() time.Duration {
	path := filepath.Join(n.dir, "probe")
	began := time.Now()
	file, err := os.Create(path)
	n.Must(err)
	_, err = file.Write(make([]byte, 1024))
	n.Must(err)
	n.Must(file.Sync())
	took := time.Since(began)
	n.Must(file.Close())
	n.Must(os.Remove(path))
	return took
}

func TestSharedAllocate(t *testing.T) {
	n := newNode(t, quietLab(t), petiole)
	n.env = []string{"DEBUG_ECHO_INSTANCES_SHARED=true"}
	n.Configure(n.Namespace, 1, lab.Echo("camera"), pooledOnly)
	resource := api.PooledResource(n.Namespace)
	n.listed(resource, 1, n.start())
	n.awaitQuiet()
	var ends []time.Time
	began := time.Now()
	times := n.allocate(resource, func() {
		ends = append(ends, time.Now())
		time.Sleep(6 * eventGap) // The holder's name is written meanwhile.
	})
	during := count(n.requests(began, time.Now()), func(r request) bool {
		i, _ := slices.BinarySearchFunc(ends, r.At, time.Time.Compare)
		return r.ObjectRef.Resource == "instances" && i < len(ends) && ends[i].Sub(r.At) < times[i]
	})
	results.addLatency(petiole, "Shared Allocate, uncontended", times, none, none)
	results.add(petiole, figure{"Requests about Instances during all of them", during, "", events})
}
