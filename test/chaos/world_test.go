//go:build e2e

package chaos

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

const (
	// devicesProperty says in each Configuration how many devices it must find on a node. So what is
	// expected goes back in time with a restore of etcd.
	devicesProperty = "DEVICES"
	// revisionProperty changes with each edit.
	revisionProperty = "REVISION"
	// untouched is a Configuration that nothing edits or deletes.
	untouched = "untouched"
	maxSticks = 7
)

// world is the cluster's devices and Configurations.
type world struct {
	t *testing.T
	// s has the Configurations and their pods. The stranger's namespace is not allowed the restricted ones.
	s, stranger *lab.Scenario
	seen        *observer

	// mu guards kinds, which grows at the upgrade, against the churn.
	mu    sync.Mutex
	kinds []*kind

	sticks []*stick
	// loops are reserved before any stick, so that they are removed after all of them.
	loops         [maxSticks][2]lab.Loop
	cameras       []*camera
	neighbours    map[string]*neighbour
	cameraProgram string
	revision      int
}

func newWorld(t *testing.T, s *lab.Scenario) *world {
	w := &world{t: t, s: s.InNewNamespace(), stranger: s.InNewNamespace(), seen: observe(s), neighbours: map[string]*neighbour{}}
	for i := range w.loops {
		w.loops[i] = [2]lab.Loop{s.NewLoop(), s.NewLoop()}
	}
	w.configure(untouched, 1, 1, lab.Echo(untouched))
	return w
}

// addPluginKinds adds all that the last release can serve.
func (w *world) addPluginKinds() {
	w.cameraProgram = w.s.Build("test/mockcamera")
	w.addSticks(&kind{name: "private", node: lab.Node1, capacity: 1, restricted: true}, 2)
	w.addSticks(&kind{name: "sticks", node: lab.Node2, capacity: 1}, 2)
	w.addCamera(&kind{name: "camera", capacity: 2})
	for _, node := range w.s.Nodes {
		w.addNeighbour(node)
	}
}

func (w *world) addDRAKinds() {
	if !w.s.HasDRA() || !w.s.HasCDI() {
		w.t.Log("*** NOT RUN: the DRA half of the chaos, which needs Kubernetes 1.34 and containerd 2 ***")
		return
	}
	w.addSticks(&kind{name: "dra-sticks", node: lab.Node1, capacity: 1, dra: true}, 2)
	w.addSticks(&kind{name: "switching", node: lab.Node2, capacity: 2, switching: true}, 1)
	private := w.addCamera(&kind{name: "dra-camera", capacity: 2, dra: true, restricted: true})

	name := w.name(private.name)
	class := api.DeviceClassName(api.Key{Namespace: w.s.Namespace, Name: name})
	template := &resourcev1.ResourceClaimTemplate{ObjectMeta: metav1.ObjectMeta{Name: name}}
	template.Spec.Spec.Devices.Requests = []resourcev1.DeviceRequest{{Name: "device", Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: class}}}
	_, err := w.s.Kube.ResourceV1().ResourceClaimTemplates(w.stranger.Namespace).Create(w.s.Context(), template, metav1.CreateOptions{})
	w.s.Must(err)
}

func (w *world) add(k *kind) *kind {
	if !k.other {
		w.create(k)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.kinds = append(w.kinds, k)
	return k
}

func (w *world) allKinds() []*kind {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.kinds)
}

// ourKinds leaves out the other plugin's.
func (w *world) ourKinds() []*kind {
	return slices.DeleteFunc(w.allKinds(), func(k *kind) bool { return k.other })
}

// kindNamed returns nil if there is none.
func (w *world) kindNamed(name string) *kind {
	for _, k := range w.allKinds() {
		if k.name == name {
			return k
		}
	}
	return nil
}

// name is a Configuration's.
func (w *world) name(short string) string { return w.s.Namespace + "-" + short }

func (w *world) resource(k *kind) string {
	if k.other {
		return "example.com/" + w.name(k.name)
	}
	return api.PooledResource(w.name(k.name))
}

func (w *world) create(k *kind) {
	w.configure(k.name, len(k.devices), k.capacity, k.handler, func(spec *api.ConfigurationSpec) {
		if !k.shared() {
			spec.NodeSelector = map[string]string{corev1.LabelHostname: k.node}
		}
		if k.dra {
			spec.Allocation = api.AllocationDRA
		}
		if k.restricted {
			spec.AllowedNamespaces = []string{w.s.Namespace}
		}
	})
}

func (w *world) configure(short string, devices, capacity int, handler api.DiscoveryHandler, changes ...func(*api.ConfigurationSpec)) {
	everywhere := func(spec *api.ConfigurationSpec) {
		spec.NodeSelector, spec.BrokerProperties = nil, map[string]string{devicesProperty: strconv.Itoa(devices)}
	}
	w.s.Configure(w.name(short), capacity, handler, append([]func(*api.ConfigurationSpec){everywhere}, changes...)...)
}

// editInUse changes a Configuration that pods use. Edits are not faults: they show whether an update gets lost.
func (w *world) editInUse(random *rand.Rand) {
	w.revision++
	w.s.Configurations().Patch(w.name(oneOf(random, w.ourKinds()).name), fmt.Sprintf(`{"spec":{"brokerProperties":{%q:"%d"}}}`, revisionProperty, w.revision))
}

// editSpare creates, changes, deletes or replaces one of three Configurations that no pod uses.
func (w *world) editSpare(random *rand.Rand) {
	configurations := w.s.Configurations()
	spare, devices, capacity, choice := fmt.Sprint("spare", random.IntN(3)), 1+random.IntN(3), 1+random.IntN(3), random.IntN(3)
	echo := lab.Echo([]string{"a", "b", "c"}[:devices]...)
	switch _, missing := configurations.Get(w.name(spare)); {
	case missing != nil:
		w.configure(spare, devices, capacity, echo)
	case choice == 0:
		configurations.Delete(w.name(spare))
	case choice == 1:
		configurations.Delete(w.name(spare))
		w.configure(spare, devices, capacity, echo)
	default:
		configurations.Patch(w.name(spare), fmt.Sprintf(`{"spec":{"capacity":%d,"brokerProperties":{%q:"%d"},"discoveryHandler":{"discoveryDetails":%q}}}`,
			capacity, devicesProperty, devices, echo.DiscoveryDetails))
	}
}

// usesDRA asks the API server about a kind that switches.
func (w *world) usesDRA(k *kind) bool {
	if !k.switching {
		return k.dra
	}
	c, err := w.s.Configurations().Get(w.name(k.name))
	return err == nil && c.Spec.UsesDRA()
}
