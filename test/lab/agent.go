//go:build e2e

package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// PluginDir is the kubelet's directory of device plugin sockets.
const PluginDir = "/var/lib/kubelet/device-plugins"

// PodResourcesDir holds the kubelet's pod resources socket.
const PodResourcesDir = "/var/lib/kubelet/pod-resources"

var errNoAgent = errors.New("the node has no agent pod")

func (l *Lab) agentPod(node string) (*corev1.Pod, error) {
	pods, err := l.Kube.CoreV1().Pods(AgentNamespace).List(context.Background(), metav1.ListOptions{
		LabelSelector: "app.kubernetes.io/name=" + AgentName, FieldSelector: "spec.nodeName=" + node,
	})
	switch {
	case err != nil:
		return nil, err
	case len(pods.Items) == 0:
		return nil, errNoAgent
	case len(pods.Items) > 1:
		return nil, fmt.Errorf("%s has %d agent pods", node, len(pods.Items))
	}
	return &pods.Items[0], nil
}

func (l *Lab) agentReady(node string) error {
	pod, err := l.agentPod(node)
	if err != nil {
		return err
	}
	if pod.DeletionTimestamp != nil || len(pod.Status.ContainerStatuses) == 0 || !pod.Status.ContainerStatuses[0].Ready {
		return fmt.Errorf("the agent on %s is not ready: %s", node, describe(pod))
	}
	return nil
}

// AgentPod returns the pod of the node's agent.
func (s *Scenario) AgentPod() *corev1.Pod {
	s.t.Helper()
	pod, err := s.agentPod(s.Node)
	s.Must(err)
	return pod
}

func (l *Lab) expectedRestarts(pod types.UID) int32 {
	stored, _ := l.restarts.Load(pod)
	count, _ := stored.(int32)
	return count
}

func (s *Scenario) checkAgents() {
	s.t.Helper()
	nodes := []string{s.Node}
	if s.reach == wholeLab {
		nodes = s.Nodes
	}
	for _, node := range nodes {
		pod, err := s.agentPod(node)
		if err != nil {
			s.t.Errorf("the agent on %s: %v", node, err)
		} else if got, want := Restarts(pod), s.expectedRestarts(pod.UID); got != want {
			s.t.Errorf("the agent on %s restarted %d times, want %d: %s", node, got, want, describe(pod))
		}
		// The pod's status lags behind a crash.
		if status, body, err := s.On(node).AgentGet("/healthz"); status != http.StatusOK {
			s.t.Errorf("the agent on %s is not healthy: %d %s %v", node, status, body, err)
		}
		// The series is missing until the first one.
		if panics, _ := s.On(node).Metric("petiole_panics_total"); panics > 0 {
			s.t.Errorf("the agent on %s recovered from %v panics", node, panics)
		}
	}
}

// AgentLog returns the output of every run of the node's agent pod. It needs no API server.
func (s *Scenario) AgentLog() string { return s.agentLog(s.Node) }

func (l *Lab) agentLog(node string) string {
	paths, _ := filepath.Glob(l.Path(node, "/var/log/pods/"+AgentNamespace+"_"+AgentName+"-*/agent/*.log"))
	var log strings.Builder
	for _, path := range paths {
		data, _ := os.ReadFile(path) // The kubelet removes an old pod's log at any time.
		for line := range strings.Lines(string(data)) {
			fields := strings.SplitN(line, " ", 4) // The runtime's time, stream and tag come first.
			log.WriteString(fields[len(fields)-1])
		}
	}
	return log.String()
}

// AgentGet fetches a path from the node's agent.
func (s *Scenario) AgentGet(path string) (status int, body string, err error) {
	client := http.Client{Timeout: Patience, Transport: &http.Transport{DialContext: Dialer(s.Node), DisableKeepAlives: true}}
	response, err := client.Get("http://127.0.0.1:9743" + path)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	return response.StatusCode, string(data), err
}

// Metric sums the agent's series that have this name and all of these labels, each written as key="value".
func (s *Scenario) Metric(name string, labels ...string) (float64, error) {
	_, body, err := s.AgentGet("/metrics")
	if err != nil {
		return 0, err
	}
	sum, found := 0.0, false
	for line := range strings.Lines(body) {
		lacks := func(label string) bool { return !strings.Contains(line, label) }
		if !strings.HasPrefix(line, name+"{") && !strings.HasPrefix(line, name+" ") || slices.ContainsFunc(labels, lacks) {
			continue
		}
		value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 64)
		if err != nil {
			return 0, err
		}
		sum, found = sum+value, true
	}
	if !found {
		return 0, fmt.Errorf("the agent exports no %s%v", name, labels)
	}
	return sum, nil
}

// Sockets returns the names of the device plugin sockets on the node, without the kubelet's own.
func (s *Scenario) Sockets() (names []string) {
	s.t.Helper()
	entries, err := os.ReadDir(s.Path(s.Node, PluginDir))
	s.Must(err)
	for _, entry := range entries {
		if entry.Type() == os.ModeSocket && entry.Name() != "kubelet.sock" {
			names = append(names, entry.Name())
		}
	}
	return names
}

// SignalAgent ends the agent's process with a signal, such as SIGKILL. It waits until the kubelet
// has started it again, and returns how the old one ended.
func (s *Scenario) SignalAgent(signal string) corev1.ContainerStateTerminated {
	s.t.Helper()
	s.need(ownNode)
	pod := s.AgentPod()
	want := s.expectedRestarts(pod.UID) + 1
	s.restarts.Store(pod.UID, want)
	id := strings.TrimPrefix(pod.Status.ContainerStatuses[0].ContainerID, "containerd://")
	s.Must(s.SendTo(id, signal))
	s.Eventually("the agent to restart", func() error {
		pod = s.AgentPod()
		if Restarts(pod) < want || pod.Status.ContainerStatuses[0].LastTerminationState.Terminated == nil {
			return errors.New(describe(pod))
		}
		return s.agentReady(s.Node)
	})
	return *pod.Status.ContainerStatuses[0].LastTerminationState.Terminated
}

// StopAgent has the DaemonSet take its pod off the node, until StartAgent or the test's end.
func (s *Scenario) StopAgent() {
	s.t.Helper()
	s.need(ownNode)
	s.checkAgents()
	s.stopAgent()
}

// StopAgents is StopAgent for every node.
func (s *Scenario) StopAgents() {
	s.t.Helper()
	s.need(wholeLab)
	s.checkAgents()
	for _, node := range s.Nodes {
		s.On(node).stopAgent()
	}
}

func (s *Scenario) stopAgent() {
	s.t.Helper()
	s.Cleanup(s.startAgent)
	s.Must(s.labelNode(stoppedLabel, `"true"`))
	s.Eventually("the agent to stop", func() error {
		if _, err := s.agentPod(s.Node); !errors.Is(err, errNoAgent) {
			return errors.Join(errors.New("its pod is still there"), err)
		}
		return nil
	})
}

// StartAgent undoes StopAgent, and waits until the new pod is ready.
func (s *Scenario) StartAgent() {
	s.t.Helper()
	s.Must(s.startAgent())
}

func (s *Scenario) startAgent() error {
	if err := s.labelNode(stoppedLabel, "null"); err != nil {
		return err
	}
	return poll(func() error { return s.agentReady(s.Node) })
}

func (s *Scenario) labelNode(label, value string) error {
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:%s}}}`, label, value)
	_, err := s.Kube.CoreV1().Nodes().Patch(s.Context(), s.Node, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}
