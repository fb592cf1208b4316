//go:build e2e

package lab

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
)

const (
	// AgentNamespace and AgentName name the DaemonSet and its service account.
	AgentNamespace = "petiole-system"
	AgentName      = "petiole-agent"

	// stoppedLabel on a Node keeps the agent off it.
	stoppedLabel = "lab.local/agent-stopped"
	// scenarioLabel marks the namespaces that tests made.
	scenarioLabel = "lab.local/scenario"
)

// overlay is followed by a daemonSetPatch for each DaemonSet.
// The controller is off until a test starts it, since agents must work without it.
// Readiness is probed often, since a kubelet that has just started waits for up to a whole period first.
const overlay = `
resources: [%q]
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: petiole-controller, namespace: petiole-system}
      spec:
        replicas: 0
        template:
          spec:
            nodeSelector: {kubernetes.io/hostname: node1}
  - patch: |
      apiVersion: apps/v1
      kind: DaemonSet
      metadata: {name: petiole-agent, namespace: petiole-system}
      spec:
        template:
          spec:
            containers: [{name: agent, readinessProbe: {periodSeconds: 5}}]
`

// daemonSetPatch keeps the pods off the nodes that have a label, and replaces them when the image changes.
const daemonSetPatch = `  - patch: |
      apiVersion: apps/v1
      kind: DaemonSet
      metadata: {name: %s, namespace: petiole-system}
      spec:
        updateStrategy:
          rollingUpdate: {maxUnavailable: 100%%}
        template:
          metadata:
            annotations: {lab.local/image: "%x"}
          spec:
            affinity:
              nodeAffinity:
                requiredDuringSchedulingIgnoredDuringExecution:
                  nodeSelectorTerms:
                    - matchExpressions: [{key: %s, operator: DoesNotExist}]
`

func (l *Lab) deploy() error {
	imagePath := filepath.Join(l.Root, "dist", "image.tar")
	image, err := os.ReadFile(imagePath)
	if err != nil {
		return fmt.Errorf("run 'make image' first: %w", err)
	}
	dir := filepath.Join(l.Dir, "overlay")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	base, err := filepath.Rel(dir, filepath.Join(l.Root, "deploy"))
	if err != nil {
		return err
	}
	digest := sha256.Sum256(image)
	kustomization := fmt.Appendf(nil, overlay, base)
	kustomization = fmt.Appendf(kustomization, daemonSetPatch, AgentName, digest, stoppedLabel)
	kustomization = fmt.Appendf(kustomization, daemonSetPatch, ReplugName, digest, noReplugLabel)
	if err := os.WriteFile(filepath.Join(dir, "kustomization.yaml"), kustomization, 0o644); err != nil {
		return err
	}
	for _, command := range [][]string{
		{"load", imagePath},
		{"kubectl", "apply", "-k", dir},
		// What an interrupted run left.
		{"kubectl", "label", "nodes", "--all", stoppedLabel + "-", noReplugLabel + "-"},
		{"kubectl", "delete", "namespaces", "-l", scenarioLabel, "--wait=false"},
	} {
		if _, err := l.Command(command...); err != nil {
			return err
		}
	}
	if err := poll(l.rolledOut); err != nil {
		pods, _ := l.Command("kubectl", "-n", AgentNamespace, "describe", "pods")
		return fmt.Errorf("%w\n%s\n%s", err, pods, l.agentLog(Node1))
	}
	if l.keep {
		return l.forgiveRestarts()
	}
	return nil
}

// forgiveRestarts keeps an earlier run's restarts from failing this one.
func (l *Lab) forgiveRestarts() error {
	for _, node := range l.Nodes {
		pod, err := l.agentPod(node)
		if err != nil {
			return err
		}
		l.restarts.Store(pod.UID, Restarts(pod))
	}
	return nil
}

func (l *Lab) daemonSet() (*appsv1.DaemonSet, error) {
	return l.Kube.AppsV1().DaemonSets(AgentNamespace).Get(context.Background(), AgentName, metav1.GetOptions{})
}

func (l *Lab) rolledOut() error {
	set, err := l.daemonSet()
	if err != nil {
		return err
	}
	if s := set.Status; s.ObservedGeneration < set.Generation || int(s.UpdatedNumberScheduled) != len(l.Nodes) || int(s.NumberReady) != len(l.Nodes) {
		return fmt.Errorf("the agents are not ready: %+v", s)
	}
	for _, node := range l.Nodes {
		if err := l.agentReady(node); err != nil {
			return err
		}
	}
	return l.replugRolledOut()
}

func (l *Lab) changeAgents(change func(*corev1.PodSpec)) error {
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		set, err := l.daemonSet()
		if err != nil {
			return err
		}
		change(&set.Spec.Template.Spec)
		if _, err = l.Kube.AppsV1().DaemonSets(AgentNamespace).Update(context.Background(), set, metav1.UpdateOptions{}); err != nil {
			return err
		}
		return l.showReplugTheAgentsDev(&set.Spec.Template.Spec)
	})
	if err != nil {
		return err
	}
	return poll(l.rolledOut)
}

// ChangeAgents edits the DaemonSet until the test ends, and waits for the new pods.
func (s *Scenario) ChangeAgents(changes ...func(*corev1.PodSpec)) {
	s.t.Helper()
	s.need(wholeLab)
	s.checkAgents()
	before, err := s.daemonSet()
	s.Must(err)
	s.Cleanup(func() error {
		s.checkAgents()
		return s.changeAgents(func(spec *corev1.PodSpec) { *spec = before.Spec.Template.Spec })
	})
	s.Must(s.changeAgents(func(spec *corev1.PodSpec) {
		for _, change := range changes {
			change(spec)
		}
	}))
}

// WithFlags adds flags, which override earlier ones.
func WithFlags(flags ...string) func(*corev1.PodSpec) {
	return func(spec *corev1.PodSpec) { spec.Containers[0].Args = append(spec.Containers[0].Args, flags...) }
}

// FixtureRoot is a directory that each node has for itself. Fill it through Lab.Path.
const FixtureRoot = "/var/lib/petiole-lab"

// WithFixtureRoot shows each agent its node's FixtureRoot in place of the host's /sys, /dev and /run/udev.
func WithFixtureRoot(spec *corev1.PodSpec) {
	for _, volume := range spec.Volumes {
		if host := volume.HostPath; host != nil && (host.Path == "/sys" || host.Path == "/dev" || host.Path == "/run/udev") {
			host.Path, host.Type = FixtureRoot+host.Path, new(corev1.HostPathDirectoryOrCreate)
		}
	}
}
