//go:build e2e

package neighbours

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	plugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/deviceplugin"
	"github.com/petiole/petiole/test/lab"
)

// otherPlugin shares no code with the agent. A container finds its ID in the variable ID.
type otherPlugin struct {
	plugin.UnimplementedDevicePluginServer

	ids []string
	// nodes has the host's device node for some IDs.
	nodes map[string]string
	delay time.Duration
}

func (p *otherPlugin) GetDevicePluginOptions(context.Context, *plugin.Empty) (*plugin.DevicePluginOptions, error) {
	return &plugin.DevicePluginOptions{}, nil
}

func (p *otherPlugin) ListAndWatch(_ *plugin.Empty, stream plugin.DevicePlugin_ListAndWatchServer) error {
	var list plugin.ListAndWatchResponse
	for _, id := range p.ids {
		list.Devices = append(list.Devices, &plugin.Device{ID: id, Health: plugin.Healthy})
	}
	err := stream.Send(&list)
	<-stream.Context().Done()
	return err
}

func (p *otherPlugin) Allocate(_ context.Context, request *plugin.AllocateRequest) (*plugin.AllocateResponse, error) {
	time.Sleep(p.delay)
	id := request.GetContainerRequests()[0].GetDevicesIds()[0]
	answer := &plugin.ContainerAllocateResponse{Envs: map[string]string{"ID": id}}
	if node := p.nodes[id]; node != "" {
		answer.Devices = []*plugin.DeviceSpec{{HostPath: node, ContainerPath: node, Permissions: "rw"}}
	}
	return &plugin.AllocateResponse{ContainerResponses: []*plugin.ContainerAllocateResponse{answer}}, nil
}

func (p *otherPlugin) serve(s *lab.Scenario, resource string) (stop func()) {
	directory, err := os.Open(s.Path(s.Node, lab.PluginDir))
	s.Must(err)
	s.Cleanup(directory.Close)
	// The directory's own path may be too long for a socket's address.
	dir, socket := fmt.Sprintf("/proc/self/fd/%d", directory.Fd()), s.Namespace+".sock"
	listener, err := new(net.ListenConfig).Listen(s.Context(), "unix", filepath.Join(dir, socket))
	s.Must(err)
	server := grpc.NewServer()
	plugin.RegisterDevicePluginServer(server, p)
	go func() { _ = server.Serve(listener) }() // It ends only by Stop.
	s.Cleanup(func() error { server.Stop(); return nil })

	kubelet, err := grpc.NewClient("unix://"+filepath.Join(dir, "kubelet.sock"), grpc.WithTransportCredentials(insecure.NewCredentials()))
	s.Must(err)
	defer kubelet.Close()
	_, err = plugin.NewRegistrationClient(kubelet).Register(s.Context(), &plugin.RegisterRequest{Version: plugin.Version, Endpoint: socket, ResourceName: resource})
	s.Must(err)
	s.WaitAllocatable(resource, int64(len(p.ids)))
	return server.Stop
}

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
	(&otherPlugin{ids: []string{"a", "b", "c", "d", "e", "f", "g", "h", "i"}, delay: time.Second}).serve(s, resource)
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
	stop := (&otherPlugin{ids: []string{id}, nodes: map[string]string{id: used.Path()}}).serve(s, resource)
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
