// Package pool publishes a Configuration's devices for Dynamic Resource Allocation. Each agent has a pool of
// its local devices, and the controller has one of the shared devices. A pool is a set of ResourceSlices.
package pool

import (
	"maps"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/petiole/petiole/pkg/kube"
)

// API is the version of DRA that Kubernetes has from 1.34 on.
var API = schema.GroupVersion{Group: "resource.k8s.io", Version: "v1"}

// TooOld says why a cluster without API cannot be served.
const TooOld = "the cluster has no resource.k8s.io/v1, which came with Kubernetes 1.34; upgrade it, or remove spec.allocation"

// Slice is as much of a ResourceSlice as Petiole writes. The type in k8s.io/api would cost the agent memory.
type Slice struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              SliceSpec `json:"spec"`
}

// Slices gives access to ResourceSlices.
func Slices(client *kube.Client) kube.Resource[Slice] {
	return kube.NewResource[Slice](client, API.WithResource("resourceslices"))
}

// SliceSpec is a part of a pool.
type SliceSpec struct {
	Driver string     `json:"driver"`
	Pool   Membership `json:"pool"`
	Reach
	Devices []Slot `json:"devices,omitempty"`
}

// equal keeps reflection away from the slots, of which a Plan compares thousands.
func (s SliceSpec) equal(other SliceSpec) bool {
	return s.Driver == other.Driver && s.Pool == other.Pool && s.Reach.equal(other.Reach) &&
		slices.EqualFunc(s.Devices, other.Devices, func(a, b Slot) bool {
			return a.Name == b.Name && maps.EqualFunc(a.Attributes, b.Attributes, Attribute.equal)
		})
}

// Membership lets the scheduler know when it has all of a pool's slices.
type Membership struct {
	Name       string `json:"name"`
	Generation int64  `json:"generation"`
	Slices     int    `json:"resourceSliceCount"`
}

// Reach is the nodes on which a slice's devices can be used. Exactly one field is set.
type Reach struct {
	NodeName     string        `json:"nodeName,omitempty"`
	NodeSelector *NodeSelector `json:"nodeSelector,omitempty"`
}

func (r Reach) equal(other Reach) bool {
	return r.NodeName == other.NodeName && reflect.DeepEqual(r.NodeSelector, other.NodeSelector)
}

// NodeSelector has exactly one term in a slice.
type NodeSelector struct {
	Terms []Term `json:"nodeSelectorTerms"`
}

// Term selects nodes by their labels or their name.
type Term struct {
	Labels []Requirement `json:"matchExpressions,omitempty"`
	Fields []Requirement `json:"matchFields,omitempty"`
}

// Requirement is one condition of a Term.
type Requirement struct {
	Key      string   `json:"key"`
	Operator string   `json:"operator"`
	Values   []string `json:"values,omitempty"`
}

// Slot is what DRA calls a device. Each slot of a device is one, so that capacity needs no feature gate.
type Slot struct {
	Name       string               `json:"name"`
	Attributes map[string]Attribute `json:"attributes,omitempty"`
}

// Attribute has exactly one field set.
type Attribute struct {
	String *string `json:"string,omitempty"`
	Int    *int64  `json:"int,omitempty"`
}

func (a Attribute) equal(other Attribute) bool {
	return sameValue(a.String, other.String) && sameValue(a.Int, other.Int)
}

func sameValue[T comparable](a, b *T) bool { return a == b || a != nil && b != nil && *a == *b }
