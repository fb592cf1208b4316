//go:build e2e

package bench

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/petiole/petiole/internal/testkit/sysfstest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/deviceplugin"
	"github.com/petiole/petiole/test/lab"
)

const (
	events   = 200
	restarts = 20
	// eventGap keeps one event's aftermath out of the next one's time. The agent paces faster flapping.
	eventGap = 50 * time.Millisecond
)

func isHealthy(device deviceplugin.Device) bool { return device.Healthy }

func pooledOnly(spec *api.ConfigurationSpec) { spec.PerDeviceResources = new(false) }

func (n *node) key(name string) api.Key { return api.Key{Namespace: n.Namespace, Name: name} }

// sensors are made-up one-node devices: sensor0, sensor1 and so on.
func sensors(first, count int) sysfstest.Entries {
	const major = 240
	return sysfstest.Virtual("sensor", major, first, count)
}

// useFixture gives the agent a host whose sysfs has that many sensors.
func (n *node) useFixture(entries int) *sysfstest.Host {
	host := sysfstest.New(n.t, sysfstest.Options{}, sensors(0, entries))
	n.hostRoot = host.Root
	return host
}

// configureSensor makes a Configuration of one resource for one sensor, and returns the resource.
func (n *node) configureSensor(number int) string {
	name := n.Namespace + "-" + strconv.Itoa(number)
	n.Configure(name, 1, lab.Udev(fmt.Sprintf(`SUBSYSTEM=="sensor", KERNEL=="sensor%d"`, number)), pooledOnly)
	return api.PooledResource(name)
}

// serveLoop has the plugin offer one resource, for a real loop device that is plugged in.
func (n *node) serveLoop() (resource string, loop lab.Loop) {
	loop = n.BenchLoop().Plug()
	if n.who == petiole {
		n.Configure(n.Namespace, 1, lab.Udev(loop.Rule()), pooledOnly)
	}
	for resource = range n.allListed(1, n.start()) {
		n.awaitQuiet()
	}
	return resource, loop
}

// serve has the plugin offer that many resources, each with one device. Each of the agent's has a
// Configuration of its own, which costs more than the devices of one Configuration do.
func (n *node) serve(resources int) (names []string) {
	n.resources = resources
	if resources == 1 {
		name, _ := n.serveLoop()
		return []string{name}
	}
	if n.who == petiole {
		n.useFixture(1000)
		for i := range resources {
			n.configureSensor(i)
		}
	}
	names = slices.Sorted(maps.Keys(n.allListed(resources, n.start())))
	n.awaitQuiet()
	return names
}

// toggle unplugs and plugs a device in turn, and returns the times from each call to the kubelet's list.
func (n *node) toggle(resource string, healthy int, unplug, plug func()) (times []time.Duration) {
	for range events / 2 {
		for i, change := range []func(){unplug, plug} {
			began := time.Now()
			change()
			times = append(times, n.listed(resource, healthy-1+i, began))
			n.kubelet.ForgetHistory()
			time.Sleep(eventGap)
		}
	}
	return times
}

func (n *node) toggleSensor(host *sysfstest.Host, resource string, healthy int) []time.Duration {
	return n.toggle(resource, healthy, func() { host.Unplug("sensor0") }, func() { host.Plug(sensors(0, 1)) })
}

// allocate returns the times of that many calls. The kubelet may allocate a held ID again, and each is saved.
func (n *node) allocate(resource string, between func()) (times []time.Duration) {
	id := n.kubelet.Healthy(resource)[0]
	for range events {
		began := time.Now()
		_, err := n.kubelet.Allocate(resource, id)
		times = append(times, time.Since(began))
		n.Must(err)
		n.kubelet.Hold(n.key("holder"), resource, id)
		between()
	}
	return times
}

func longest(times map[string]time.Duration) time.Duration {
	return slices.Max(slices.Collect(maps.Values(times)))
}
