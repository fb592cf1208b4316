//go:build e2e

package lab

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/base/text"
)

// reach is how much of the lab a test may disturb.
type reach int

const (
	ownObjects reach = iota
	ownNode
	wholeLab
)

// Scenario is one test's share of the lab. Its methods fail the test on any error. When the test
// ends, the agent must have had no panic, and no restart that the test did not cause.
type Scenario struct {
	*Lab
	// Node is where the scenario's devices are found and its pods run.
	Node string
	// Namespace is the scenario's own. It also suits as a Configuration's name, being unique.
	Namespace string

	t       *testing.T
	reach   reach
	failure *failure
}

// failure is shared by all views of one scenario.
type failure struct {
	cause  string
	dumped bool
}

// Parallel runs a test on node1, beside others. It may disturb only its own objects and devices.
func (l *Lab) Parallel(t *testing.T) *Scenario {
	t.Helper()
	t.Parallel()
	return l.scenario(t, Node1, ownObjects)
}

// Disruptive runs a test alone on node2, where it may stop the kubelet or the agent, or cut the
// node off. The Parallel tests go on meanwhile.
func (l *Lab) Disruptive(t *testing.T) *Scenario {
	t.Helper()
	t.Parallel()
	l.node2.Lock()
	t.Cleanup(l.node2.Unlock)
	return l.scenario(t, Node2, ownNode)
}

// Serial runs a test with nothing beside it, so it may stop the API server or edit the DaemonSet.
func (l *Lab) Serial(t *testing.T) *Scenario {
	t.Helper()
	return l.scenario(t, Node1, wholeLab)
}

func (l *Lab) scenario(t *testing.T, node string, reach reach) *Scenario {
	t.Helper()
	s := &Scenario{Lab: l, Node: node, t: t, reach: reach, failure: new(failure)}
	s.Eventually("the agent to be ready", func() error { return l.agentReady(node) })
	s.Cleanup(func() error { s.checkAgents(); s.dumpIfFailed(); return nil })
	return s.InNewNamespace()
}

// InNewNamespace returns the same scenario in another namespace of its own.
func (s *Scenario) InNewNamespace() *Scenario {
	s.t.Helper()
	other := *s
	other.Namespace = "e2e-" + strings.ToLower(rand.Text()[:6])
	namespaces := s.Kube.CoreV1().Namespaces()
	_, err := namespaces.Create(s.Context(), &corev1.Namespace{
		ObjectMeta: metav1.ObjectMeta{Name: other.Namespace, Labels: map[string]string{scenarioLabel: "true"}},
	}, metav1.CreateOptions{})
	s.Must(err)
	other.Cleanup(func() error {
		// The namespace's controller takes seconds to get to these.
		all := metav1.ListOptions{}
		if err := s.Kube.CoreV1().Pods(other.Namespace).DeleteCollection(s.Context(), metav1.DeleteOptions{}, all); err != nil {
			return err
		}
		if err := other.Configurations().client.DeleteCollection(s.Context(), metav1.DeleteOptions{}, all); err != nil {
			return err
		}
		return namespaces.Delete(s.Context(), other.Namespace, metav1.DeleteOptions{})
	})
	s.Eventually("the default service account", func() error {
		_, err := s.Kube.CoreV1().ServiceAccounts(other.Namespace).Get(s.Context(), "default", metav1.GetOptions{})
		return err
	})
	return &other
}

// In returns the same scenario, for a subtest.
func (s *Scenario) In(t *testing.T) *Scenario {
	other := *s
	other.t = t
	return &other
}

// On returns the same scenario, looking at another node.
func (s *Scenario) On(node string) *Scenario {
	other := *s
	other.Node = node
	if s.reach == ownNode && node != s.Node {
		other.reach = ownObjects
	}
	return &other
}

func (s *Scenario) need(reach reach) {
	s.t.Helper()
	if s.reach < reach {
		s.t.Fatal("this would disturb other tests: start the scenario with Disruptive or Serial")
	}
}

// Context outlasts the test, so that clean-up can use it too. The clients bound each request.
func (s *Scenario) Context() context.Context { return context.WithoutCancel(s.t.Context()) }

// Cleanup runs undo when the test ends, after any failure has been described.
func (s *Scenario) Cleanup(undo func() error) {
	s.t.Cleanup(func() {
		s.dumpIfFailed()
		if err := undo(); err != nil {
			s.t.Error("cleaning up:", err)
		}
	})
}

// Must ends the test on an error.
func (s *Scenario) Must(err error) {
	s.t.Helper()
	if err != nil {
		s.failure.cause = err.Error()
		s.t.Fatal(err)
	}
}

// Eventually waits until check succeeds.
func (s *Scenario) Eventually(what string, check func() error) {
	s.t.Helper()
	if err := poll(check); err != nil {
		s.Must(fmt.Errorf("waiting for %s: %w", what, err))
	}
}

// Run runs a command of hack/lab and returns its output.
func (s *Scenario) Run(args ...string) string {
	s.t.Helper()
	output, err := s.Command(args...)
	s.Must(err)
	return output
}

// Kubectl runs kubectl in the scenario's namespace.
func (s *Scenario) Kubectl(args ...string) (string, error) {
	return s.Command(slices.Concat([]string{"kubectl", "--namespace", s.Namespace}, args)...)
}

// Log returns what one of a host's programs, such as the kubelet, has written.
func (l *Lab) Log(host, program string) string {
	data, err := os.ReadFile(filepath.Join(l.Dir, host, program+".log"))
	if err != nil {
		return err.Error()
	}
	return string(data)
}

func (s *Scenario) dumpIfFailed() {
	if !s.t.Failed() || s.failure.dumped {
		return
	}
	s.failure.dumped = true
	objects, err := s.Kubectl("--request-timeout=10s", "get", "configurations,instances,pods,events")
	if err != nil {
		objects += err.Error()
	}
	s.t.Logf("--- the kubelet on %s\n%s", s.Node, excerpt(s.Log(s.Node, "kubelet"), s.Namespace))
	s.t.Logf("--- the agent on %s\n%s", s.Node, excerpt(s.agentLog(s.Node), s.Namespace))
	s.t.Logf("--- namespace %s\n%s", s.Namespace, text.Cut(objects, 16<<10))
	if s.failure.cause != "" { // A shortened log keeps only what is near the verdict.
		s.t.Logf("--- the cause, again: %s", text.Cut(s.failure.cause, 1<<10))
	}
}

// excerpt returns a log's last lines about a subject, and its very last ones, where a crash would be.
func excerpt(log, subject string) string {
	const aboutSubject, atEnd, lineBytes = 25, 15, 1500
	lines := strings.Split(strings.TrimSpace(log), "\n")
	for i, line := range lines {
		lines[i] = text.Cut(line, lineBytes)
	}
	split := max(0, len(lines)-atEnd)
	about := slices.DeleteFunc(slices.Clone(lines[:split]), func(line string) bool { return !strings.Contains(line, subject) })
	return fmt.Sprintf("%s\n...\n%s", strings.Join(about[max(0, len(about)-aboutSubject):], "\n"), strings.Join(lines[split:], "\n"))
}
