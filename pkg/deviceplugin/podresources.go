package deviceplugin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"time"

	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/petiole/petiole/pkg/api"
)

const listTimeout = 10 * time.Second

// Holding says that a pod has a device ID.
type Holding struct {
	Pod          api.Key
	Resource, ID string
}

// Listing is what the kubelet knows now. It is empty for a while after the kubelet restarts,
// and never shows what only an init container holds.
type Listing struct {
	// Pods includes those without devices.
	Pods []api.Key
	// Holdings has no duplicates, and includes other plugins' resources.
	Holdings []Holding
	// Records are the same by container, and without the plugins' answers.
	Records []Record
}

// PodResources is a client of the kubelet's pod resources API. It is safe for concurrent use.
// Lists are rare, so each has a connection of its own, and none can be to a kubelet that has since restarted.
type PodResources struct {
	dir    string
	closed context.Context
	close  context.CancelFunc
}

// NewPodResources returns a client for the socket in dir, which need not exist yet.
func NewPodResources(dir string) (*PodResources, error) {
	dir, err := socketDir("pod resources", dir, len(kubeletSocket))
	if err != nil {
		return nil, err
	}
	p := &PodResources{dir: dir}
	p.closed, p.close = context.WithCancel(context.Background())
	return p, nil
}

// Check connects to the socket, and asks nothing.
func (p *PodResources) Check(ctx context.Context) error {
	conn, err := dialKubelet(ctx, p.dir)
	if err != nil {
		return fmt.Errorf("cannot reach the kubelet's pod resources in %s: %w", p.dir, err)
	}
	return conn.Close()
}

// List asks the kubelet, for at most 10 s. An error never means that nothing is held.
//
// A list during any plugin's Allocate can make a kubelet before 1.38 give those IDs to a second pod.
// One from within Prefer is safe, since the kubelet admits one pod at a time.
func (p *PodResources) List(ctx context.Context) (Listing, error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	defer context.AfterFunc(p.closed, cancel)()
	reply, err := p.list(ctx)
	if err != nil {
		return Listing{}, fmt.Errorf("cannot list the kubelet's pod resources in %s: %w", p.dir, err)
	}
	return listingOf(reply), nil
}

// Close ends any List in flight, and makes later ones fail.
func (p *PodResources) Close() { p.close() }

func (p *PodResources) list(ctx context.Context) (*podresources.ListPodResourcesResponse, error) {
	if p.closed.Err() != nil {
		return nil, errors.New("the client is closed")
	}
	conn, err := newKubeletClient(func(ctx context.Context) (net.Conn, error) { return dialKubelet(ctx, p.dir) })
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return podresources.NewPodResourcesListerClient(conn).List(ctx, &podresources.ListPodResourcesRequest{})
}

func listingOf(reply *podresources.ListPodResourcesResponse) Listing {
	var listing Listing
	// An ID repeats for each NUMA node, and for each container that shares it.
	seen := map[Holding]bool{}
	for _, pod := range reply.GetPodResources() {
		key := api.Key{Namespace: pod.GetNamespace(), Name: pod.GetName()}
		listing.Pods = append(listing.Pods, key)
		for _, container := range pod.GetContainers() {
			for _, record := range recordsOf(key, container) {
				listing.Records = append(listing.Records, record)
				for _, id := range record.IDs {
					holding := Holding{Pod: key, Resource: record.Resource, ID: id}
					if !seen[holding] {
						seen[holding] = true
						listing.Holdings = append(listing.Holdings, holding)
					}
				}
			}
		}
	}
	return listing
}

func recordsOf(pod api.Key, container *podresources.ContainerResources) (records []Record) {
	byResource := map[string][]string{}
	for _, devices := range container.GetDevices() {
		name := devices.GetResourceName()
		byResource[name] = append(byResource[name], devices.GetDeviceIds()...)
	}
	for _, name := range slices.Sorted(maps.Keys(byResource)) {
		ids := slices.Compact(slices.Sorted(slices.Values(byResource[name])))
		records = append(records, Record{Pod: pod, Container: container.GetName(), Resource: name, IDs: ids})
	}
	return records
}
