package inventory_test

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/petiole/petiole/internal/testkit/inventorytest"
	"github.com/petiole/petiole/pkg/api"
)

// succeedAkri is the first start on a node where a pod still has a stick from Akri.
func (w *world) succeedAkri(t *rapid.T) {
	w.attach("A")
	entry, name := inventorytest.NewEntry("one", "radio", 1), inventorytest.InstanceOf("radio", w.plugged["A"])
	pod := modelPod{key: api.Key{Namespace: "default", Name: "old"}, config: entry.Key, serial: "A", resource: "akri.sh/" + name, id: name + "-0"}
	usage := inventorytest.Node
	hasAlias := rapid.Bool().Draw(t, "by the pooled resource")
	if hasAlias {
		pod.resource, pod.id, usage = "akri.sh/radio", "radio-0", "C:radio-0:"+inventorytest.Node
	}
	w.akri = &api.Instance{
		ObjectMeta: metav1.ObjectMeta{Namespace: "one", Name: name},
		Spec: api.InstanceSpec{
			ConfigurationName: "radio", CDIName: api.CDIName("radio", name[len("radio-"):]),
			Nodes: []string{inventorytest.Node}, DeviceUsage: map[string]string{name + "-0": usage},
		},
	}
	var instances []api.Instance
	if rapid.Bool().Draw(t, "the Instance is still there") {
		instances = append(instances, *w.akri)
	}
	w.pods = append(w.pods, pod)
	w.saveCheckpoint()

	w.Blank()
	w.SetRuntime(inventorytest.Runtime)
	w.reconcile(true)
	if !w.NeedsTakeover() {
		t.Fatalf("nothing asks for the Instances that explain %+v", pod)
	}
	listsFirst := rapid.Bool().Draw(t, "Instances come before Configurations")
	if listsFirst {
		w.TakeOverAll(instances)
	}
	w.write(entry)
	w.Synced()
	if !listsFirst {
		if healthy := w.healthyIDs(); hasAlias && len(healthy) > 0 {
			t.Fatalf("%v is offered before it is known which device %+v has", healthy, pod)
		}
		w.TakeOverAll(instances)
	}
	if healthy := w.healthyIDs(); len(healthy) != 1 || w.NeedsTakeover() {
		t.Fatalf("%v is offered, and only the ID of %+v may be", healthy, pod)
	}
}

// rereadAkri brings Akri's entry again, as a conflict does, when its pod may long have ended.
func (w *world) rereadAkri(*rapid.T) {
	if w.akri != nil && w.online {
		w.Inventory.TakeOver(w.akri)
		w.steer()
	}
}
