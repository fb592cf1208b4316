//go:build e2e

package dra

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// startCamera runs a camera on a host of its own, and returns a handler that finds no other.
func (r rig) startCamera(s *lab.Scenario, address int, location string) api.DiscoveryHandler {
	uuid := fmt.Sprintf("00000000-0000-4000-8000-%012d", address)
	s.StartOn(fmt.Sprint("camera", address), address, "camera",
		fmt.Sprintf("%s -uuid %s -scopes onvif://www.onvif.org/location/%s", r.camera, uuid, location))
	return api.DiscoveryHandler{Name: "onvif", DiscoveryDetails: "uuids: {action: Include, items: [" + uuid + "]}"}
}

// among limits a Configuration to some nodes, by a label of the scenario's own.
func among(s *lab.Scenario, nodes ...string) func(*api.ConfigurationSpec) {
	key := "lab.local/" + s.Namespace
	s.Run(slices.Concat([]string{"kubectl", "label", "nodes"}, nodes, []string{key + "=true"})...)
	s.Cleanup(func() error {
		_, err := s.Command("kubectl", "label", "nodes", "--all", key+"-")
		return err
	})
	return func(spec *api.ConfigurationSpec) { spec.NodeSelector = map[string]string{key: "true"} }
}

// waitReach waits until exactly these nodes have a label for shared devices, and just one each.
func waitReach(s *lab.Scenario, want ...string) {
	s.Eventually(fmt.Sprint("one label on each of ", want), func() error {
		nodes, err := s.Kube.CoreV1().Nodes().List(s.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		var have []string
		for _, node := range nodes.Items {
			for label := range node.Labels {
				if strings.HasPrefix(label, "reach.akri.sh/") {
					have = append(have, node.Name)
				}
			}
		}
		if !slices.Equal(have, want) {
			return fmt.Errorf("they are on %v", have)
		}
		return nil
	})
}

func listPods(s *lab.Scenario, app string) []corev1.Pod {
	list, err := s.Kube.CoreV1().Pods(s.Namespace).List(s.Context(), metav1.ListOptions{LabelSelector: "app=" + app})
	s.Must(err)
	return list.Items
}

// template spreads its pods over the nodes.
func template(s *lab.Scenario, app, script string) corev1.PodTemplateSpec {
	labels := map[string]string{"app": app}
	spec := corev1.PodSpec{
		Containers: []corev1.Container{lab.Container("main", script, nil)}, AutomountServiceAccountToken: new(false),
		TopologySpreadConstraints: []corev1.TopologySpreadConstraint{{
			MaxSkew: 1, TopologyKey: corev1.LabelHostname, WhenUnsatisfiable: corev1.ScheduleAnyway, LabelSelector: &metav1.LabelSelector{MatchLabels: labels},
		}},
	}
	lab.Claiming(s.Namespace)(&spec)
	return corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: spec}
}

func (r rig) manyPods(t *testing.T) {
	const capacity, replicas = 3, 8
	s := cluster.Serial(t)
	camera, two := r.startCamera(s, 120, "gate"), among(s, lab.Node1, lab.Node2)
	s.Configure(s.Namespace, capacity, camera, lab.WithDRA, two)
	s.Configure("second", 1, camera, lab.WithDRA, two)
	s.WaitSlots(s.Namespace+"/second", 1)
	waitReach(s, lab.Node1, lab.Node2)
	if found := s.WaitSlots(sharedPool(s), capacity); len(found) != 1 {
		t.Errorf("the camera is in %d slices", len(found))
	}

	deployments := s.Kube.AppsV1().Deployments(s.Namespace)
	viewer := template(s, "viewer", "trap 'exit 0' TERM; sleep inf & wait")
	_, err := deployments.Create(s.Context(), &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "viewer"}, Spec: appsv1.DeploymentSpec{
		Replicas: new(int32(replicas)), Selector: &metav1.LabelSelector{MatchLabels: viewer.Labels}, Template: viewer,
	}}, metav1.CreateOptions{})
	s.Must(err)
	s.Eventually("three replicas to run, and five to wait", func() error {
		running, waiting := 0, 0
		for _, pod := range listPods(s, "viewer") {
			switch {
			case pod.Status.Phase == corev1.PodFailed || pod.Spec.NodeName == lab.Node3:
				return lab.Final(fmt.Errorf("pod %s is %s on %s", pod.Name, pod.Status.Phase, pod.Spec.NodeName))
			case lab.Running(&pod):
				running++
			case pod.Spec.NodeName == "" && len(pod.Status.Conditions) > 0 && strings.Contains(pod.Status.Conditions[0].Message, noFreeSlot):
				waiting++
			}
		}
		if running != capacity || waiting != replicas-capacity {
			return fmt.Errorf("%d run and %d wait", running, waiting)
		}
		return nil
	})
	s.Configurations().Wait(s.Namespace, "to be full", func(c *api.Configuration) bool { return c.Status.SlotsUsed == capacity })

	// Each short pod records when it had the camera, by a clock that the nodes share.
	count := max(20, lab.Rounds(200))
	short := template(s, "short", `test -n "$ONVIF_DEVICE_SERVICE_URL" && read from _ </proc/uptime && sleep 0.5 && read to _ </proc/uptime && echo $from $to >/dev/termination-log`)
	short.Spec.RestartPolicy = corev1.RestartPolicyNever
	_, err = s.Kube.BatchV1().Jobs(s.Namespace).Create(s.Context(), &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: "short"}, Spec: batchv1.JobSpec{
		Completions: new(int32(count)), Parallelism: new(int32(replicas)), BackoffLimit: new(int32(0)), Template: short,
	}}, metav1.CreateOptions{})
	s.Must(err)
	s.Must(deployments.Delete(s.Context(), "viewer", metav1.DeleteOptions{}))
	for done := 10; done <= count; done += 10 {
		waitSucceeded(s, done)
	}
	most, nodes := mostAtOnce(s, listPods(s, "short"))
	t.Logf("%d short pods: at most %d at once, on %v", count, most, nodes)
	if most > capacity || len(nodes) != 2 {
		t.Errorf("up to %d pods had the camera at once, on %v", most, nodes)
	}
	s.Configurations().Wait(s.Namespace, "to be free", func(c *api.Configuration) bool { return c.Status.SlotsUsed == 0 })

	s.Configurations().Delete("second")
	s.Configurations().Delete(s.Namespace)
	s.WaitSlots(sharedPool(s), 0)
	waitReach(s)
}

func waitSucceeded(s *lab.Scenario, count int) {
	s.Eventually(fmt.Sprint(count, " short pods to succeed"), func() error {
		job, err := s.Kube.BatchV1().Jobs(s.Namespace).Get(s.Context(), "short", metav1.GetOptions{})
		switch {
		case err != nil:
			return err
		case job.Status.Failed > 0:
			return lab.Final(fmt.Errorf("%d have failed", job.Status.Failed))
		case int(job.Status.Succeeded) < count:
			return fmt.Errorf("%d have", job.Status.Succeeded)
		}
		return nil
	})
}

func mostAtOnce(s *lab.Scenario, pods []corev1.Pod) (most int, nodes map[string]int) {
	type step struct {
		at     float64
		change int
	}
	var steps []step
	nodes = map[string]int{}
	for _, pod := range pods {
		var from, to float64
		_, err := fmt.Sscan(pod.Status.ContainerStatuses[0].State.Terminated.Message, &from, &to)
		s.Must(err)
		steps = append(steps, step{from, 1}, step{to, -1})
		nodes[pod.Spec.NodeName]++
	}
	slices.SortFunc(steps, func(a, b step) int { return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.change, b.change)) })
	holders := 0
	for _, step := range steps {
		holders += step.change
		most = max(most, holders)
	}
	return most, nodes
}

// lostNode has Kubernetes keep the slot allocated, since the lost node's pod never ends.
func (r rig) lostNode(t *testing.T) {
	s := cluster.Owning(t, lab.Node3)
	s.Configure(s.Namespace, 1, r.startCamera(s, 123, "roof"), lab.WithDRA, among(s, lab.Node1, lab.Node3), func(spec *api.ConfigurationSpec) {
		spec.NodeLoss = api.NodeLoss{Policy: api.Release, GraceSeconds: 2}
	})
	s.RunPod("first", nil, lab.Claiming(s.Namespace))
	s.CreatePod("second", nil, lab.Claiming(s.Namespace), anywhere)
	waitTurnedDown(s, "second", noFreeSlot)
	s.ExpectRestart()
	powerOn := s.Disturb("poweroff", "poweron", s.Node)
	s.WaitEvent(corev1.EventTypeWarning, s.Namespace, s.Node, "free again")
	s.WaitRunning("second")
	waitHolders(s, "second")
	s.Must(s.Kube.CoreV1().Pods(s.Namespace).Delete(s.Context(), "first", *metav1.NewDeleteOptions(0)))
	s.WaitSlots(sharedPool(s), 1)
	powerOn()
	s.WaitAgent()
	waitHolders(s, "second")
}
