package controller

import (
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/internal/contract"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// nodeObject is as much of a Node as is decoded.
type nodeObject struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Taints []corev1.Taint `json:"taints"`
	} `json:"spec"`
	Status struct {
		Conditions []struct {
			Type   corev1.NodeConditionType `json:"type"`
			Status corev1.ConditionStatus   `json:"status"`
		} `json:"conditions"`
	} `json:"status"`
}

// node leaves out what changes with every heartbeat.
type node struct {
	name   string
	labels map[string]string
	taints []corev1.Taint
	ready  bool
	// unreadyAt is on the term's clock.
	unreadyAt time.Duration
}

func (t *term) trimNode(item kube.Item[nodeObject]) *node {
	n := &node{name: item.Meta.Name, labels: item.Meta.Labels}
	if item.Object != nil {
		n.taints = item.Object.Spec.Taints
		for _, condition := range item.Object.Status.Conditions {
			n.ready = n.ready || condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue
		}
	}
	if before := t.node(n.name); !n.ready && before != nil && !before.ready {
		n.unreadyAt = before.unreadyAt
	} else if !n.ready {
		n.unreadyAt = t.clock.now()
	}
	return n
}

func (t *term) node(name string) *node { return t.nodes.get(api.Key{Name: name}) }

// agent is an AgentStatus.
type agent struct {
	node    string
	reports map[api.Key]api.ConfigurationReport
	// impaired says why the reports cannot be trusted, if they cannot.
	impaired string
}

func trimAgent(item kube.Item[api.AgentStatus]) *agent {
	a := &agent{node: item.Meta.Name, reports: map[api.Key]api.ConfigurationReport{}}
	if item.Object == nil {
		a.impaired = "its AgentStatus cannot be read"
		return a
	}
	for _, report := range item.Object.Status.Configurations {
		a.reports[groupKey(report.Namespace, report.Name)] = report
	}
	a.impaired = contract.WhyUnreliable(&item.Object.Status)
	return a
}

type agentPod struct {
	node    string
	running bool
}

func trimAgentPod(item kube.Item[corev1.Pod]) *agentPod {
	if pod := item.Object; pod != nil && pod.Spec.NodeName != "" {
		// Not its readiness: an agent that is not ready says why in its AgentStatus.
		running := slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.State.Running != nil })
		return &agentPod{node: pod.Spec.NodeName, running: running && pod.DeletionTimestamp == nil}
	}
	return nil
}

func trimConfiguration(item kube.Item[api.Configuration]) *api.Configuration {
	if item.Object == nil {
		return &api.Configuration{ObjectMeta: item.Meta} // It will not validate.
	}
	return item.Object
}

// isUnreadable knows such a stand-in by its lack of what the schema requires.
func isUnreadable(c *api.Configuration) bool { return c.Spec.DiscoveryHandler.Name == "" }

func trimPod(item kube.Item[corev1.Pod]) *corev1.Pod {
	if pod := item.Object; pod != nil {
		return &corev1.Pod{ObjectMeta: pod.ObjectMeta, Spec: corev1.PodSpec{NodeName: pod.Spec.NodeName}, Status: pod.Status}
	}
	return nil
}

func trimJob(item kube.Item[batchv1.Job]) *batchv1.Job {
	if job := item.Object; job != nil {
		return &batchv1.Job{ObjectMeta: job.ObjectMeta, Spec: batchv1.JobSpec{TTLSecondsAfterFinished: job.Spec.TTLSecondsAfterFinished}, Status: job.Status}
	}
	return nil
}

// incident is an Event about another object.
type incident struct {
	about   api.Key
	uid     types.UID
	message string
	at      time.Time
}

func trimEvent(item kube.Item[corev1.Event]) *incident {
	event := item.Object
	if event == nil {
		return nil
	}
	about := event.InvolvedObject
	return &incident{api.Key{Namespace: about.Namespace, Name: about.Name}, about.UID, event.Message, event.LastTimestamp.Time}
}
