//go:build e2e

package chaos

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// converged compares the Configurations with the AgentStatuses, the Instances and the kubelets.
func (w *world) converged() error {
	configurations, err := w.s.Configurations().List()
	if err != nil {
		return err
	}
	for _, check := range []func([]*api.Configuration) error{w.reported, w.recorded, w.offered} {
		if err := check(configurations); err != nil {
			return err
		}
	}
	return nil
}

func (w *world) nodesOf(c *api.Configuration) []string {
	if node := c.Spec.NodeSelector[corev1.LabelHostname]; node != "" {
		return []string{node}
	}
	return w.s.Nodes
}

func devicesOf(c *api.Configuration) int {
	count, _ := strconv.Atoi(c.Spec.BrokerProperties[devicesProperty]) // The test wrote it.
	return count
}

func (w *world) reported(configurations []*api.Configuration) error {
	statuses, err := w.s.AgentStatuses().List()
	if err != nil {
		return err
	}
	const fact = "%s reports %s %s, generation %d, with %d devices"
	var want, got []string
	for _, c := range configurations {
		for _, node := range w.nodesOf(c) {
			want = append(want, fmt.Sprintf(fact, node, c.Name, c.UID, c.Generation, devicesOf(c)))
		}
	}
	for _, status := range statuses {
		for _, c := range status.Status.Configurations {
			if c.Namespace == w.s.Namespace && c.Devices > 0 {
				got = append(got, fmt.Sprintf(fact, status.Name, c.Name, c.UID, c.ObservedGeneration, c.Devices))
			}
		}
	}
	return difference(want, got)
}

func (w *world) recorded(configurations []*api.Configuration) error {
	instances, err := w.s.Instances().List()
	if err != nil {
		return err
	}
	const fact = "an Instance of %s %s on %v, with capacity %d and revision %q"
	var want, got []string
	for _, c := range configurations {
		places := slices.Collect(slices.Chunk(w.nodesOf(c), 1))
		if c.Spec.DiscoveryHandler.Name == "onvif" {
			places = [][]string{w.nodesOf(c)}
		}
		for _, nodes := range slices.Repeat(places, devicesOf(c)) {
			want = append(want, fmt.Sprintf(fact, c.Name, c.UID, nodes, *c.Spec.Capacity, c.Spec.BrokerProperties[revisionProperty]))
		}
	}
	for _, i := range instances {
		if len(i.OwnerReferences) == 0 {
			return fmt.Errorf("%s has no owner", i.Name)
		}
		got = append(got, fmt.Sprintf(fact, i.Spec.ConfigurationName, i.OwnerReferences[0].UID, i.Spec.Nodes, i.Spec.Capacity, i.Spec.BrokerProperties[revisionProperty]))
	}
	return difference(want, got)
}

// offered leaves out our kinds, whose offers change with each pod.
func (w *world) offered(configurations []*api.Configuration) error {
	const fact = "%s offers %d of %s"
	var want, got []string
	for _, node := range w.s.Nodes {
		offered, err := w.s.On(node).Offered()
		if err != nil {
			return fmt.Errorf("the kubelet of %s: %w", node, err)
		}
		for _, short := range []string{untouched, "spare0", "spare1", "spare2"} {
			resource, slots := api.PooledResource(w.name(short)), 0
			if i := slices.IndexFunc(configurations, func(c *api.Configuration) bool { return c.Name == w.name(short) }); i >= 0 {
				slots = devicesOf(configurations[i]) * *configurations[i].Spec.Capacity
			}
			want, got = append(want, fmt.Sprintf(fact, node, slots, resource)), append(got, fmt.Sprintf(fact, node, len(offered[resource]), resource))
		}
		if n := w.neighbours[node]; n != nil {
			resource := n.plugin.Resource
			want, got = append(want, fmt.Sprintf(fact, node, n.kind.slots(), resource)), append(got, fmt.Sprintf(fact, node, len(offered[resource]), resource))
		}
	}
	return difference(want, got)
}

// running wants one live container of each DaemonSet on each node. The controller may take its time.
func (w *world) running(j *journal) error {
	sets, err := w.s.Kube.AppsV1().DaemonSets(lab.AgentNamespace).List(w.s.Context(), metav1.ListOptions{})
	if err != nil {
		return err
	}
	pods, err := w.s.Kube.CoreV1().Pods(lab.AgentNamespace).List(w.s.Context(), metav1.ListOptions{LabelSelector: "pod-template-generation"})
	if err != nil {
		return err
	}
	const fact = "%s of generation %s on %s, running: %t"
	var want, got []string
	for _, set := range sets.Items {
		for _, node := range w.s.Nodes {
			want = append(want, fmt.Sprintf(fact, set.Name, fmt.Sprint(set.Generation), node, true))
		}
	}
	for _, pod := range pods.Items {
		live := lab.Running(&pod) && pod.DeletionTimestamp == nil && !j.killed[containerID(pod.Status.ContainerStatuses[0].ContainerID)]
		got = append(got, fmt.Sprintf(fact, pod.Labels[programLabel], pod.Labels["pod-template-generation"], pod.Spec.NodeName, live))
	}
	if err := difference(want, got); err != nil {
		return err
	}
	for _, node := range w.s.Nodes {
		if status, body, err := w.s.On(node).AgentGet("/readyz"); status != http.StatusOK {
			return errors.Join(fmt.Errorf("the agent on %s is not ready: %s", node, body), err)
		}
	}
	return nil
}

func containerID(inStatus string) string { return strings.TrimPrefix(inStatus, "containerd://") }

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
func (w *world) anchors() (uids []types.UID) {
	instances, err := w.s.Instances().List()
	w.s.Must(err)
	for _, instance := range instances {
		if instance.Spec.ConfigurationName == w.name(untouched) {
			uids = append(uids, instance.UID)
		}
	}
	return uids
}
