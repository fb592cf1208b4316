//go:build e2e

package chaos

import (
	"fmt"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// kind is a set of like devices that pods compete for: a Configuration's, or the other plugin's on one node.
type kind struct {
	name string
	// node is empty for a shared device.
	node string
	// devices are the names that a container reads from them.
	devices  []string
	capacity int
	// probe is the part of a container's script that reads that name.
	probe   probe
	handler api.DiscoveryHandler
	// dra kinds use DRA, and switching ones go from one back end to the other.
	dra, switching bool
	// restricted kinds allow only their own namespace.
	restricted bool
	// other is set if the kind is the other plugin's.
	other bool
}

func (k *kind) slots() int   { return len(k.devices) * k.capacity }
func (k *kind) shared() bool { return k.node == "" }

// stick is a disk that comes back under the other of its two numbers.
type stick struct {
	*lab.Disk
	kind  *kind
	loops [2]lab.Loop
}

func (d *stick) plug() {
	d.loops[0], d.loops[1] = d.loops[1], d.loops[0]
	d.Plug(d.loops[0])
}

func (w *world) addSticks(k *kind, count int) *kind {
	var paths []string
	for i := range count {
		name := fmt.Sprint(k.name, "-", i)
		d := &stick{Disk: w.s.NewDisk(name), kind: k, loops: w.loops[len(w.sticks)]}
		d.plug()
		w.sticks, k.devices = append(w.sticks, d), append(k.devices, name)
		paths = append(paths, fmt.Sprintf("{path: %s, containerPath: /dev/%s}", d.Link(), name))
	}
	k.probe, k.handler = stickProbe, api.DiscoveryHandler{Name: "path", DiscoveryDetails: "paths: [" + strings.Join(paths, ", ") + "]"}
	return w.add(k)
}

// camera runs on a host of its own, which moves between two addresses.
type camera struct {
	kind      *kind
	host      string
	addresses [2]int
}

func (w *world) addCamera(k *kind) *kind {
	address := 110 + 2*len(w.cameras)
	c := &camera{kind: k, host: fmt.Sprint("camera", address), addresses: [2]int{address, address + 1}}
	uuid := fmt.Sprintf("00000000-0000-4000-8000-%012d", address)
	w.s.StartOn(c.host, address, "camera", w.cameraProgram+" -uuid "+uuid)
	w.cameras = append(w.cameras, c)
	k.devices, k.probe = []string{uuid}, cameraProbe
	k.handler = api.DiscoveryHandler{Name: "onvif", DiscoveryDetails: "{scanIntervalSeconds: 2, uuids: {action: Include, items: [" + uuid + "]}}"}
	return w.add(k)
}

// neighbour is the other plugin on one node.
type neighbour struct {
	kind   *kind
	plugin lab.OtherPlugin
	stop   func()
}

func (w *world) addNeighbour(node string) *kind {
	k := &kind{name: "other-" + node, node: node, devices: []string{node + "-a", node + "-b"}, capacity: 1, probe: otherProbe, other: true}
	// A slow Allocate is when a neighbour's list of pod resources does harm.
	p := lab.OtherPlugin{Resource: w.resource(k), IDs: k.devices, Delay: 300 * time.Millisecond, OnDropped: func() { w.seen.dropped(node) }}
	w.neighbours[node] = &neighbour{kind: k, plugin: p, stop: w.s.On(node).Serve(p)}
	return w.add(k)
}

// ownResources returns the per-device resources of a kind of sticks, by device.
func (w *world) ownResources(k *kind) map[string]string {
	instances, err := w.s.Instances().List()
	w.s.Must(err)
	resources := map[string]string{}
	for _, instance := range instances {
		if device := path.Base(instance.Spec.BrokerProperties["DEVICE_PATH"]); slices.Contains(k.devices, device) {
			resources[device] = instance.Status.ResourceName
		}
	}
	return resources
}

func oneOf[T comparable](random *rand.Rand, choices []T) T { return choices[random.IntN(len(choices))] }
