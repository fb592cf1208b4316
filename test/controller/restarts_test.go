//go:build e2e

package controller

import (
	"fmt"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// These share one controller, which starts among what Akri left.
func TestRestarts(t *testing.T) {
	s := cluster.Serial(t)
	akris := leaveAkrisBroker(s)
	controller := s.StartController()
	waitWorking(s, s.Namespace)
	s.WaitPod(akris.Name, "to be adopted", func(pod *corev1.Pod) bool { return pod.Annotations["akri.sh/spec-hash"] != "" })

	t.Run("LostBetweenLeaders", func(t *testing.T) { lostBetweenLeaders(t, controller) })
	t.Run("KilledInMidWork", func(t *testing.T) { killed(t, controller) })
	t.Run("AnOutageOutlastsTheLease", func(t *testing.T) { outage(t, controller) })
	waitBrokers(s, s.Namespace, 1)
	s.Undisturbed(akris)
}

func leaveAkrisBroker(s *lab.Scenario) *corev1.Pod {
	s.Configure(s.Namespace, 1, lab.Echo("only"), lab.WithBrokers())
	device := s.Instances().WaitCount(1)[0]
	name, spec := device.Name+"-pod", lab.BrokerPod()
	spec.Containers[0].Resources = lab.Container("", "", lab.Requests{"akri.sh/" + device.Name: 1}).Resources
	_, err := s.Kube.CoreV1().Pods(s.Namespace).Create(s.Context(), &corev1.Pod{Spec: spec, ObjectMeta: metav1.ObjectMeta{
		Name: name,
		Labels: map[string]string{
			"app": name, "controller": "akri.sh", "akri.sh/configuration": s.Namespace, "akri.sh/instance": device.Name, "akri.sh/target-node": s.Node,
		},
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(device, lab.Resource("").GroupVersion().WithKind(api.KindInstance))},
	}}, metav1.CreateOptions{})
	s.Must(err)
	return s.WaitRunning(name)
}

func listJobs(s *lab.Scenario) []batchv1.Job {
	list, err := s.Kube.BatchV1().Jobs(s.Namespace).List(s.Context(), metav1.ListOptions{})
	s.Must(err)
	return list.Items
}

func killed(t *testing.T, controller *lab.Controller) {
	s := cluster.Serial(t)
	once := s.InNewNamespace()
	once.Configure(once.Namespace, 1, lab.Echo("kept", "removed"), withJobs(running("true")))
	for _, device := range once.Instances().WaitCount(2) {
		once.Instances().Wait(device.Name, "to have had its Job", func(i *api.Instance) bool { return i.Annotations["akri.sh/job-ran"] != "" })
	}
	finished := listJobs(once)
	s.Must(s.Kube.BatchV1().Jobs(once.Namespace).Delete(s.Context(), finished[1].Name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}))

	// Pods that cannot be scheduled cost little, so there can be enough to keep the controller busy.
	const many, few = 60, 4
	var descriptions []string
	for i := range many {
		descriptions = append(descriptions, fmt.Sprint("device-", i))
	}
	gated := lab.WithBrokers(func(spec *corev1.PodSpec) {
		spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "lab.local/wait"}}
	})
	s.Configure(s.Namespace, 1, lab.Echo(descriptions...))
	s.Instances().WaitCount(many)
	kill := controller.Killer()
	created, err := s.Kube.CoreV1().Pods(s.Namespace).Watch(s.Context(), metav1.ListOptions{})
	s.Must(err)
	defer created.Stop()
	var spec api.ConfigurationSpec
	gated(&spec)
	lab.WithServices(&spec)
	s.Configurations().Patch(s.Namespace, fmt.Sprintf(`{"spec":{"brokerSpec":%s,"instanceServiceSpec":%s,"configurationServiceSpec":%[2]s}}`,
		lab.Raw(spec.BrokerSpec).Raw, spec.InstanceServiceSpec.Raw))
	<-created.ResultChan()
	kill()
	made, err := s.Kubectl("get", "pods,services", "--output=name")
	s.Must(err)
	if count := len(strings.Fields(made)); count == 2*many+1 {
		t.Error("the controller had finished before it was killed, which proves nothing")
	} else {
		t.Logf("it had made %d of %d objects", count, 2*many+1)
	}

	// While nobody leads, most devices go and one comes.
	s.Configurations().Patch(s.Namespace, fmt.Sprintf(`{"spec":{"discoveryHandler":%s,"brokerSpec":{"brokerPodSpec":{"schedulingGates":null}}}}`,
		lab.Raw(lab.Echo(append(descriptions[:few-1], "new")...)).Raw))
	timed(t, "from the kill to leading", controller.WaitLeading)
	waitCounts(s, few)
	waitWorking(s, s.Namespace)

	// A status of this generation shows that the new leader has been over the Jobs.
	once.Configurations().Patch(once.Namespace, `{"spec":{"minDevices":1}}`)
	waitWorking(once, once.Namespace)
	if now := listJobs(once); len(now) != 1 || now[0].UID != finished[0].UID || now[0].Status.Succeeded != 1 {
		t.Errorf("want only the finished Job %s, got %v", finished[0].Name, now)
	}
}

func outage(t *testing.T, controller *lab.Controller) {
	s := cluster.Serial(t)
	s.Configure(s.Namespace, 1, lab.Echo("a"), lab.WithBrokers(), lab.WithServices)
	before, has := waitCounts(s, 1)[0], controller.Metrics()
	resume := s.Disturb("pause", "resume", "cp", "apiserver")
	timed(t, "from the outage to standing by", func() {
		s.Eventually("the controller to stand by", func() error { return has("petiole_leader 0") })
	})
	s.Eventually("the controller to see the outage", func() error { return has("petiole_api_available 0") })
	resume()
	timed(t, "from its end to a new device's broker", func() {
		s.Configurations().Patch(s.Namespace, `{"spec":{"discoveryHandler":{"discoveryDetails":"descriptions: [a, b]"}}}`)
		waitCounts(s, 2)
	})
	waitWorking(s, s.Namespace)
	s.Undisturbed(before)
}
