package diagnose

import (
	"cmp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

const reasonDeadlock = "RolloutDeadlock"

// revision names a pod's workload. For a Deployment or a DaemonSet, which may surge, it has the version of its pods too.
type revision struct{ kind, name, hash string }

func revisionOf(pod *corev1.Pod) revision {
	switch owner := metav1.GetControllerOf(pod); {
	case owner == nil:
	case owner.Kind == "DaemonSet":
		return revision{owner.Kind, owner.Name, pod.Labels[appsv1.DefaultDaemonSetUniqueLabelKey]}
	case owner.Kind == "StatefulSet" || owner.Kind == "Job":
		return revision{kind: owner.Kind, name: owner.Name}
	case owner.Kind == "ReplicaSet":
		hash := pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]
		if name, found := strings.CutSuffix(owner.Name, "-"+hash); found {
			return revision{"Deployment", name, hash}
		}
	}
	return revision{}
}

// deadlock finds a holder from an older revision of the pod's workload, which is kept until the pod runs.
func (c *Cluster) deadlock(pod *corev1.Pod, want request, holders []string) Diagnosis {
	next := revisionOf(pod)
	old := find(c.Pods, func(other *corev1.Pod) bool {
		before := revisionOf(other)
		return other.Namespace == pod.Namespace && before.kind == next.kind && before.name == next.name && before.hash != next.hash &&
			other.DeletionTimestamp == nil && !other.CreationTimestamp.After(pod.CreationTimestamp.Time) && slices.Contains(holders, keyOf(other).String())
	})
	if old == nil {
		return Diagnosis{State: OK}
	}
	d := verdict(Failed, reasonDeadlock, "The rolling update of %s %s is deadlocked: the old pod %s holds the slot of %s, and is kept until the new one runs.",
		next.kind, next.name, old.Name, want.resource)
	if next.kind == "DaemonSet" {
		return d.then("Set maxSurge to 0 and maxUnavailable to 1 in its updateStrategy.")
	}
	deployment := find(c.Deployments, func(d *appsv1.Deployment) bool { return d.Namespace == pod.Namespace && d.Name == next.name })
	if deployment != nil && !surgesFirst(deployment) {
		return Diagnosis{State: OK}
	}
	return d.then(`Have it stop the old pod first: kubectl patch deployment %s -n %s -p '{"spec":{"strategy":{"type":"Recreate","rollingUpdate":null}}}'`,
		next.name, pod.Namespace)
}

// surgesFirst reports whether a Deployment may end no pod before a further one is ready.
func surgesFirst(deployment *appsv1.Deployment) bool {
	rolling := deployment.Spec.Strategy.RollingUpdate
	if rolling == nil {
		return false
	}
	replicas := int(*cmp.Or(deployment.Spec.Replicas, new(int32(1))))
	// The API server has checked both.
	unavailable, _ := intstr.GetScaledValueFromIntOrPercent(rolling.MaxUnavailable, replicas, false)
	surge, _ := intstr.GetScaledValueFromIntOrPercent(rolling.MaxSurge, replicas, true)
	return unavailable == 0 && surge > 0
}
