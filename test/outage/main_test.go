//go:build e2e

// Package outage tests the agent while the API server, its storage, the disk or the node fails.
package outage

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// How soon changes are applied once the API server is back, a black hole has healed, or a
// connection has died in silence.
const afterReturn, afterHeal, afterSilence = 10 * time.Second, 20 * time.Second, 60 * time.Second

// cluster is set once, before any test runs.
var cluster *lab.Lab

func TestMain(m *testing.M) { os.Exit(lab.Main(m, &cluster)) }

// observer looks at an agent without the API server. A Scenario does so for the DaemonSet's.
type observer interface {
	AgentGet(path string) (int, string, error)
	AgentLog() string
	Offered() (map[string][]string, error)
	Sockets() []string
}

func shortTimers() []string { return []string{"--probe-interval=1s", "--outage-grace=3s"} }

// timers are the defaults wherever deadlines are asserted.
func timers() []string {
	if lab.Full() {
		return nil
	}
	return shortTimers()
}

// inTime holds a deadline only in a full run, since a busy machine can miss any.
func inTime(t *testing.T, what string, took, deadline time.Duration) {
	t.Helper()
	t.Logf("%s: %.1f s (deadline %s)", what, took.Seconds(), deadline)
	if took > deadline && lab.Full() {
		t.Errorf("%s took too long", what)
	}
}

// gauge reads a series that has no labels.
func gauge(agent observer, name string) (float64, error) {
	_, body, err := agent.AgentGet("/metrics")
	match := regexp.MustCompile(`(?m)^` + name + ` (\S+)$`).FindStringSubmatch(body)
	if match == nil {
		return 0, errors.Join(errors.New("there is no "+name), err)
	}
	return strconv.ParseFloat(match[1], 64)
}

func gaugeIs(agent observer, name string, want float64) error {
	if got, err := gauge(agent, name); err != nil || got != want {
		return errors.Join(fmt.Errorf("%s is %v, want %v", name, got, want), err)
	}
	return nil
}

// waitOutage waits until the agent shows an outage with this cause, and returns its start. It must stay alive.
func waitOutage(s *lab.Scenario, agent observer, cause string) (since string) {
	line := regexp.MustCompile(`\[-\]api failed: since (\S+): .*` + regexp.QuoteMeta(cause))
	s.Eventually("the agent on "+s.Node+" to show the outage: "+cause, func() error {
		if status, body, err := agent.AgentGet("/healthz"); err == nil && status != http.StatusOK {
			return lab.Final(fmt.Errorf("/healthz says %d %s", status, body))
		}
		_, body, err := agent.AgentGet("/readyz?verbose")
		match := line.FindStringSubmatch(body)
		if match == nil {
			return errors.Join(errors.New(body), err)
		}
		since = match[1]
		return gaugeIs(agent, "petiole_api_available", 0)
	})
	return since
}

// waitHealthy waits until the agent is ready and each of its checks passes.
func waitHealthy(s *lab.Scenario, agent observer) {
	s.Eventually("every check on "+s.Node+" to pass", func() error {
		status, body, err := agent.AgentGet("/readyz?verbose")
		if status != http.StatusOK || strings.Contains(body, "[-]") || strings.Contains(body, "[?]") {
			return errors.Join(errors.New(body), err)
		}
		return gaugeIs(agent, "petiole_api_available", 1)
	})
}

// waitOutageReported waits for an ended outage in the AgentStatus and in an Event.
func waitOutageReported(s *lab.Scenario, since, cause string) {
	s.AgentStatuses().Wait(s.Node, "to tell of the outage since "+since, func(a *api.AgentStatus) bool {
		outage := a.Status.LastOutage
		return outage != nil && outage.Start.UTC().Format(time.RFC3339) == since && outage.Duration.Duration > 0 &&
			strings.Contains(outage.Cause, cause) && meta.IsStatusConditionTrue(a.Status.Conditions, api.ConditionAPIAvailable)
	})
	waitNodeEvent(s, "could not use the API server for", since, cause)
}

func waitNodeEvent(s *lab.Scenario, words ...string) {
	nodes := *s
	nodes.Namespace = metav1.NamespaceDefault
	nodes.WaitEvent("Warning", s.Node, words...)
}

// offers checks how many healthy IDs the kubelet has of each Configuration's pooled resource.
func offers(agent observer, want map[string]int) error {
	offered, err := agent.Offered()
	for name, count := range want {
		if ids := offered[api.PooledResource(name)]; len(ids) != count {
			err = errors.Join(err, fmt.Errorf("%s has the IDs %v, want %d", name, ids, count))
		}
	}
	return err
}

func waitOffers(s *lab.Scenario, agent observer, want map[string]int) {
	s.Eventually(fmt.Sprint("the kubelet of ", s.Node, " to have ", want), func() error { return offers(agent, want) })
}

func instanceName(s *lab.Scenario, configuration, device string) string {
	return api.InstanceName(configuration, api.Digest(device, s.Node, api.DigestBytes))
}

// waitClaims waits until an Instance has that many slots taken.
func waitClaims(s *lab.Scenario, instance string, count int) *api.Instance {
	return s.Instances().Wait(instance, fmt.Sprint("to have ", count, " claims"), func(i *api.Instance) bool { return len(i.Spec.DeviceUsage) == count })
}

// waitReport waits until the AgentStatus gives a Configuration this reason.
func waitReport(s *lab.Scenario, name string, reason api.Reason) (report api.ConfigurationReport) {
	s.AgentStatuses().Wait(s.Node, fmt.Sprint("to say ", reason, " of ", name), func(a *api.AgentStatus) bool {
		for _, report = range a.Status.Configurations {
			if report.Namespace == s.Namespace && report.Name == name {
				return report.Reason == reason
			}
		}
		return false
	})
	return report
}

// killAgent kills the DaemonSet's agent, and waits for the next one without the API server.
func killAgent(s *lab.Scenario, beforehand func()) {
	const started = "process_start_time_seconds"
	before, err := gauge(s, started)
	s.Must(err)
	s.Must(s.SendAgent("SIGSTOP"))
	kill := s.Undo(func() error { return s.SendAgent("SIGKILL") })
	beforehand()
	kill()
	s.Eventually("the agent to start again", func() error {
		if now, err := gauge(s, started); err != nil || now == before {
			return errors.Join(errors.New("it has not"), err)
		}
		return nil
	})
}

// prepareKill spares the next kill the kubelet's back-off, and allows its restart.
func prepareKill(s *lab.Scenario) {
	if lab.Restarts(s.AgentPod()) > 0 {
		s.ReplaceAgent()
	}
	s.ExpectRestart()
}
