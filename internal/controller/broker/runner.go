// Package broker runs a Configuration's broker pods, Jobs and Services.
package broker

import (
	"context"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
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
	key         api.Key
	cache       *Cache
	nodes       Nodes
	podAPI      kube.Resource[corev1.Pod]
	jobAPI      kube.Resource[batchv1.Job]
	serviceAPI  kube.Resource[corev1.Service]
	instanceAPI kube.Resource[api.Instance]

	// blueprint is the last one that could be decoded.
	blueprint *blueprint
	// backoffs are by the pod's name. lastFailures are by the device's, since a successor may be on another node.
	backoffs     pass.Notes[string, backoff]
	lastFailures pass.Notes[string, lastFailure]

	// These belong to the present pass. load counts the Configuration's pods by their node label.
	config   *api.Configuration
	load     map[string]int
	progress *Progress
}

// NewRunner returns the Runner for the group key of cache.
func NewRunner(key api.Key, client *kube.Client, cache *Cache, nodes Nodes, writer *pass.Writer) *Runner {
	return &Runner{
		key: key, cache: cache, nodes: nodes, progress: &Progress{writer: writer},
		podAPI: view.Pods(client), jobAPI: jobAPI(client), serviceAPI: serviceAPI(client), instanceAPI: client.Instances(),
	}
}

// Run is the brokers' step of a pass. It follows valid, the last version of config that passed validation,
// and changes nothing if that is nil.
func (r *Runner) Run(ctx context.Context, config, valid *api.Configuration, devices []*api.Instance) *Progress {
	*r.progress = Progress{writer: r.progress.writer, hasValidSpec: valid != nil}
	if valid == nil {
		return r.progress
	}
	decoded, err := newBlueprint(valid)
	if err != nil {
		r.progress.fail(fault{reasonSpecInvalid, err.Error()})
	} else {
		r.blueprint = decoded
	}
	if r.blueprint == nil {
		return r.progress
	}
	allPods := r.cache.pods.Group(r.key)
	pods, jobs := byOwner(allPods), byOwner(r.cache.jobs.Group(r.key))
	r.backoffs.Prune(func(b *backoff) bool { return time.Since(b.at) < 2*maxBackoff })
	r.lastFailures.Prune(nil)
	r.config, r.load = config, map[string]int{}
	for _, pod := range allPods {
		r.load[pod.Labels[targetNodeLabel]]++
	}
	var served []*api.Instance
	for _, device := range devices {
		if device.DeletionTimestamp != nil {
			continue
		}
		hasPods := r.runPods(ctx, device, pods[device.UID])
		hasJob := r.runJob(ctx, device, jobs[device.UID], pods)
		if hasPods || hasJob {
			served = append(served, device)
		}
	}
	r.runServices(ctx, devices, served)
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
