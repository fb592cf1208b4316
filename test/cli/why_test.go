//go:build e2e

package cli

import (
	"fmt"
	"os"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

func slots(s scene) {
	s.Configure(s.Namespace, 1, lab.Echo("stick"))
	s.CreatePod("picky", s.one(), func(spec *corev1.PodSpec) {
		spec.Containers[0].Resources.Limits[corev1.ResourceCPU] = resource.MustParse("1000")
	})
	s.why("picky", diagnose.Pending, "Unschedulable", "A slot is free on node1", "Insufficient cpu")
	s.RunPod("holder", s.one())
	s.CreatePod("second", s.one())
	s.CreatePod("typo", lab.Requests{strings.Replace(s.pooled(), "e2e-", "e3e-", 1): 1})
	s.CreatePod("pinned", s.one(), func(spec *corev1.PodSpec) { spec.NodeName = s.Node })
	s.why("holder", diagnose.OK, "Running", "Nothing is wrong", "holds "+s.Namespace+"-")
	s.why(s.config(), diagnose.OK, "Ready", "Nothing is wrong", "1 of 1 slot taken")
	s.why("second", diagnose.Pending, "SlotsTaken", "by "+s.Namespace+"/holder")
	s.why("typo", diagnose.Failed, "MisspeltResource", "Did you mean "+s.pooled()+"?")
	s.why("pinned", diagnose.Failed, "RejectedByKubelet", "kubelet on node1 rejected", s.Namespace+"/holder", "kubectl delete pod pinned")
	s.start("why", "second", "-o", "wide").ends(1, "SlotsTaken", "Next: ", "Healthy 1/1 holder")
}

func nothingMatches(s scene) {
	loop := s.NewLoop().Plug()
	s.Configure(s.Namespace, 1, lab.Udev(loop.Rule()+`, ATTR{removable}=="7"`))
	s.CreatePod("waiter", s.one())
	miss := loop.Path() + ` fails ATTR{removable}=="7"`
	s.why(s.config(), diagnose.Pending, "NothingMatched", miss)
	s.why("waiter", diagnose.Pending, "NothingMatched", miss)
	s.start("wait", s.config(), "--timeout=3s").ends(1, "timed out after 3s", miss)
}

func (s scene) deploy(requests lab.Requests) {
	s.t.Helper()
	labels := map[string]string{"app": "app"}
	spec := lab.BrokerPod()
	spec.Containers[0].Resources = lab.Container("", "", requests).Resources
	_, err := s.Kube.AppsV1().Deployments(s.Namespace).Create(s.Context(), &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: "app"},
		Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: spec},
		},
	}, metav1.CreateOptions{})
	s.Must(err)
}

func rollout(s scene) {
	s.Configure(s.Namespace, 1, lab.Echo("stick"))
	s.deploy(s.one())
	s.why("deployment/app", diagnose.OK, "Running", "holds")
	s.kubectl("rollout", "restart", "deployment/app")
	s.why("deployment/app", diagnose.Failed, "RolloutDeadlock")
	pending, err := s.Kubectl("get", "pods", "--field-selector=status.phase=Pending", "-o", "name")
	s.Must(err)
	d := s.why(pending, diagnose.Failed, "RolloutDeadlock", "Deployment app is deadlocked")
	// The advice must work as it is printed.
	_, advice, _ := strings.Cut(d.Next, ": kubectl ")
	s.kubectl(strings.Fields(strings.ReplaceAll(advice, "'", ""))...)
	s.why(pending, diagnose.OK, "Running", "holds")
}

func group(s scene) {
	const dialout = 20
	loop := s.NewLoop().Plug()
	s.Must(os.Chown(loop.Path(), 0, dialout))
	s.Must(os.Chmod(loop.Path(), 0o660))
	s.Configure(s.Namespace, 2, lab.Udev(loop.Rule()))
	opener := func(groups ...int64) func(*corev1.PodSpec) {
		return func(spec *corev1.PodSpec) {
			spec.SecurityContext = &corev1.PodSecurityContext{RunAsUser: new(int64(65534)), SupplementalGroups: groups}
			spec.Containers[0].Command[2] = fmt.Sprintf("head -c1 %s || exit 1; %s", loop.Path(), spec.Containers[0].Command[2])
		}
	}
	s.CreatePod("without", s.one(), opener())
	s.CreatePod("with", s.one(), opener(dialout))
	if s.HasCDI() {
		s.why("without", diagnose.OK, "Running", "holds")
		s.Expect("without", "true <"+loop.Path()+" && echo opened", "opened")
	} else {
		s.why("without", diagnose.Failed, "MissingGroup", "supplementalGroups: [20]", loop.Path(), "0660", "from 1.7")
	}
	s.why("with", diagnose.OK, "Running", "holds")
	if _, err := s.Exec("with", "head -c1 "+loop.Path()); err != nil {
		s.t.Errorf("the advice does not work: %v", err)
	}
}

func rootOnly(s scene) {
	loop := s.NewLoop().Plug()
	s.Must(os.Chmod(loop.Path(), 0o600))
	s.Configure(s.Namespace, 1, lab.Udev(loop.Rule()))
	s.CreatePod("user", s.one(), lab.AsUser(), func(spec *corev1.PodSpec) {
		spec.Containers[0].Command[2] = fmt.Sprintf("head -c1 %s || exit 1; %s", loop.Path(), spec.Containers[0].Command[2])
	})
	if s.HasCDI() {
		s.why("user", diagnose.OK, "Running", "holds")
	} else {
		s.why("user", diagnose.Failed, "RootOnlyDevice", loop.Path(), "0600", "runAsUser: 0")
	}
}

// away follows one device through devices --watch too.
func away(s scene) {
	loop := s.NewLoop()
	s.Configure(s.Namespace, 1, lab.Udev(loop.Rule()))
	watch, wait := s.start("devices", "--watch"), s.start("wait", s.config())
	watch.shows("No devices in namespace")
	wait.shows("No device matches")
	loop.Plug()
	wait.ends(0, "It offers 1 device on node1 as "+s.pooled())
	watch.shows("DEVICE RESOURCE NODES HEALTH SLOTS PODS", s.pooled()+" node1 Healthy 0/1 <none>")
	s.RunPod("holder", s.one())
	watch.shows("Healthy 1/1 holder")
	loop.Unplug()
	watch.shows("Away 1/1 holder")
	s.why("holder", diagnose.Pending, "DeviceAway", "away from node1")
	s.why(s.config(), diagnose.Pending, "DeviceAway")
	s.DeletePod("holder")
	watch.shows("LAST SEEN", "node1 Lost")
	s.Must(watch.command.Process.Signal(os.Interrupt))
	watch.ends(0)
}

func absentAgent(s scene) {
	s.Configure(s.Namespace, 1, lab.Echo("stick"))
	s.start("wait", s.config()).ends(0)
	s.StopAgent()
	s.WaitAllocatable(s.pooled(), 0)
	s.CreatePod("waiter", s.one())
	s.why("waiter", diagnose.Pending, "AgentAbsent", "agent on node2", "doctor")
	s.why(s.config(), diagnose.Pending, "AgentAbsent", "agent on node2")
	s.start("devices").ends(0, "node2 Unknown 0/1")
	s.start("doctor").ends(1, "Failed agents On node2: the agent has no pod")
}

func closedNamespace(s scene) {
	s.Configure(s.Namespace, 1, lab.Echo("stick"), func(spec *api.ConfigurationSpec) { spec.AllowedNamespaces = []string{s.Namespace} })
	s.start("wait", s.config()).ends(0)
	other := s
	other.Scenario = s.InNewNamespace()
	other.deploy(s.one())
	other.why("deployment/app", diagnose.Failed, "RefusedByAPIServer", "does not list "+other.Namespace)
}

func notServed(s scene) {
	s.ChangeAgents(lab.WithFlags("--namespaces=default"))
	s.Configure(s.Namespace, 1, lab.Echo("stick"))
	s.start("wait", s.config(), "--timeout=10s").ends(1, "NamespaceNotServed", "No agent reports it", "--namespaces=default")
	s.asTenant().why(s.config(), diagnose.Pending, "NotReported", "--namespaces leaves out "+s.Namespace)
}
