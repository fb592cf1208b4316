package deviceplugin_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/petiole/petiole/internal/testkit/kubelettest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/deviceplugin"
)

func newPodResources(t *testing.T, dir string) *deviceplugin.PodResources {
	t.Helper()
	client, err := deviceplugin.NewPodResources(dir)
	must(t, err)
	t.Cleanup(client.Close)
	return client
}

func TestPodResourcesFollowsTheKubelet(t *testing.T) {
	kubelet, pod := newKubelet(t, kubelettest.Options{}), api.Key{Namespace: "home", Name: "zigbee"}
	client := newPodResources(t, kubelet.PodResourcesDir())
	fails := func(cause string) {
		t.Helper()
		_, err := client.List(t.Context())
		wantError(t, err, kubelet.PodResourcesDir(), cause)
	}
	lists := func(want deviceplugin.Listing) {
		t.Helper()
		if got, err := client.List(t.Context()); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %v, %v; want %v", got, err, want)
		}
	}

	fails("no such file")
	must(t, kubelet.Restart())
	lists(deviceplugin.Listing{})
	newRig(t, kubelet, deviceplugin.Options{}).run().offer(stick, "a")
	_, err := kubelet.Admit(pod, stick, 1)
	must(t, err)
	held := deviceplugin.Listing{Pods: []api.Key{pod}, Holdings: []deviceplugin.Holding{{Pod: pod, Resource: stick, ID: "a"}}}
	held.Records = []deviceplugin.Record{{Pod: pod, Container: "main", Resource: stick, IDs: []string{"a"}}}
	for range 20 {
		must(t, kubelet.Restart())
		lists(held)
	}
	kubelet.Stop()
	fails("refused")
	must(t, kubelet.Restart())
	kubelet.SetPodResources(kubelettest.PodResourcesFailing)
	fails("rate limit")
	kubelet.SetPodResources(kubelettest.PodResourcesEmpty)
	lists(deviceplugin.Listing{})
	kubelet.SetPodResources(kubelettest.PodResourcesTrue)
	lists(held)
	kubelet.Release(pod)
	lists(deviceplugin.Listing{})
	client.Close()
	fails("closed")
}

type fixedLister struct {
	podresources.UnimplementedPodResourcesListerServer
	pods []*podresources.PodResources
}

func (l fixedLister) List(context.Context, *podresources.ListPodResourcesRequest) (*podresources.ListPodResourcesResponse, error) {
	return &podresources.ListPodResourcesResponse{PodResources: l.pods}, nil
}

func TestPodResourcesLargeReplyWithDuplicates(t *testing.T) {
	ids := make([]string, api.MaxSlots)
	for i := range ids {
		ids[i] = fmt.Sprintf("%063d", i)
	}
	devices := &podresources.ContainerDevices{ResourceName: stick, DeviceIds: ids}
	container := &podresources.ContainerResources{Devices: []*podresources.ContainerDevices{devices, devices}}
	server := grpc.NewServer()
	podresources.RegisterPodResourcesListerServer(server, fixedLister{pods: []*podresources.PodResources{
		{Name: "big", Containers: []*podresources.ContainerResources{container, container}}, {Name: "bare"},
	}})
	dir := newKubelet(t, kubelettest.Options{}).PodResourcesDir()
	must(t, os.Mkdir(dir, 0o700))
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", filepath.Join(dir, "kubelet.sock"))
	must(t, err)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	listing, err := newPodResources(t, dir).List(t.Context())
	must(t, err)
	if len(listing.Holdings) != len(ids) || !slices.Equal(listing.Pods, []api.Key{{Name: "big"}, {Name: "bare"}}) {
		t.Errorf("got %d holdings of the pods %v", len(listing.Holdings), listing.Pods)
	}
}

func TestPodResourcesRefusesBadDirectories(t *testing.T) {
	for want, dir := range map[string]string{"no pod resources directory": "", "too long": "/" + strings.Repeat("d", 94)} {
		_, err := deviceplugin.NewPodResources(dir)
		wantError(t, err, want)
	}
}
