//go:build e2e

package neighbours

import (
	"fmt"
	"regexp"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/deviceplugin"
	"github.com/petiole/petiole/test/lab"
)

// podResourceLists is the kubelet's own count.
func podResourceLists(s *lab.Scenario) string {
	metrics := s.Run("kubectl", "get", "--raw", "/api/v1/nodes/"+s.Node+"/proxy/metrics")
	return regexp.MustCompile(`(?m)^kubelet_pod_resources_endpoint_requests_list.*`).FindString(metrics)
}

// A list of pod resources that falls within another plugin's Allocate, after a pod has ended, has the
// kubelet give that plugin's ID to the next pod too.
func slowPlugin(t *testing.T) {
	const resource, waiting, running = "example.com/slow", 3, 3
	s := cluster.Disruptive(t)
	s.Configure(s.Namespace, 1, lab.Echo("held"))
	s.RunPod("holder", lab.Requests{pooled(s): 1})
	s.Serve(lab.OtherPlugin{Resource: resource, IDs: []string{"a", "b", "c", "d", "e", "f", "g", "h", "i"}, Delay: time.Second})
	s.WaitAllocatable(resource, 9)
	kubelet, err := deviceplugin.NewPodResources(s.Path(s.Node, lab.PodResourcesDir))
	s.Must(err)
	defer kubelet.Close()
	_, err = kubelet.List(s.Context()) // The kubelet's count starts with the first.
	s.Must(err)
	listsBefore := podResourceLists(s)

	total, doubles := max(10, lab.Rounds(500)), 0
	name := func(number int) string { return fmt.Sprint("pod", number) }
	ids := make([]string, total)
	for number := range waiting {
		s.CreatePod(name(number), lab.Requests{resource: 1})
	}
	for number := range total {
		s.WaitRunning(name(number))
		ids[number] = s.Env(name(number))["ID"]
		for other := max(0, number-running); other < number; other++ {
			if ids[other] == ids[number] {
				doubles++
				t.Errorf("%s and %s both have the device %q", name(other), name(number), ids[number])
			}
		}
		if number+waiting < total {
			s.CreatePod(name(number+waiting), lab.Requests{resource: 1})
		}
		if number >= running {
			s.Must(s.Kube.CoreV1().Pods(s.Namespace).Delete(s.Context(), name(number-running), metav1.DeleteOptions{}))
		}
	}
	t.Logf("%d double grants in %d pods", doubles, total)
	if lists := podResourceLists(s); lists != listsBefore || lists == "" {
		t.Errorf("the kubelet counted %q before, and %q after", listsBefore, lists)
	}
}

// The other plugin answers as generic-device-plugin does: with opaque IDs, and the node's own path.
func formerPlugin(t *testing.T) {
	s := cluster.Parallel(t)
	resource := "squat.ai/" + s.Namespace
	used, free := s.NewLoop().Plug(), s.NewLoop().Plug()
	const id = "da39a3ee5e6b4b0d3255bfef95601890afd80709"
	stop := s.Serve(lab.OtherPlugin{Resource: resource, IDs: []string{id}, Files: map[string]string{id: used.Path()}})
	s.WaitAllocatable(resource, 1)
	old := s.RunPod("old", lab.Requests{resource: 1})
	stop()

	s.Configure(s.Namespace, 1, lab.Udev(used.Rule(), free.Rule()), func(spec *api.ConfigurationSpec) { spec.ResourceName = resource })
	s.WaitAllocatable(resource, 2)
	s.RunPod("new", lab.Requests{resource: 1})
	s.Expect("new", "echo $UDEV_DEVNODE", free.Path())
	s.CreatePod("third", lab.Requests{resource: 1})
	s.WaitUnschedulable("third", resource)
	s.Undisturbed(old)
	s.DeletePod("old")
	s.WaitRunning("third")
	s.Expect("third", "echo $UDEV_DEVNODE", used.Path())
}
