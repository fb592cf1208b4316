// Package broker runs a Configuration's broker pods, Jobs and Services.
package broker

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/internal/controller/pass"
	"github.com/petiole/petiole/internal/controller/view"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// Nodes tells where brokers can run.
type Nodes interface {
	// Named returns nil for a Node that does not exist.
	Named(name string) *view.Node
	// IsLost reports whether spec.nodeLoss has given up on a node.
	IsLost(name string) bool
	// SeenBy returns the nodes that see a device and count as alive.
	SeenBy(device *api.Instance) []string
}

// Runner looks after the brokers of one Configuration.
type Runner struct {
	key      api.Key
	cache    *Cache
	progress *Progress
	pods     podRunner
	jobs     jobRunner
	services serviceRunner
	// blueprint is the last one that could be decoded.
	blueprint *blueprint
}

// NewRunner returns the Runner for the group key of cache.
func NewRunner(key api.Key, client *kube.Client, cache *Cache, nodes Nodes, writer *pass.Writer) *Runner {
	progress := &Progress{writer: writer}
	return &Runner{
		key: key, cache: cache, progress: progress,
		pods:     podRunner{api: view.Pods(client), nodes: nodes, progress: progress},
		jobs:     jobRunner{api: jobAPI(client), instances: client.Instances(), failures: cache.jobFailures, nodes: nodes, progress: progress},
		services: serviceRunner{api: serviceAPI(client), cached: cache.services, progress: progress},
	}
}

// Run is the brokers' step of a pass. It follows valid, the last version of config that passed validation,
// and changes nothing if that is nil.
func (r *Runner) Run(ctx context.Context, config, valid *api.Configuration, devices []*api.Instance) *Progress {
	r.progress.reset(valid != nil)
	if valid == nil {
		return r.progress
	}
	if decoded, err := newBlueprint(valid); err != nil {
		r.progress.fail(fault{reasonSpecInvalid, err.Error()})
	} else {
		r.blueprint = decoded
	}
	if r.blueprint == nil {
		return r.progress
	}
	allPods := r.cache.pods.Group(r.key)
	pods, jobs := byOwner(allPods), byOwner(r.cache.jobs.Group(r.key))
	r.pods.begin(config, allPods)
	var served []*api.Instance
	for _, device := range devices {
		if device.DeletionTimestamp != nil {
			continue
		}
		hasPods := r.pods.run(ctx, r.blueprint, device, pods[device.UID])
		hasJob := r.jobs.run(ctx, r.blueprint, device, jobs[device.UID], pods)
		if hasPods || hasJob {
			served = append(served, device)
		}
	}
	r.services.run(ctx, r.blueprint, devices, served)
	return r.progress
}

// byOwner leaves out objects without an owner.
func byOwner[T metav1.Object](objects []T) map[types.UID][]T {
	owned := map[types.UID][]T{}
	for _, object := range objects {
		if owner := metav1.GetControllerOfNoCopy(object); owner != nil {
			owned[owner.UID] = append(owned[owner.UID], object)
		}
	}
	return owned
}

// Owns reports whether an object belongs to an Instance or a Configuration, as brokers and their Services do.
func Owns(object metav1.Object) bool {
	owner := metav1.GetControllerOfNoCopy(object)
	return owner != nil && owner.APIVersion == api.APIVersion
}
