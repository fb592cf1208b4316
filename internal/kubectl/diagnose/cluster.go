// Package diagnose explains a snapshot of a cluster: its devices, and why a workload, a node or a
// Configuration does not work. It does no I/O, and serves devices, why, wait and doctor.
package diagnose

import (
	"cmp"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/contract/pool"
	"github.com/petiole/petiole/pkg/api"
)

// NameLabel finds Petiole's workloads, wherever and however they were installed.
const (
	NameLabel      = "app.kubernetes.io/name"
	AgentName      = "petiole-agent"
	ControllerName = "petiole-controller"
)

// BrokerLabel on a broker has the api.ShortName of its Configuration.
const BrokerLabel = api.Group + "/configuration"

// Source names a list of a Cluster, in words for the user.
type Source string

// The lists of a Cluster.
const (
	Configurations Source = "Configurations"
	Instances      Source = "Instances"
	AgentStatuses  Source = "AgentStatuses"
	Nodes          Source = "Nodes"
	SystemPods     Source = "Petiole's pods"
	Pods           Source = "pods"
	Deployments    Source = "Deployments"
	StatefulSets   Source = "StatefulSets"
	DaemonSets     Source = "DaemonSets"
	Jobs           Source = "Jobs"
	Events         Source = "Events"
	DeviceClasses  Source = "DeviceClasses"
	ResourceSlices Source = "ResourceSlices"
	ResourceClaims Source = "ResourceClaims"
	ClaimTemplates Source = "ResourceClaimTemplates"
)

// NotServed is the Cause of a Gap for a kind of object that the cluster does not have.
const NotServed = "not served"

// Gap is a list that could not be read whole.
type Gap struct {
	// Namespace is the one that could be read, if any.
	Namespace string
	Cause     string
}

// Cluster is what could be read. An object that is missing from a list with a gap may still exist.
type Cluster struct {
	Now            time.Time
	Configurations []api.Configuration
	Instances      []api.Instance
	AgentStatuses  []api.AgentStatus
	Nodes          []corev1.Node
	// SystemPods are those of the agents and of the controller.
	SystemPods []corev1.Pod
	// Pods, Deployments and Events are those that may bear on the object being diagnosed.
	Pods        []corev1.Pod
	Deployments []appsv1.Deployment
	Events      []corev1.Event
	// These are read only for an Overview.
	StatefulSets []appsv1.StatefulSet
	DaemonSets   []appsv1.DaemonSet
	Jobs         []batchv1.Job
	// These are of Dynamic Resource Allocation. The slices are only Petiole's.
	DeviceClasses  []resourcev1.DeviceClass
	ResourceSlices []pool.Slice
	ResourceClaims []resourcev1.ResourceClaim
	ClaimTemplates []resourcev1.ResourceClaimTemplate

	Gaps map[Source]Gap
}

// Has reports whether a list was read whole.
func (c *Cluster) Has(source Source) bool {
	_, missing := c.Gaps[source]
	return !missing
}

func (c *Cluster) hasIn(source Source, namespace string) bool {
	return c.Has(source) || c.Gaps[source].Namespace == namespace
}

// Unread says what could not be read, and why.
func (c *Cluster) Unread() []string {
	var unread []string
	for source, gap := range c.Gaps {
		if !c.matters(source) {
			continue
		}
		what := string(source)
		if gap.Namespace != "" {
			what += " outside namespace " + gap.Namespace
		}
		unread = append(unread, what+" ("+gap.Cause+")")
	}
	slices.Sort(unread)
	return unread
}

// Warning returns the message of the latest Warning Event about an object, or "".
func (c *Cluster) Warning(object metav1.Object) string {
	if event := c.lastEvent(object, func(e *corev1.Event) bool { return e.Type == corev1.EventTypeWarning }); event != nil {
		return event.Message
	}
	return ""
}

func (c *Cluster) lastEvent(object metav1.Object, accept func(*corev1.Event) bool) (last *corev1.Event) {
	at := func(e *corev1.Event) time.Time { return cmp.Or(e.LastTimestamp.Time, e.EventTime.Time) }
	for i := range c.Events {
		if e := &c.Events[i]; e.InvolvedObject.UID == object.GetUID() && accept(e) && (last == nil || !at(e).Before(at(last))) {
			last = e
		}
	}
	return last
}

// find returns the first item that match accepts, or nil.
func find[T any](items []T, match func(*T) bool) *T {
	for i := range items {
		if match(&items[i]) {
			return &items[i]
		}
	}
	return nil
}

func keyOf(object metav1.Object) api.Key {
	return api.Key{Namespace: object.GetNamespace(), Name: object.GetName()}
}

func (c *Cluster) configuration(key api.Key) *api.Configuration {
	return find(c.Configurations, func(config *api.Configuration) bool { return config.Key() == key })
}

func (c *Cluster) node(name string) *corev1.Node {
	return find(c.Nodes, func(node *corev1.Node) bool { return node.Name == name })
}

// Some names a few of a list, each only once.
func Some(names []string) string {
	return text.Some(slices.Compact(slices.Sorted(slices.Values(names))))
}
