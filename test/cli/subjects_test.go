//go:build e2e

package cli

import (
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

func lostCamera(s scene) {
	const uuid = "00000000-0000-4000-8000-000000000153"
	s.StartOn("dying", 153, "camera", s.Build("test/mockcamera")+" -uuid "+uuid)
	s.Configure(s.Namespace, 1, api.DiscoveryHandler{Name: "onvif", DiscoveryDetails: "{uuids: {items: [" + uuid + "]}, scanIntervalSeconds: 2, graceSeconds: 5}"})
	camera := s.Configurations().Wait(s.Namespace, "to know it", func(c *api.Configuration) bool { return len(c.Status.KnownDevices) == 1 }).Status.KnownDevices[0]
	s.settles(0, "devices", "PODS NAME ADDRESS", "Healthy", "10.77.0.153")
	s.Run("kill", "dying", "camera")
	s.why(s.config(), diagnose.Pending, "DeviceLost", camera.Name, "10.77.0.153", "last seen on node1")
	s.start("devices").ends(0, camera.Name+" "+s.pooled()+" node1 Lost", "10.77.0.153", "s ago")
	s.start("why", "node/node1", "-o", "wide").ends(1, "Node node1: ", camera.Name+" "+s.pooled()+" node1 Lost")
	s.asTenant().start("dismiss", camera.Name).ends(1, "forbidden")
	s.start("dismiss", camera.Name).ends(0, camera.Name+" dismissed")
	s.why(s.config(), diagnose.Pending, "NothingMatched")
	s.Configurations().Wait(s.Namespace, "to forget it", func(c *api.Configuration) bool { return len(c.Status.LostDevices) == 0 })
}

func workloads(s scene) {
	s.Configure(s.Namespace, 2, lab.Echo("stick"))
	s.start("wait", s.config()).ends(0)
	s.start("why").ends(0, "Nothing is wrong in namespace")
	named := func(name string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": name}}
	}
	template := func(name, resource string) corev1.PodTemplateSpec {
		spec := lab.BrokerPod()
		spec.Containers[0].Resources = lab.Container("", "", lab.Requests{resource: 1}).Resources
		return corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: named(name).Labels}, Spec: spec}
	}
	statefulSet := func(name, resource string) {
		_, err := s.Kube.AppsV1().StatefulSets(s.Namespace).Create(s.Context(), &appsv1.StatefulSet{ObjectMeta: named(name), Spec: appsv1.StatefulSetSpec{
			Selector: metav1.SetAsLabelSelector(named(name).Labels), Template: template(name, resource),
		}}, metav1.CreateOptions{})
		s.Must(err)
	}
	statefulSet("typo", strings.Replace(s.pooled(), "e2e-", "e3e-", 1))
	_, err := s.Kube.AppsV1().DaemonSets(s.Namespace).Create(s.Context(), &appsv1.DaemonSet{ObjectMeta: named("all"), Spec: appsv1.DaemonSetSpec{
		Selector: metav1.SetAsLabelSelector(named("all").Labels), Template: template("all", s.pooled()),
	}}, metav1.CreateOptions{})
	s.Must(err)
	once := template("flash", s.pooled())
	once.Spec.RestartPolicy, once.Spec.Containers[0].Command = corev1.RestartPolicyNever, []string{"sh", "-c", "exit 3"}
	_, err = s.Kube.BatchV1().Jobs(s.Namespace).Create(s.Context(), &batchv1.Job{
		ObjectMeta: named("flash"), Spec: batchv1.JobSpec{BackoffLimit: new(int32(0)), Template: once},
	}, metav1.CreateOptions{})
	s.Must(err)
	s.why("sts/typo", diagnose.Failed, "MisspeltResource", "Pod typo-0")
	s.why("ds/all", diagnose.Failed, "WrongNode", "only on node1", "a pod for each node")
	s.why("job/flash", diagnose.Failed, "JobFailed", "BackoffLimitExceeded", "exited with code 3")
	s.start("why", "typo").ends(1, "did you mean statefulset/typo?")

	s.kubectl("label", "namespace", s.Namespace, "pod-security.kubernetes.io/enforce=restricted")
	statefulSet("refused", s.pooled())
	s.why("statefulset/refused", diagnose.Failed, "RefusedByAPIServer", "violates PodSecurity")
	s.settles(1, "why", "/typo: MisspeltResource", "/refused: RefusedByAPIServer", "/all: WrongNode", "/flash: JobFailed",
		"4 problems", "1 Configuration and 4 workloads")
}

func apart(s scene) {
	other := s.Namespace + "-far"
	s.Configure(s.Namespace, 1, lab.Echo("stick"))
	s.On(lab.Node2).Configure(other, 1, lab.Echo("coral"))
	s.CreatePod("both", lab.Requests{s.pooled(): 1, "akri.sh/" + other: 1}, func(spec *corev1.PodSpec) { spec.NodeSelector = nil })
	s.why("both", diagnose.Failed, "NoCommonNode", "No node has both", s.pooled()+" is on node1", other+" is on node2")
}
