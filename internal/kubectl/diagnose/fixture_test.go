package diagnose_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/internal/testkit/clustertest"
	"github.com/petiole/petiole/pkg/api"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// world is a healthy cluster and a Pending pod that asks for its device, to which a case does harm.
type world struct {
	*diagnose.Cluster
	pod *corev1.Pod
}

type harm = func(*world)

func newWorld(harms []harm) *world {
	w := &world{Cluster: clustertest.Healthy(), pod: &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "home", Name: "app", UID: "pod"},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main"}}},
		Status:     corev1.PodStatus{Phase: corev1.PodPending},
	}}
	asks("akri.sh/zigbee", 1)(w)
	for _, harm := range harms {
		harm(w)
	}
	return w
}

func (w *world) config() *api.Configuration { return &w.Configurations[0] }
func (w *world) device() *api.Instance      { return &w.Instances[0] }
func (w *world) report() *api.ConfigurationReport {
	return &w.AgentStatuses[0].Status.Configurations[0]
}

// expect takes "State Reason", then words of the message or the next step.
func expect(t *testing.T, d diagnose.Diagnosis, want []string) {
	t.Helper()
	if fmt.Sprint(d.State, " ", d.Reason) != want[0] {
		t.Fatalf("want %s, got %s %s: %s", want[0], d.State, d.Reason, d.Message)
	}
	said := d.Message + " " + d.Next + " " + strings.Join(d.Unread, ", ")
	for _, words := range want[1:] {
		if !strings.Contains(said, words) {
			t.Errorf("no %q in: %s", words, said)
		}
	}
	if manual, err := os.ReadFile("../../../docs/troubleshooting.md"); err != nil || d.State != diagnose.OK && !strings.Contains(string(manual), "`"+d.Reason+"`") {
		t.Errorf("docs/troubleshooting.md lacks %s: %v", d.Reason, err)
	}
	if d.Message == "" || d.State != diagnose.OK && d.Next == "" || strings.Contains(said, "%!") {
		t.Errorf("not a whole diagnosis: %+v", d)
	}
}

func asks(name string, count int64) harm {
	return func(w *world) {
		w.pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{corev1.ResourceName(name): *resource.NewQuantity(count, resource.DecimalSI)}
		turnedDown("0/1 nodes are available: 1 Insufficient " + name + ". preemption: no")(w)
	}
}

func turnedDown(message string) harm {
	return func(w *world) {
		w.pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: message}}
	}
}

func heldBy(pod string) harm {
	return func(w *world) { clustertest.Hold(w.device(), pod) }
}

func runs(w *world) {
	heldBy("home/app")(w)
	w.pod.Spec.NodeName = "edge"
	w.pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, ContainerStatuses: []corev1.ContainerStatus{{Name: "main", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}}}
}

func crashes(lastWords string) harm {
	return func(w *world) {
		runs(w)
		status := &w.pod.Status.ContainerStatuses[0]
		status.State = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}
		status.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{ExitCode: 1, Reason: "Error", Message: lastWords}
	}
}

func asUser(uid int64, groups ...int64) harm {
	return func(w *world) {
		w.pod.Spec.SecurityContext = &corev1.PodSecurityContext{RunAsUser: &uid, SupplementalGroups: groups}
	}
}

func hasMode(mode string) harm { return func(w *world) { w.device().Status.Mode = mode } }

func throughCDI(w *world) { w.device().Status.Holders[0].CDI = true }

func reports(reason api.Reason, message string) harm {
	return func(w *world) { w.report().Reason, w.report().Message = reason, message }
}

func matchesNothing(w *world) {
	reports(api.ReasonNothingMatched, "/dev/ttyUSB0 fails serial")(w)
	w.Instances = nil
}

func unplugged(w *world) {
	reports(api.ReasonNothingMatched, "")(w)
	w.device().Status.Presence = api.Absent
}

func edited(w *world)       { w.config().Generation++ }
func noAgentPod(w *world)   { w.SystemPods = w.SystemPods[1:] }
func noController(w *world) { w.SystemPods = w.SystemPods[:1] }

func unreported(w *world) {
	w.AgentStatuses[0].Status.Configurations, w.Instances, w.config().Status = nil, nil, api.ConfigurationStatus{}
}

func withBrokers(w *world) {
	w.config().Spec.BrokerSpec = &api.BrokerSpec{BrokerPodSpec: &runtime.RawExtension{}}
}

func says(kind string, status metav1.ConditionStatus, reason, message string) harm {
	return func(w *world) {
		c := w.config()
		c.Status.Devices = len(w.Instances)
		c.Status.Conditions = append(c.Status.Conditions, metav1.Condition{Type: kind, Status: status, Reason: reason, Message: message, ObservedGeneration: c.Generation})
	}
}

func asTenant(w *world) {
	w.AgentStatuses, w.Nodes, w.SystemPods = nil, nil, nil
	none, own := diagnose.Gap{Cause: "forbidden"}, diagnose.Gap{Cause: "forbidden", Namespace: "home"}
	w.Gaps = map[diagnose.Source]diagnose.Gap{
		diagnose.AgentStatuses: none, diagnose.Nodes: none, diagnose.SystemPods: none, diagnose.Configurations: own, diagnose.Instances: own,
	}
}

func event(reason, message string) harm {
	return func(w *world) {
		w.Events = append(w.Events, corev1.Event{
			InvolvedObject: corev1.ObjectReference{UID: w.config().UID}, Reason: reason, Message: message,
			LastTimestamp: metav1.NewTime(w.Now.Add(time.Duration(len(w.Events)) * time.Second)),
		})
	}
}

// rollsOut has an older pod of Deployment web hold the device. hash is that pod's, and the new one's is "new".
func rollsOut(hash, maxUnavailable string) harm {
	return func(w *world) {
		own := func(pod *corev1.Pod, hash string) {
			pod.Labels = map[string]string{appsv1.DefaultDeploymentUniqueLabelKey: hash}
			pod.OwnerReferences = []metav1.OwnerReference{{Kind: "ReplicaSet", Name: "web-" + hash, Controller: new(true)}}
		}
		old := world{Cluster: clustertest.Healthy(), pod: w.pod.DeepCopy()}
		runs(&old)
		old.pod.Name = "old"
		own(old.pod, hash)
		own(w.pod, "new")
		heldBy("home/old")(w)
		w.Pods = []corev1.Pod{*old.pod, *w.pod}
		w.Deployments = []appsv1.Deployment{{ObjectMeta: metav1.ObjectMeta{Namespace: "home", Name: "web"}}}
		w.Deployments[0].Spec.Strategy.RollingUpdate = &appsv1.RollingUpdateDeployment{
			MaxSurge: new(intstr.Parse("25%")), MaxUnavailable: new(intstr.Parse(maxUnavailable)),
		}
	}
}
