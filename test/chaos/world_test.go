//go:build e2e

package chaos

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// The Configurations that are always there. Pods compete for the one device of single and of double.
const (
	single, double = "single", "double"
	untouched      = "untouched"
	plugged        = "plugged"
)

// nodes are those that get faults and pods. The lab may have more.
func nodes() []string { return []string{lab.Node1, lab.Node2} }

// wish is what a Configuration must come to, on each node.
type wish struct {
	uid               types.UID
	generation        int64
	devices, capacity int
	revision          string
}

// world makes the changes, and remembers what must follow from them.
type world struct {
	s         *lab.Scenario
	wishes    map[string]*wish
	loop      lab.Loop
	revisions int
}

func newWorld(s *lab.Scenario) *world {
	w := &world{s: s, wishes: map[string]*wish{}, loop: s.NewLoop().Plug()}
	for short, capacity := range w.capacities() {
		w.create(short, 1, capacity, lab.Echo(short))
	}
	w.create(untouched, 1, 1, lab.Echo(untouched))
	w.create(plugged, 1, 1, lab.Udev(w.loop.Rule()))
	return w
}

func (*world) capacities() map[string]int     { return map[string]int{single: 1, double: 2} }
func (w *world) name(short string) string     { return w.s.Namespace + "-" + short }
func (w *world) resource(short string) string { return api.PooledResource(w.name(short)) }

func (w *world) create(short string, devices, capacity int, handler api.DiscoveryHandler) {
	created := w.s.Configure(w.name(short), capacity, handler, func(spec *api.ConfigurationSpec) { spec.NodeSelector = nil })
	w.wishes[short] = &wish{uid: created.UID, generation: created.Generation, devices: devices, capacity: capacity}
}

func (w *world) remove(short string) {
	w.s.Configurations().Delete(w.name(short))
	delete(w.wishes, short)
}

func (w *world) edit(short string, handler api.DiscoveryHandler) {
	wish := w.wishes[short]
	w.revisions++
	wish.generation, wish.revision = wish.generation+1, fmt.Sprint(w.revisions)
	w.s.Configurations().Patch(w.name(short), fmt.Sprintf(
		`{"spec":{"capacity":%d,"brokerProperties":{"REVISION":%q},"discoveryHandler":{"discoveryDetails":%q}}}`,
		wish.capacity, wish.revision, handler.DiscoveryDetails))
}

// change edits a Configuration that pods use, makes one more change at random, and describes that.
func (w *world) change(random *rand.Rand) string {
	busy := []string{single, double}[random.IntN(2)]
	w.edit(busy, lab.Echo(busy))
	short, devices, capacity := fmt.Sprint("spare", random.IntN(3)), 1+random.IntN(3), 1+random.IntN(3)
	echo := func(devices int) api.DiscoveryHandler { return lab.Echo([]string{"a", "b", "c"}[:devices]...) }
	switch choice, wish := random.IntN(8), w.wishes[short]; {
	case choice == 0:
		w.remove(busy)
		w.create(busy, 1, w.capacities()[busy], lab.Echo(busy))
		return busy + " re-created"
	case choice == 1 && w.wishes[plugged].devices == 0:
		w.loop.Plug()
		w.wishes[plugged].devices = 1
		return "device plugged"
	case choice == 1:
		w.loop.Unplug()
		w.wishes[plugged].devices = 0
		return "device unplugged"
	case wish == nil:
		w.create(short, devices, capacity, echo(devices))
		return short + " created"
	case choice < 3:
		w.remove(short)
		return short + " deleted"
	case choice < 6:
		// The same devices, so that only the UID says that it is new.
		w.remove(short)
		w.create(short, wish.devices, capacity, echo(wish.devices))
		return short + " re-created"
	default:
		wish.devices, wish.capacity = devices, capacity
		w.edit(short, echo(devices))
		return short + " edited"
	}
}

func list[T any](s *lab.Scenario, plural, namespace string) ([]T, error) {
	found, err := s.Dynamic.Resource(lab.Resource(plural)).Namespace(namespace).List(s.Context(), metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	var typed struct{ Items []T }
	data, err := found.MarshalJSON()
	err = errors.Join(err, json.Unmarshal(data, &typed))
	return typed.Items, err
}

// converged compares the wishes with each node's AgentStatus, Instances and kubelet.
func (w *world) converged() error {
	statuses, err := list[api.AgentStatus](w.s, "agentstatuses", "")
	if err != nil {
		return err
	}
	var want, got []string
	for _, node := range nodes() {
		offered, err := w.s.On(node).Offered()
		if err != nil {
			return fmt.Errorf("the kubelet of %s: %w", node, err)
		}
		for short, wish := range w.wishes {
			want = append(want, fmt.Sprint(node, " reports ", wish.uid, " generation ", wish.generation, " devices ", wish.devices))
			for range wish.devices {
				want = append(want, fmt.Sprint(node, " has an Instance of ", wish.uid, " capacity ", wish.capacity, " revision ", wish.revision))
			}
			// What the busy ones offer changes with each pod.
			if count := wish.devices * wish.capacity; w.capacities()[short] == 0 && count > 0 {
				want = append(want, fmt.Sprint(node, " offers ", count, " of ", w.resource(short)))
			}
		}
		for _, short := range []string{untouched, plugged, "spare0", "spare1", "spare2"} {
			if count := len(offered[w.resource(short)]); count > 0 {
				got = append(got, fmt.Sprint(node, " offers ", count, " of ", w.resource(short)))
			}
		}
	}
	for _, status := range statuses {
		for _, c := range status.Status.Configurations {
			if c.Namespace == w.s.Namespace && slices.Contains(nodes(), status.Name) {
				got = append(got, fmt.Sprint(status.Name, " reports ", c.UID, " generation ", c.ObservedGeneration, " devices ", c.Devices))
			}
		}
	}
	instances, err := list[api.Instance](w.s, "instances", w.s.Namespace)
	if err != nil {
		return err
	}
	for _, i := range instances {
		if len(i.Spec.Nodes) != 1 || len(i.OwnerReferences) == 0 {
			return fmt.Errorf("%s has the nodes %v and the owners %v", i.Name, i.Spec.Nodes, i.OwnerReferences)
		}
		if !slices.Contains(nodes(), i.Spec.Nodes[0]) {
			continue
		}
		got = append(got, fmt.Sprint(i.Spec.Nodes[0], " has an Instance of ", i.OwnerReferences[0].UID,
			" capacity ", i.Spec.Capacity, " revision ", i.Spec.BrokerProperties["REVISION"]))
	}
	return difference(want, got)
}

func difference(want, got []string) error {
	var missing []string
	for _, fact := range want {
		if i := slices.Index(got, fact); i >= 0 {
			got = slices.Delete(got, i, i+1)
		} else {
			missing = append(missing, fact)
		}
	}
	if len(missing)+len(got) > 0 {
		return fmt.Errorf("missing: %q; unwanted: %q", missing, got)
	}
	return nil
}

// anchors are the UIDs of the Instances that nothing should touch.
func (w *world) anchors() map[string]types.UID {
	instances, err := list[api.Instance](w.s, "instances", w.s.Namespace)
	w.s.Must(err)
	uids := map[string]types.UID{}
	for _, instance := range instances {
		if instance.Spec.ConfigurationName == w.name(untouched) && slices.Contains(nodes(), instance.Spec.Nodes[0]) {
			uids[instance.Name] = instance.UID
		}
	}
	return uids
}

// resources are the two ways to ask for a busy Configuration's device.
func (w *world) resources(short, node string) []string {
	return []string{w.resource(short), api.DeviceResource(w.resource(short), api.Digest(short, node, api.DigestBytes))}
}

// unclaimed checks that all slots are free, in the kubelets and in the Instances.
func (w *world) unclaimed() error {
	for _, node := range nodes() {
		offered, err := w.s.On(node).Offered()
		if err != nil {
			return err
		}
		for short, capacity := range w.capacities() {
			for _, resource := range w.resources(short, node) {
				if len(offered[resource]) != capacity {
					return fmt.Errorf("%s offers %v of %s", node, offered[resource], resource)
				}
			}
		}
	}
	instances, err := list[api.Instance](w.s, "instances", w.s.Namespace)
	for _, instance := range instances {
		if len(instance.Spec.DeviceUsage) > 0 {
			return fmt.Errorf("%s has the holders %+v", instance.Name, instance.Status.Holders)
		}
	}
	return err
}
