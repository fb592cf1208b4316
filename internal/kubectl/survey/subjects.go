package survey

import (
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/petiole/petiole/internal/contract/pool"
	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

const systemLabels = diagnose.NameLabel + " in (" + diagnose.AgentName + "," + diagnose.ControllerName + ")"

// Resource gives the address of a resource of Petiole's group, of apps, of batch, or of the core group.
func Resource(plural string) schema.GroupVersionResource {
	switch plural {
	case "configurations", "instances", "agentstatuses":
		return schema.GroupVersionResource{Group: api.Group, Version: api.Version, Resource: plural}
	case "deployments", "statefulsets", "daemonsets":
		return appsv1.SchemeGroupVersion.WithResource(plural)
	case "jobs":
		return batchv1.SchemeGroupVersion.WithResource(plural)
	}
	return corev1.SchemeGroupVersion.WithResource(plural)
}

// newSurvey has the lists that every command needs. The caller says how widely to read the first two.
func newSurvey(client *kube.Client, configurations, instances plan) *Survey {
	s := &Survey{client: client}
	configurations.source, configurations.gvr = diagnose.Configurations, Resource("configurations")
	instances.source, instances.gvr = diagnose.Instances, Resource("instances")
	add(s, &s.cluster.Configurations, configurations)
	add(s, &s.cluster.Instances, instances)
	add(s, &s.cluster.AgentStatuses, plan{source: diagnose.AgentStatuses, gvr: Resource("agentstatuses")})
	add(s, &s.cluster.Nodes, plan{source: diagnose.Nodes, gvr: Resource("nodes")})
	add(s, &s.cluster.SystemPods, plan{source: diagnose.SystemPods, gvr: Resource("pods"), selector: kube.Selector{Labels: systemLabels}})
	add(s, &s.cluster.DeviceClasses, draPlan(diagnose.DeviceClasses, "deviceclasses", plan{}))
	return s
}

// draPlan is for a list of Dynamic Resource Allocation, without which the commands must still work.
func draPlan(source diagnose.Source, plural string, scope plan) plan {
	scope.source, scope.gvr, scope.optional = source, pool.API.WithResource(plural), true
	return scope
}

// addPublished adds what a DRA Configuration needs beside its DeviceClass.
func (s *Survey) addPublished(templates plan) {
	ours := kube.Selector{Fields: "spec.driver=" + api.Driver}
	add(s, &s.cluster.ResourceSlices, draPlan(diagnose.ResourceSlices, "resourceslices", plan{selector: ours}))
	add(s, &s.cluster.ClaimTemplates, draPlan(diagnose.ClaimTemplates, "resourceclaimtemplates", templates))
}

func (s *Survey) addClaims(scope plan) {
	add(s, &s.cluster.ResourceClaims, draPlan(diagnose.ResourceClaims, "resourceclaims", scope))
}

// OfDevices surveys the devices of a namespace. With all, it surveys every namespace if the user may.
func OfDevices(client *kube.Client, namespace string, all bool) *Survey {
	scope := plan{selector: kube.Selector{Namespace: namespace}}
	if all {
		scope = plan{fallback: namespace}
	}
	instances := scope
	instances.needed = true
	return newSurvey(client, scope, instances)
}

// OfConfiguration surveys one Configuration, and its brokers.
func OfConfiguration(client *kube.Client, key api.Key) *Survey {
	here := plan{selector: kube.Selector{Namespace: key.Namespace}}
	s := newSurvey(client, plan{fallback: key.Namespace, needed: true}, here)
	s.addPublished(here)
	s.addClaims(here)
	add(s, &s.cluster.Pods, plan{source: diagnose.Pods, gvr: Resource("pods"), selector: kube.Selector{
		Namespace: key.Namespace, Labels: diagnose.BrokerLabel + "=" + api.ShortName(key.Name),
	}})
	add(s, &s.cluster.Events, plan{source: diagnose.Events, gvr: Resource("events"), selector: kube.Selector{
		Namespace: key.Namespace, Fields: fields.OneTermEqualSelector("involvedObject.name", key.Name).String(),
	}})
	return s
}

// OfWorkloads surveys a namespace's pods, whose devices may be of any namespace.
func OfWorkloads(client *kube.Client, namespace string) *Survey {
	s, here := newSurvey(client, plan{fallback: namespace, needsCRD: true}, plan{fallback: namespace}), kube.Selector{Namespace: namespace}
	add(s, &s.cluster.Pods, plan{source: diagnose.Pods, gvr: Resource("pods"), selector: here})
	add(s, &s.cluster.Deployments, plan{source: diagnose.Deployments, gvr: Resource("deployments"), selector: here})
	add(s, &s.cluster.Events, plan{source: diagnose.Events, gvr: Resource("events"), selector: here})
	s.addPublished(plan{selector: here})
	s.addClaims(plan{fallback: namespace})
	return s
}

// OfNamespace is OfWorkloads, with every kind of workload.
func OfNamespace(client *kube.Client, namespace string) *Survey {
	s, here := OfWorkloads(client, namespace), kube.Selector{Namespace: namespace}
	add(s, &s.cluster.StatefulSets, plan{source: diagnose.StatefulSets, gvr: Resource("statefulsets"), selector: here})
	add(s, &s.cluster.DaemonSets, plan{source: diagnose.DaemonSets, gvr: Resource("daemonsets"), selector: here})
	add(s, &s.cluster.Jobs, plan{source: diagnose.Jobs, gvr: Resource("jobs"), selector: here})
	return s
}

// OfNodes surveys the agents, and their devices in every namespace if the user may.
func OfNodes(client *kube.Client, namespace string) *Survey {
	return newSurvey(client, plan{fallback: namespace, needsCRD: true}, plan{fallback: namespace})
}
