//go:build e2e

package controller

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// availabilityFile is debugEcho's switch, for all of the node's devices.
func availabilityFile(s *lab.Scenario) string {
	path := s.Path(s.Node, "/var/lib/kubelet/pods/"+string(s.AgentPod().UID)+"/volumes/kubernetes.io~empty-dir/tmp/debug-echo-availability.txt")
	s.Cleanup(func() error { return os.RemoveAll(path) })
	return path
}

func (r rig) akrisFlows(t *testing.T) {
	s := cluster.Owning(t, lab.Node3)
	file := availabilityFile(s)
	s.Configure(s.Namespace, 2, lab.Echo("foo0", "foo1"), lab.WithBrokers(), lab.WithServices)
	var pods []*corev1.Pod
	timed(t, "from the Configuration to running brokers", func() { pods = waitCounts(s, 2) })
	found := []string{s.Env(pods[0].Name)["DEBUG_ECHO_DESCRIPTION"], s.Env(pods[1].Name)["DEBUG_ECHO_DESCRIPTION"]}
	slices.Sort(found)
	if !slices.Equal(found, []string{"foo0", "foo1"}) {
		t.Errorf("the brokers have the devices %q", found)
	}
	device := fmt.Sprintf(`{configuration=%q,configuration_namespace=%[1]q,device=%q}`, s.Namespace, pods[0].Labels["akri.sh/instance"])
	r.controller.WaitMetrics(s, fmt.Sprintf(`akri_broker_pod_count{configuration=%q,node="node3"} 2`, s.Namespace),
		"petiole_device_present"+device+" 1", "petiole_device_slots"+device+" 2", "petiole_device_slots_used"+device+" 1",
		`petiole_agent_stale{node="node3"} 0`, "petiole_api_available 1", "petiole_panics_total 0")

	s.Must(os.WriteFile(file, []byte("OFFLINE\n"), 0o600))
	timed(t, "offline", func() { waitCounts(s, 0) })
	s.Must(os.WriteFile(file, []byte("ONLINE\n"), 0o600))
	timed(t, "online", func() { pods = waitCounts(s, 2) })

	s.Must(s.Kube.CoreV1().Pods(s.Namespace).Delete(s.Context(), pods[0].Name, metav1.DeleteOptions{}))
	timed(t, "a deleted broker's return", func() { waitBrokers(s, s.Namespace, 2, otherThan(pods[0])) })
	s.Undisturbed(pods[1])

	s.Configurations().Delete(s.Namespace)
	timed(t, "deletion", func() { waitCounts(s, 0) })
}

func expectMeta(t *testing.T, got metav1.Object, name string, owner metav1.Object, labels map[string]string) {
	t.Helper()
	labels["app"], labels["controller"], labels["team"] = name, "akri.sh", "blue"
	if ref := metav1.GetControllerOf(got); got.GetName() != name || ref == nil || ref.UID != owner.GetUID() ||
		!maps.Equal(got.GetLabels(), labels) || got.GetAnnotations()["note"] != "mine" {
		t.Errorf("want %s, owned by %s, with the user's annotation and the labels %v; got %+v", name, owner.GetName(), labels, got)
	}
}

func notOn(node string) func(*corev1.PodSpec) {
	return func(spec *corev1.PodSpec) {
		spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{
				{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpNotIn, Values: []string{node}},
			}}},
		}}}
	}
}

// waitEndpoint waits until Kubernetes has found that a Service selects a pod.
func waitEndpoint(s *lab.Scenario, service string, pod *corev1.Pod) {
	s.Eventually("Service "+service+" to select pod "+pod.Name, func() error {
		list, err := s.Kube.DiscoveryV1().EndpointSlices(s.Namespace).List(s.Context(), metav1.ListOptions{LabelSelector: "kubernetes.io/service-name=" + service})
		if err != nil {
			return err
		}
		for _, slice := range list.Items {
			for _, endpoint := range slice.Endpoints {
				if endpoint.TargetRef != nil && endpoint.TargetRef.UID == pod.UID {
					return nil
				}
			}
		}
		return fmt.Errorf("it has %v", list.Items)
	})
}

func whatBrokersLookLike(t *testing.T) {
	s := cluster.Parallel(t)
	config := s.Configure(s.Namespace, 1, lab.Echo("only"), lab.WithBrokers(notOn(lab.Node2)), lab.WithServices, func(spec *api.ConfigurationSpec) {
		spec.BrokerSpec.Labels, spec.BrokerSpec.Annotations = map[string]string{"team": "blue"}, map[string]string{"note": "mine"}
	})
	pod, device := waitCounts(s, 1)[0], s.Instances().WaitCount(1)[0]
	expectMeta(t, pod, device.Name+"-pod", device,
		map[string]string{"akri.sh/configuration": config.Name, "akri.sh/instance": device.Name, "akri.sh/target-node": s.Node})
	expectMeta(t, &waitServices(s, "akri.sh/instance", 1)[0], device.Name+"-svc", device, map[string]string{"akri.sh/instance": device.Name})
	expectMeta(t, &waitServices(s, "akri.sh/configuration", 1)[0], config.Name+"-svc", config, map[string]string{"akri.sh/configuration": config.Name})
	waitEndpoint(s, device.Name+"-svc", pod)
	waitEndpoint(s, config.Name+"-svc", pod)

	if limits := pod.Spec.Containers[0].Resources.Limits; len(limits) != 1 || limits.Name(corev1.ResourceName("akri.sh/"+device.Name), "").Value() != 1 {
		t.Errorf("the broker asks for %v", limits)
	}
	terms := pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
	if len(terms) != 1 || len(terms[0].MatchExpressions) != 1 || len(terms[0].MatchFields) != 1 || terms[0].MatchFields[0].Values[0] != s.Node {
		t.Errorf("want one term, with the user's rule and ours: %v", terms)
	}

	// A Configuration of the same name elsewhere has objects of its own.
	other := s.InNewNamespace()
	other.Configure(config.Name, 1, lab.Echo("only"), lab.WithBrokers())
	twin := waitBrokers(other, config.Name, 1)[0]
	if limits := twin.Spec.Containers[0].Resources.Limits; limits.Name(corev1.ResourceName(other.Namespace+".akri.sh/"+device.Name), "").Value() != 1 {
		t.Errorf("the other namespace's broker asks for %v", limits)
	}
	s.Undisturbed(pod)
}

func longNames(t *testing.T) {
	s := cluster.Parallel(t)
	name := "4k." + s.Namespace + strings.Repeat(".a-long-name", 15)
	s.Configure(name, 1, lab.Echo("a", "b"), lab.WithBrokers(), lab.WithServices)
	pods := waitBrokers(s, name, 2)
	waitServices(s, "controller=akri.sh", 3)
	for _, pod := range pods {
		waitEndpoint(s, waitServices(s, "akri.sh/instance="+pod.Labels["akri.sh/instance"], 1)[0].Name, pod)
	}
	waitWorking(s, name)
}

func editsRollOut(t *testing.T) {
	s := cluster.Parallel(t)
	s.Configure(s.Namespace, 1, lab.Echo("only"), lab.WithBrokers(), lab.WithServices)
	pod, service := waitCounts(s, 1)[0], waitServices(s, "akri.sh/instance", 1)[0]
	edited := lab.Raw(lab.BrokerPod(func(spec *corev1.PodSpec) { spec.Containers[0].Env = []corev1.EnvVar{{Name: "EDIT", Value: "new"}} }))
	for variable, patch := range map[string]string{
		"EDIT":     fmt.Sprintf(`{"spec":{"brokerSpec":{"brokerPodSpec":%s}}}`, edited.Raw),
		"PROPERTY": `{"spec":{"brokerProperties":{"PROPERTY":"new"}}}`,
	} {
		s.Configurations().Patch(s.Namespace, patch)
		timed(t, "the rollout of "+variable, func() { pod = waitBrokers(s, s.Namespace, 1, otherThan(pod))[0] })
		if got := s.Env(pod.Name)[variable]; got != "new" {
			t.Errorf("the new broker has %s=%q", variable, got)
		}
	}

	s.Configurations().Patch(s.Namespace, `{"spec":{"capacity":2,"instanceServiceSpec":{"ports":[{"port":81}]}}}`)
	s.Eventually("the Service to be edited in place", func() error {
		if now := waitServices(s, "akri.sh/instance", 1)[0]; now.Spec.Ports[0].Port != 81 || now.UID != service.UID || now.Spec.ClusterIP != service.Spec.ClusterIP {
			return fmt.Errorf("it is %v", now)
		}
		return nil
	})
	waitWorking(s, s.Namespace)
	s.Undisturbed(pod)
}

func withJobs(changes ...func(*corev1.PodSpec)) func(*api.ConfigurationSpec) {
	return func(spec *api.ConfigurationSpec) {
		pod := lab.BrokerPod(changes...)
		pod.RestartPolicy = corev1.RestartPolicyNever
		spec.BrokerSpec = &api.BrokerSpec{BrokerJobSpec: lab.Raw(batchv1.JobSpec{Template: corev1.PodTemplateSpec{Spec: pod}})}
	}
}

func running(script string) func(*corev1.PodSpec) {
	return func(spec *corev1.PodSpec) { spec.Containers[0].Command = []string{"sh", "-c", script} }
}

func jobs(t *testing.T) {
	s := cluster.Parallel(t)
	s.Configure(s.Namespace, 1, lab.Echo("only"), withJobs(), lab.WithServices)
	pod, device := waitCounts(s, 1)[0], s.Instances().WaitCount(1)[0]
	job, err := s.Kube.BatchV1().Jobs(s.Namespace).Get(s.Context(), device.Name+"-1-job", metav1.GetOptions{})
	s.Must(err)
	if !metav1.IsControlledBy(job, device) || !metav1.IsControlledBy(pod, job) {
		t.Errorf("the Job's owners are %v, and its pod's %v", job.OwnerReferences, pod.OwnerReferences)
	}
	waitEndpoint(s, device.Name+"-svc", pod)
	waitEndpoint(s, s.Namespace+"-svc", pod)
	waitWorking(s, s.Namespace)

	s.Configurations().Patch(s.Namespace, `{"spec":{"brokerProperties":{"PROPERTY":"new"}}}`)
	pod = waitBrokers(s, s.Namespace, 1, otherThan(pod))[0]
	if got := s.Env(pod.Name)["PROPERTY"]; got != "new" {
		t.Errorf("the next Job has PROPERTY=%q", got)
	}
}
