//go:build e2e

package cli

import (
	"path/filepath"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/test/lab"
)

func healthyInstall(s scene) {
	// The plugin was built apart from the image, so their versions may differ.
	s.settles(0, "doctor -o wide", "OK crds", "OK agents An agent works on each of", "OK kubelet-paths", "OK controller", "OK rbac", "OK policies", "OK akri", "OK configurations")
	way := "Warning cdi On node1, node2: containers get their devices without CDI"
	if s.HasCDI() {
		way = "OK cdi On node1"
	}
	s.settles(0, "doctor", way)
}

// brokenInstall puts a second install on a node without an agent: in another namespace, with no roles and
// no policies, and for another distribution's kubelet.
func brokenInstall(s scene) {
	good, err := s.Kube.AppsV1().DaemonSets(lab.AgentNamespace).Get(s.Context(), lab.AgentName, metav1.GetOptions{})
	s.Must(err)
	bad := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Name: "devices", Labels: good.Labels}, Spec: good.Spec}
	pod := &bad.Spec.Template.Spec
	pod.Affinity, pod.NodeSelector = nil, map[string]string{corev1.LabelHostname: s.Node}
	pod.ServiceAccountName, pod.DeprecatedServiceAccount = "", ""
	for _, volume := range pod.Volumes {
		if volume.Name == "pod-resources" {
			volume.HostPath.Path = "/var/lib/k0s/kubelet/pod-resources"
		}
	}
	_, err = s.Kube.AppsV1().DaemonSets(s.Namespace).Create(s.Context(), bad, metav1.CreateOptions{})
	s.Must(err)
	// Akri itself is not run: this pod has only its label.
	s.CreatePod("akri", nil)
	s.kubectl("label", "pod", "akri", "app.kubernetes.io/name=akri-agent")
	s.settles(1, "doctor",
		"Failed kubelet-paths On node2", "stuck on a hostPath mount", "/var/lib/k0s/kubelet/pod-resources",
		"Failed rbac Service account "+s.Namespace+"/default may not",
		"Warning policies No admission policy holds service account "+s.Namespace+"/default",
		"Failed akri Akri's agent and Petiole's are both on node2")
	s.kubectl("delete", "daemonset", "devices")
}

func oldCRD(s scene) {
	const schema = "/spec/versions/0/schema/openAPIV3Schema"
	s.Cleanup(func() error {
		_, err := s.Kubectl("apply", "-f", filepath.Join(s.Root, "deploy", "crds"))
		return err
	})
	s.kubectl("patch", "crd", "instances.akri.sh", "--type=json", "-p", `[{"op":"remove","path":"`+schema+`/properties/status"},{"op":"remove","path":"`+schema+`/x-kubernetes-validations"}]`)
	s.start("doctor").ends(1, "Failed crds Akri's old CRDs", "instances.akri.sh")
}
