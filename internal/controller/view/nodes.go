package view

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// nodeObject is as much of a Node as is decoded.
type nodeObject struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              corev1.NodeSpec `json:"spec"`
	Status            struct {
		Conditions []corev1.NodeCondition `json:"conditions"`
	} `json:"status"`
}

// Node leaves out what changes with every heartbeat.
type Node struct {
	Name   string
	Labels map[string]string
	Taints []corev1.Taint
	Ready  bool
	// UnreadySince is a reading of the Clock.
	UnreadySince time.Duration
}

// Nodes is the Store of Nodes.
type Nodes struct{ Store[Node] }

// Named returns nil if there is no such Node.
func (s *Nodes) Named(name string) *Node { return s.Get(api.Key{Name: name}) }

// Watch returns the Watch that fills s.
func (s *Nodes) Watch(client *kube.Client, clock *Clock, changed func()) Watch {
	trim := func(item kube.Item[nodeObject]) *Node {
		n := &Node{Name: item.Meta.Name, Labels: item.Meta.Labels}
		if item.Object != nil {
			n.Taints = item.Object.Spec.Taints
			for _, condition := range item.Object.Status.Conditions {
				n.Ready = n.Ready || condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue
			}
		}
		if before := s.Named(n.Name); !n.Ready && before != nil && !before.Ready {
			n.UnreadySince = before.UnreadySince
		} else if !n.Ready {
			n.UnreadySince = clock.Now()
		}
		return n
	}
	nodes := kube.NewResource[nodeObject](client, corev1.SchemeGroupVersion.WithResource("nodes"))
	return NewWatch(nodes, kube.Selector{}, &s.Store, trim, func(_, _ *Node) { changed() })
}
