// Package akri has all that the controller does to take over from Akri, and to run beside Akri's agents meanwhile.
package akri

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/internal/contract"
	"github.com/petiole/petiole/internal/controller/pass"
	"github.com/petiole/petiole/internal/controller/view"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// CleanupTime is how long a live Akri agent gets to stop a deleted object's plugins. It needs its finalizer for that.
const CleanupTime = 5 * time.Second

// Sees reports whether Akri's agent on some node sees the device. That agent never updates the Instance's status.
func Sees(device *api.Instance) bool {
	return slices.ContainsFunc(device.Spec.Nodes, func(node string) bool { return !contract.SeenBy(device.Labels, node) })
}

// ResourceName returns a device's own resource, which Akri's agent does not write down.
func ResourceName(device *api.Instance) string {
	return cmp.Or(device.Status.ResourceName, api.Group+"/"+device.Name)
}

// BrokerVersion tells whether a broker is up to date. A device's properties change when it passes
// between Akri's agent and ours, and that must restart nothing.
type BrokerVersion struct {
	// Hash is the one that a broker should have now, and other the one from before such a change of agents.
	Hash, other string
}

// NewBrokerVersion takes the hashes of a broker with and without the device's properties.
func NewBrokerVersion(device *api.Instance, with, without string) BrokerVersion {
	if Sees(device) {
		return BrokerVersion{Hash: without, other: with}
	}
	return BrokerVersion{Hash: with, other: without}
}

// Matches reports whether a hash stands for this version.
func (v BrokerVersion) Matches(hash string) bool { return hash == v.Hash || hash == v.other }

// Keeps reports whether a broker with this hash may run on. Akri's brokers have none, and may.
func (v BrokerVersion) Keeps(hash string) bool { return hash == "" || v.Matches(hash) }

// UnadoptedServices returns the devices' Services that Akri made. Nothing on those names a Configuration,
// so they are in the group that has only a namespace. nameOf turns a device's name into that of its Service.
func UnadoptedServices(services *view.Store[corev1.Service], namespace string, devices []*api.Instance,
	nameOf func(string) string,
) []*corev1.Service {
	names := map[types.UID]string{}
	for _, device := range devices {
		names[device.UID] = nameOf(device.Name)
	}
	return slices.DeleteFunc(services.Group(api.Key{Namespace: namespace}), func(service *corev1.Service) bool {
		owner := metav1.GetControllerOfNoCopy(service)
		return owner == nil || names[owner.UID] != service.Name
	})
}

// Finalizers removes Akri's finalizers, which would block deletion for ever. Each has the name of a node.
type Finalizers struct {
	Client *kube.Client
	Writer *pass.Writer
	// MayRunAkri reports whether a node exists and has no agent of ours.
	MayRunAkri func(node string) bool
}

// Remove takes the finalizers that Akri no longer needs off one Configuration's objects.
func (f Finalizers) Remove(ctx context.Context, configs []*api.Configuration, devices []*api.Instance) {
	for _, config := range configs {
		f.removeFrom(ctx, "configurations", config)
	}
	for _, device := range devices {
		f.removeFrom(ctx, "instances", device)
	}
}

func (f Finalizers) isNeeded(node string, object metav1.Object) bool {
	deleted := object.GetDeletionTimestamp()
	return f.MayRunAkri(node) && (deleted == nil || f.Writer.Waiting(CleanupTime-time.Since(deleted.Time)))
}

// managed has an object's field managers. The client drops them from a type that embeds its metadata.
type managed struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
}

// removeFrom knows that the finalizer X is Akri's if the object has the field manager X-fin.
func (f Finalizers) removeFrom(ctx context.Context, plural string, object metav1.Object) {
	due := slices.DeleteFunc(slices.Clone(object.GetFinalizers()), func(name string) bool {
		return strings.Contains(name, "/") || name == metav1.FinalizerDeleteDependents || name == metav1.FinalizerOrphanDependents ||
			f.isNeeded(name, object)
	})
	action := pass.Action{Operation: pass.RemoveFinalizers, Object: object.GetName(), Detail: fmt.Sprint(due)}
	if len(due) == 0 || f.Writer.Done(action) { // What is left then is somebody else's.
		return
	}
	resource := kube.NewResource[managed](f.Client, schema.GroupVersionResource{Group: api.Group, Version: api.Version, Resource: plural})
	f.Writer.CleanUp(action, func() error {
		live, err := resource.Get(ctx, view.KeyOf(object))
		if err != nil {
			return err
		}
		kept := slices.Clone(live.Metadata.Finalizers)
		for _, entry := range live.Metadata.ManagedFields {
			kept = slices.DeleteFunc(kept, func(name string) bool { return entry.Manager == name+"-fin" && slices.Contains(due, name) })
		}
		if len(kept) == len(live.Metadata.Finalizers) {
			return nil
		}
		patch := kube.Object{"metadata": kube.Object{"resourceVersion": live.Metadata.ResourceVersion, "finalizers": kept}}.JSON()
		return resource.MergePatch(ctx, view.KeyOf(object), patch, "")
	})
}
