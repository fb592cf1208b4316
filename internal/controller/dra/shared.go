package dra

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/contract/pool"
	"github.com/petiole/petiole/internal/contract/tenancy"
	"github.com/petiole/petiole/internal/controller/pass"
	"github.com/petiole/petiole/internal/controller/view"
	"github.com/petiole/petiole/pkg/api"
)

// keepPool publishes each shared device once, for the nodes that see it. Instances already keep sharing scopes apart.
func (p *Publisher) keepPool(ctx context.Context, config *api.Configuration, devices []*api.Instance, class *resourcev1.DeviceClass) {
	defer p.podNodes.Prune(nil)
	wanted, owner := pool.Wanted{Configuration: p.Key}, metav1.OwnerReference{}
	var nodeSets [][]string
	if config != nil {
		inForce, lapsed := tenancy.Standing(config)
		// There is no verdict on the last valid spec while a bad edit stands.
		p.listInForce = inForce || p.listInForce && !lapsed && tenancy.IsRestricted(config)
		open := p.listInForce || !tenancy.IsRestricted(config)
		if class == nil || !open && !lapsed {
			return
		}
		wanted.Configuration = config.Key()
		owner = metav1.OwnerReference{APIVersion: pool.API.String(), Kind: "DeviceClass", Name: class.Name, UID: class.UID, Controller: new(true)}
		// A pod of another namespace would be refused at Prepare, but it would keep its slot from the others.
		if open {
			wanted.Groups, nodeSets = p.group(ctx, config, devices)
		}
	}
	existing := p.Cache.slices.Group(p.Key)
	if writes := wanted.Plan(existing); writes.Count() > 0 {
		p.write(pass.WritePool.On(pool.Name(wanted.Configuration, "")), func() error { return writes.Apply(ctx, pool.Slices(p.Client), owner) })
	}
	for _, nodes := range nodeSets {
		// A label that no slice names would be removed as unused, and put back, for as long as the slice is refused.
		reach := reachOf(nodes)
		if slices.ContainsFunc(existing, func(slice *pool.Slice) bool { return reflect.DeepEqual(slice.Spec.Reach, reach) }) {
			p.label(ctx, nodes)
		}
	}
}

// group puts together the devices that the same nodes can use, and returns those sets of nodes too.
func (p *Publisher) group(ctx context.Context, config *api.Configuration, devices []*api.Instance) (groups []pool.Group, nodeSets [][]string) {
	allocations := p.allocations(ctx, pool.Name(config.Key(), ""))
	byNodes := map[string][]pool.Device{}
	for _, device := range devices {
		// Without a digest its slots have no valid names, and the API server would refuse the other devices with it.
		if !device.Spec.Shared || device.DeletionTimestamp != nil || digestOf(device) == "" {
			continue
		}
		if nodes := slices.DeleteFunc(p.Nodes.SeenBy(device), p.CannotServe); len(nodes) > 0 {
			key := strings.Join(slices.Sorted(slices.Values(nodes)), " ")
			byNodes[key] = append(byNodes[key], p.offer(device, allocations))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(byNodes)) {
		nodes := strings.Fields(key)
		groups, nodeSets = append(groups, pool.Group{Reach: reachOf(nodes), Devices: byNodes[key]}), append(nodeSets, nodes)
	}
	return groups, nodeSets
}

// allocation is a slot that the scheduler has given to a ResourceClaim.
type allocation struct {
	slot int
	// abandoned is set if its pod is on a lost node. Kubernetes keeps the slot taken, so another is offered in its place.
	abandoned bool
}

func digestOf(device *api.Instance) string {
	_, digest, _ := strings.Cut(device.Spec.CDIName, "=")
	return digest
}

// offer leaves out as many slots as are held in ways that the scheduler does not count.
func (p *Publisher) offer(device *api.Instance, allocations map[string][]allocation) pool.Device {
	digest := digestOf(device)
	offered := pool.Device{Instance: device.Name, Digest: digest, Attributes: device.Status.Attributes, Free: device.Spec.Capacity}
	for slot, usage := range device.Spec.DeviceUsage {
		counted := func(holder api.Holder) bool { return holder.Slot == slot && p.schedulerCounts(holder) }
		if usage != "" && !slices.ContainsFunc(device.Status.Holders, counted) {
			offered.Free--
		}
	}
	for _, a := range allocations[digest] {
		offered.Taken = append(offered.Taken, a.slot)
		if !a.abandoned {
			offered.Free--
		}
	}
	return offered
}

// schedulerCounts is true of a holder whose ResourceClaim is allocated. One on a ready node may outlast that, but
// only for a moment, which is not worth two writes of the slice.
func (p *Publisher) schedulerCounts(holder api.Holder) bool {
	if holder.ResourceClaim.UID == "" {
		return false
	}
	node := p.Nodes.Named(holder.Node)
	return node != nil && node.Ready || p.Cache.claims.Get(holder.ResourceClaim.Key()) != nil
}

// allocations returns a pool's, by the device's digest.
func (p *Publisher) allocations(ctx context.Context, poolName string) map[string][]allocation {
	anyLost := slices.ContainsFunc(p.Nodes.All(), func(node *view.Node) bool { return !node.Ready && p.Nodes.IsLost(node.Name) })
	all := map[string][]allocation{}
	for _, claim := range p.Cache.claims.All() {
		for _, result := range claim.Results() {
			if digest, slot, valid := pool.ParseSlot(result.Slot); valid && result.Pool == poolName {
				all[digest] = append(all[digest], allocation{slot: slot, abandoned: anyLost && p.isAbandoned(ctx, claim)})
			}
		}
	}
	return all
}

func (p *Publisher) isAbandoned(ctx context.Context, claim *pool.ResourceClaim) bool {
	for _, consumer := range claim.Status.ReservedFor {
		node := p.podNodes.Of(consumer.UID)
		if *node == "" {
			key := api.Key{Namespace: claim.Namespace, Name: consumer.Name}
			refusal := p.Writer.Write(pass.ReadPod.On(key.String()), func() error {
				pod, err := view.Pods(p.Client).Get(ctx, key)
				if err == nil && pod.UID == consumer.UID {
					*node = pod.Spec.NodeName
				}
				return err
			})
			p.refusal = cmp.Or(p.refusal, refusal)
		}
		if *node == "" || !p.Nodes.IsLost(*node) {
			return false
		}
	}
	return len(claim.Status.ReservedFor) > 0
}
