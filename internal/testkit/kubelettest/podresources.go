package kubelettest

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/petiole/petiole/pkg/api"
)

// PodResourcesMode is how the pod resources API answers.
type PodResourcesMode int

const (
	// PodResourcesTrue shows the admitted pods.
	PodResourcesTrue PodResourcesMode = iota
	// PodResourcesEmpty succeeds with no pods, like a kubelet that has not heard from the API server.
	PodResourcesEmpty
	// PodResourcesFailing refuses, like a kubelet past its rate limit.
	PodResourcesFailing
)

// SetPodResources holds until it is called again.
func (k *Kubelet) SetPodResources(mode PodResourcesMode) { k.update(func() { k.podResources = mode }) }

// PodResourcesCalls counts the List calls so far.
func (k *Kubelet) PodResourcesCalls() int {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.listCalls
}

type podLister struct {
	podresources.UnimplementedPodResourcesListerServer
	kubelet *Kubelet
}

func (l podLister) List(context.Context, *podresources.ListPodResourcesRequest) (*podresources.ListPodResourcesResponse, error) {
	k := l.kubelet
	k.mu.Lock()
	defer k.mu.Unlock()
	k.listCalls++
	reply := &podresources.ListPodResourcesResponse{}
	if k.podResources == PodResourcesFailing {
		return nil, status.Error(codes.ResourceExhausted, "rejected by rate limit")
	}
	if k.podResources == PodResourcesEmpty {
		return reply, nil
	}
	containers := map[api.Key]*podresources.ContainerResources{}
	for pod := range k.pods {
		containers[pod] = &podresources.ContainerResources{Name: "main"}
		reply.PodResources = append(reply.PodResources, &podresources.PodResources{
			Namespace: pod.Namespace, Name: pod.Name, Containers: []*podresources.ContainerResources{containers[pod]},
		})
	}
	for held, pod := range k.holders {
		containers[pod].Devices = append(containers[pod].Devices,
			&podresources.ContainerDevices{ResourceName: held.resource, DeviceIds: []string{held.id}})
	}
	return reply, nil
}
