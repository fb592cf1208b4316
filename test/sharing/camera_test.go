//go:build e2e

package sharing

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

const askTheTime = `wget -qO- --header 'Content-Type: application/soap+xml' --post-data '` +
	`<Envelope xmlns="http://www.w3.org/2003/05/soap-envelope"><Body>` +
	`<GetSystemDateAndTime xmlns="http://www.onvif.org/ver10/device/wsdl"/></Body></Envelope>' "$ONVIF_DEVICE_SERVICE_URL"`

func TestThreeNodesShareACamera(t *testing.T) {
	s := cluster.Serial(t)
	const password = "correct-horse"
	s.StartOn("camera", 100, "camera", s.Build("test/mockcamera")+" -login viewer:"+password)
	_, err := s.Kube.CoreV1().Secrets(s.Namespace).Create(s.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "logins"}, StringData: map[string]string{"camera": password},
	}, metav1.CreateOptions{})
	s.Must(err)
	s.Configure(s.Namespace, 2, api.DiscoveryHandler{Name: "onvif", DiscoveryProperties: []api.DiscoveryProperty{
		{Name: "username_default", Value: new("viewer")},
		{Name: "password_default", ValueFrom: &api.PropertySource{SecretKeyRef: &api.KeyRef{Name: "logins", Key: "camera"}}},
	}}, func(spec *api.ConfigurationSpec) { spec.NodeSelector = nil })

	// The Event's own advice must work.
	_, advice, _ := strings.Cut(s.WaitEvent("Warning", s.Namespace, "no right to get Secret").Message, "grant it with: ")
	s.Run(strings.Fields(advice)...)
	pooled := "akri.sh/" + s.Namespace
	nodes := []string{lab.Node1, lab.Node2, lab.Node3}
	for _, node := range nodes {
		s.On(node).WaitAllocatable(pooled, 2)
	}
	instance := s.Instances().WaitCount(1)[0]
	if !slices.Equal(instance.Spec.Nodes, nodes) || instance.Spec.BrokerProperties["ONVIF_DEVICE_MAC_ADDRESS"] == "" {
		t.Errorf("want all nodes, and the address that only a login shows: %+v", instance.Spec)
	}

	watch := func(pod string) {
		t.Helper()
		if reply, err := s.Exec(pod, askTheTime); !strings.Contains(reply, "UTCDateTime") {
			t.Errorf("pod %s cannot reach the camera: %q, %v", pod, reply, err)
		}
	}
	for _, node := range nodes[:2] {
		s.On(node).RunPod(node, lab.Requests{pooled: 1})
		watch(node)
	}
	third := s.On(lab.Node3)
	third.WaitAllocatable(pooled, 0)
	third.CreatePod(lab.Node3, lab.Requests{instance.Status.ResourceName: 1})
	third.WaitUnschedulable(lab.Node3, instance.Status.ResourceName)
	s.DeletePod(lab.Node1)
	third.WaitRunning(lab.Node3)
	watch(lab.Node3)
	s.Instances().Wait(instance.Name, "to name the pods", func(i *api.Instance) bool {
		var pods []string
		for _, holder := range i.Status.Holders {
			pods = append(pods, holder.Node+" "+holder.Pod)
		}
		slices.Sort(pods)
		return slices.Equal(pods, []string{"node2 " + s.Namespace + "/node2", "node3 " + s.Namespace + "/node3"})
	})

	s.Instances().Delete(instance.Name)
	s.Instances().Wait(instance.Name, "to come back with its holders", func(i *api.Instance) bool {
		return i.UID != instance.UID && len(i.Spec.DeviceUsage) == 2 && len(i.Spec.Nodes) == 3
	})

	objects, err := s.Kubectl("get", "instances,events,agentstatuses", "-o", "yaml")
	s.Must(err)
	for _, node := range nodes {
		saved, err := os.ReadFile(s.Path(node, lab.StateFile))
		s.Must(err)
		if strings.Contains(fmt.Sprint(objects, string(saved), s.On(node).AgentLog()), password) {
			t.Errorf("the password was written on %s", node)
		}
	}

	s.Run("stop", "camera", "camera") // It says Bye.
	s.Instances().Wait(instance.Name, "to be absent and held", func(i *api.Instance) bool {
		return i.Status.Presence == api.Absent && len(i.Spec.Nodes) == 0 && len(i.Spec.DeviceUsage) == 2
	})
	s.DeletePod(lab.Node2)
	s.DeletePod(lab.Node3)
	s.Instances().WaitCount(0)
}
