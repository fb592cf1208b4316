package migrate

import (
	"context"
	"path"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	scheduling "k8s.io/component-helpers/scheduling/corev1"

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
	// Without the right to read it, nothing is known against the namespace.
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
	if w := c.workloads[petioleController]; w.wantsPods() && len(c.readyPods(func(p *pod) bool { return p.Labels[nameLabel] == petioleController })) == 0 {
		found.add(Blocker, deploymentKind.of(&w.ObjectMeta), "has no ready pod, and the agent has the same image; if that lasts, run kubectl petiole doctor")
	}
}

// hostPath returns the node's directory that is mounted there, if one is.
func (w *workload) hostPath(mountPath string) string {
	if w == nil {
		return ""
	}
	spec := &w.Spec.Template.Spec
	for _, volume := range spec.Volumes {
		for _, container := range spec.Containers {
			if volume.HostPath != nil && slices.ContainsFunc(container.VolumeMounts, func(mount corev1.VolumeMount) bool {
				return mount.Name == volume.Name && path.Clean(mount.MountPath) == mountPath
			}) {
				return path.Clean(volume.HostPath.Path)
			}
		}
	}
	return ""
}

// untoleratedTaint returns a taint that keeps a DaemonSet's new pod off the node, if there is one.
func (c *cluster) untoleratedTaint(name, node string) string {
	w := c.workloads[name]
	if w == nil || c.nodes[node] == nil {
		return ""
	}
	taint, untolerated := scheduling.FindMatchingUntoleratedTaint(logr.Discard(),
		c.nodes[node].Spec.Taints, w.Spec.Template.Spec.Tolerations, func(taint *corev1.Taint) bool {
			// Those of a node's conditions pass, or are tolerated by every DaemonSet.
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
	for _, p := range c.readyPods(func(p *pod) bool { return p.Labels[targetNodeLabel] != "" }) {
		brokers[api.Key{Namespace: p.Namespace, Name: p.Labels[instanceLabel]}]++
	}
	for i := range c.instances {
		if device := &c.instances[i]; brokers[keyOf(&device.Meta)] > device.Spec.Capacity {
			owners = append(owners, device.owner())
		}
	}
	return owners
}

func (c *cluster) readyPods(test func(*pod) bool) (ready []*pod) {
	for _, pods := range c.pods {
		for _, p := range pods {
			if p.ready() && test(p) {
				ready = append(ready, p)
			}
		}
	}
	return ready
}
