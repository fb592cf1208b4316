//go:build e2e

package migration

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// build compiles the plugin, and the stand-in into the directory of its image.
func (all *story) build(ctx context.Context) error {
	for program, directory := range map[string]string{all.plugin: "./cmd/kubectl-petiole", filepath.Join(all.directory, "image", "standin"): "./test/migration/standin"} {
		command := exec.CommandContext(ctx, "go", "build", "-tags", "e2e", "-trimpath", "-buildvcs=false", "-ldflags", "-s -w", "-o", program, directory)
		command.Dir, command.Env = cluster.Root, append(os.Environ(), "CGO_ENABLED=0")
		if output, err := command.CombinedOutput(); err != nil {
			return fmt.Errorf("%w\n%s", err, output)
		}
	}
	return nil
}

// annotationAloneDoesNotDetach is why the guide has an upgrade before the uninstall.
func annotationAloneDoesNotDetach(s step) {
	s.Run("helm", "install", "akri", akriChart, "--set",
		"udev.configuration.enabled=true,webhookConfiguration.enabled=false,controller.enabled=false,agent.nodeSelectors.none=none")
	s.kubectl("annotate", "akric/akri-udev", "helm.sh/resource-policy=keep")
	s.Run("helm", "uninstall", "akri", "--no-hooks")
	if _, err := s.Configurations().Get("akri-udev"); !apierrors.IsNotFound(err) {
		s.t.Errorf("this Helm heeds the live annotation on an uninstall, so the guide can be shorter: %v", err)
	}
}

func runAkri(s step) {
	s.Run("image", "lab.local/standin:1", filepath.Join(s.directory, "image"), `["/standin"]`)
	s.Run("helm", "install", "akri", akriChart, "--set", "udev.configuration.enabled=true")
	s.kubectl("apply", "-f", "test/migration/testdata/configurations.yaml")
	s.Instances().WaitCount(7)
	zero := s.Configurations().Wait("zero", "to have both finalizers", func(c *api.Configuration) bool { return len(c.Finalizers) == 2 })
	s.service(api.KindConfiguration, zero, "akri.sh/configuration")
	var brokers []string
	for _, node := range s.Nodes {
		s.waitAkriWrites(node)
		brokers = append(brokers, s.broker(node))
	}
	s.bind(holder{"virtual", lab.Node1, "akri-udev"}, holder{"cam1", lab.Node1, "cams"})
	for _, name := range brokers {
		s.pods[name] = s.WaitRunning(name)
	}
	s.bind(holder{"slot", lab.Node1, null1}, holder{"cam2", lab.Node2, cam}, holder{"ended", lab.Node1, null1})
	s.end("ended") // Its claim stays.
	s.waitClaims(null1, "C:akri-udev-0:node1", lab.Node1, lab.Node1)
	s.waitClaims(cam, "C:cams-0:node1", lab.Node2)
	s.waitClaims(local("zero", "zero", lab.Node1), lab.Node1)
	s.waitClaims(local("zero", "zero", lab.Node2), lab.Node2)
	s.loseNode()

	s.kubectl("label", "namespace", s.Namespace, "lab.local/webhook=down")
	s.Eventually("the webhook to refuse changes", func() error {
		if _, err := s.Kubectl("annotate", "--dry-run=server", "akric/cams", "a=b"); err == nil {
			return errors.New("it let one pass")
		}
		return nil
	})
	s.objects = s.identities()
}

// loseNode leaves what Akri's controller does of a deleted node: finalizers, a blank slot and an emptied Instance.
func (s step) loseNode() {
	shared, err := s.Instances().Get(cam)
	s.Must(err)
	free := slices.IndexFunc([]int{0, 1, 2}, func(i int) bool { return shared.Spec.DeviceUsage[api.SlotID(cam, i)] == "" })
	s.Instances().Patch(cam, fmt.Sprintf(`{"spec":{"deviceUsage":{%q:""}}}`, api.SlotID(cam, free)))
	emptied, finalizer := local("zero", "zero", goneNode), `,"finalizers":["`+goneNode+`"]`
	s.Must(s.apply(api.KindInstance, emptied, goneNode, "", `,"spec":{"configurationName":"zero","cdiName":"x","capacity":1,"nodes":["`+goneNode+`"]}`))
	s.Instances().Patch(emptied, `{"spec":{"nodes":[]}}`)
	s.Must(s.apply(api.KindInstance, emptied, goneNode+"-fin", finalizer, ""))
	s.Must(s.apply(api.KindInstance, cam, goneNode+"-fin", finalizer, ""))
	s.Must(s.apply(api.KindConfiguration, "cams", goneNode+"-fin", finalizer, ""))
}

func (s step) owned(name, kind string, owner metav1.Object, labels map[string]string) metav1.ObjectMeta {
	labels["app"], labels["controller"] = name, api.Group
	return metav1.ObjectMeta{Name: name, Labels: labels, OwnerReferences: []metav1.OwnerReference{{
		APIVersion: api.APIVersion, Kind: kind, Name: owner.GetName(), UID: owner.GetUID(), Controller: new(true), BlockOwnerDeletion: new(true),
	}}}
}

// broker makes the pod and the Service that Akri's controller would.
func (s step) broker(node string) string {
	device, err := s.Instances().Get(local("zero", "zero", node))
	s.Must(err)
	pod := &corev1.Pod{
		ObjectMeta: s.owned(device.Name+"-pod", api.KindInstance, device, map[string]string{
			"akri.sh/configuration": "zero", "akri.sh/instance": device.Name, "akri.sh/target-node": node,
		}),
		Spec: corev1.PodSpec{
			NodeName:   node,
			Containers: []corev1.Container{lab.Container("main", "trap 'exit 0' TERM; sleep inf & wait", lab.Requests{"akri.sh/" + device.Name: 1})},
			Affinity: &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
				NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{{Key: "metadata.name", Operator: "In", Values: []string{node}}}}},
			}}},
		},
	}
	_, err = s.Kube.CoreV1().Pods(s.Namespace).Create(s.Context(), pod, metav1.CreateOptions{})
	s.Must(err)
	s.service(api.KindInstance, device, "akri.sh/instance")
	return pod.Name
}

func (s step) service(kind string, owner metav1.Object, label string) {
	_, err := s.Kube.CoreV1().Services(s.Namespace).Create(s.Context(), &corev1.Service{
		ObjectMeta: s.owned(owner.GetName()+"-svc", kind, owner, map[string]string{label: owner.GetName()}),
		Spec:       corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}, Selector: map[string]string{"controller": api.Group, label: owner.GetName()}},
	}, metav1.CreateOptions{})
	s.Must(err)
}
