package migrate

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	scheduling "k8s.io/component-helpers/scheduling/corev1"

	"github.com/petiole/petiole/internal/kubectl/survey"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

const enforceLabel = "pod-security.kubernetes.io/enforce"

// checkPrerequisites finds what would keep Petiole's agent from starting. Its first pod would show that
// only when Akri's is gone.
func (c *cluster) checkPrerequisites(ctx context.Context, client *kube.Client, found *findings) {
	agent := c.workloads[petioleAgent]
	if agent == nil || !c.anyNode(c.mayRunAkri) {
		return
	}
	// A namespace that the user may not read is not checked.
	if namespace, err := resource[stored](client, namespaceKind).Get(ctx, api.Key{Name: agent.Namespace}); err == nil {
		if level := namespace.Meta.Labels[enforceLabel]; level != "" && level != "privileged" {
			found.add(Blocker, namespaceKind.of(&namespace.Meta),
				"enforces the Pod Security level %s, which refuses Petiole's agent; run: kubectl label --overwrite namespace %s %s=privileged",
				level, agent.Namespace, enforceLabel)
		}
	}
	for _, directory := range []struct{ value, mountPath string }{
		{"kubeletDevicePlugins", "/var/lib/kubelet/device-plugins"},
		{"kubeletPodResources", "/var/lib/kubelet/pod-resources"},
		{"discoveryHandlers", "/var/lib/akri"},
	} {
		if akris, ours := c.workloads[akriAgent].hostPath(directory.mountPath), agent.hostPath(directory.mountPath); akris != "" && akris != ours {
			found.add(Blocker, daemonSetKind.of(&agent.ObjectMeta),
				"does not mount the node's %s at %s, as Akri's does; upgrade Petiole's chart with --set agent.host.%s=%[1]s",
				akris, directory.mountPath, directory.value)
		}
	}
	isController := func(p *corev1.Pod) bool { return p.Labels[nameLabel] == petioleController }
	if w := c.workloads[petioleController]; w.wantsPods() && len(c.readyPods(isController)) == 0 {
		found.add(Blocker, deploymentKind.of(&w.ObjectMeta), "has no ready pod, and the agent has the same image; if that lasts, run kubectl petiole doctor")
	}
}

// untoleratedTaint returns a taint that keeps a DaemonSet's new pod off the node, if there is one.
func (c *cluster) untoleratedTaint(name, node string) string {
	w := c.workloads[name]
	if w == nil || c.nodes[node] == nil {
		return ""
	}
	taint, untolerated := scheduling.FindMatchingUntoleratedTaint(logr.Discard(),
		c.nodes[node].Spec.Taints, w.Spec.Template.Spec.Tolerations, func(taint *corev1.Taint) bool {
			// Taints for a node's conditions are temporary, or are tolerated by every DaemonSet.
			return taint.Effect != corev1.TaintEffectPreferNoSchedule && !strings.HasPrefix(taint.Key, "node.kubernetes.io/")
		}, true)
	if !untolerated {
		return ""
	}
	return taint.ToString()
}

// overCapacity names the Configurations of which Petiole's controller would delete a working broker.
// A broker that requests no device runs on every node under Akri.
func (c *cluster) overCapacity() (owners []api.Key) {
	brokers := map[api.Key]int{}
	for _, p := range c.readyPods(func(p *corev1.Pod) bool { return p.Labels[targetNodeLabel] != "" }) {
		brokers[api.Key{Namespace: p.Namespace, Name: p.Labels[instanceLabel]}]++
	}
	for _, device := range c.instances {
		if brokers[keyOf(&device.Meta)] > device.Spec.Capacity {
			owners = append(owners, device.owner())
		}
	}
	return owners
}

func (c *cluster) readyPods(test func(*corev1.Pod) bool) (found []*corev1.Pod) {
	for _, pods := range c.pods {
		for _, p := range pods {
			if ready(p) && test(p) {
				found = append(found, p)
			}
		}
	}
	return found
}

type reference struct {
	*api.KeyRef
	property, kind string
}

func (config *configuration) references() (all []reference) {
	for _, property := range config.spec.DiscoveryHandler.DiscoveryProperties {
		switch from := property.ValueFrom; {
		case from == nil:
		case from.SecretKeyRef != nil:
			all = append(all, reference{from.SecretKeyRef, property.Name, "Secret"})
		case from.ConfigMapKeyRef != nil:
			all = append(all, reference{from.ConfigMapKeyRef, property.Name, "ConfigMap"})
		}
	}
	return all
}

// checkReferences asks whether Petiole's agent may read what Akri's does. It reads no value.
func (c *cluster) checkReferences(ctx context.Context, client *kube.Client, found *findings) {
	agent, account := c.workloads[petioleAgent], api.Key{Namespace: "petiole-system", Name: petioleAgent}
	if agent != nil {
		account = api.Key{Namespace: agent.Namespace, Name: cmp.Or(agent.Spec.Template.Spec.ServiceAccountName, "default")}
	}
	asked := map[authorizationv1.ResourceAttributes]bool{}
	for _, config := range c.configurations {
		about, home := configurationKind.of(&config.Meta), config.Meta.Namespace
		for _, ref := range config.references() {
			namespace := cmp.Or(ref.Namespace, "default")
			if ref.Namespace == "" && home != namespace {
				found.add(Blocker, about, "property %s names no namespace for %s %s: Akri reads default, and Petiole would read %s; write out the one that you mean",
					ref.property, ref.kind, ref.Name, home)
				continue
			}
			if namespace != home && !slices.Contains(agent.listFlag("reference-namespaces"), namespace) {
				found.add(Blocker, about, "reads %s %s/%s from another namespace; copy it, or add %[2]s to the agent's --reference-namespaces",
					ref.kind, namespace, ref.Name)
			}
			access := authorizationv1.ResourceAttributes{Verb: "get", Resource: strings.ToLower(ref.kind) + "s", Namespace: namespace, Name: ref.Name}
			if asked[access] {
				continue
			}
			asked[access] = true
			switch allowed, err := survey.MayAccess(ctx, client, account, access); {
			case err != nil:
				found.add(Warning, about, "cannot tell whether Petiole's agent may read %s %s/%s: %v", ref.kind, namespace, ref.Name, err)
			case !allowed:
				found.add(Blocker, about,
					"Petiole's agent may not read %s %s/%s; allow it with: kubectl -n %[2]s create rolebinding petiole-references --clusterrole petiole-references --serviceaccount %[4]s:%s",
					ref.kind, namespace, ref.Name, account.Namespace, account.Name)
			}
		}
	}
}
