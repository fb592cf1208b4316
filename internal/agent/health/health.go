// Package health brings whatever goes wrong in the agent to its log, its probes, its AgentStatus and Events.
package health

import (
	"log/slog"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/internal/contract"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// Result is the state of a Check. The zero value is a pass.
type Result struct {
	Message string
	// Unknown marks what has not been found out yet, as against a fault.
	Unknown bool
}

// Passed is false of a fault, and of what is unknown.
func (r Result) Passed() bool { return r == Result{} }

// Failed is true only of a fault.
func (r Result) Failed() bool { return !r.Passed() && !r.Unknown }

// Options configure a Monitor.
type Options struct {
	Node string
	Log  *slog.Logger
	// Client is nil in an early agent, which sends no Events.
	Client     *kube.Client
	CountPanic func(where string)
}

// Monitor holds the result of each Check. It logs each when it changes, not at each try.
type Monitor struct {
	options  Options
	recorder *kube.Recorder
	// Changed is raised when a result changes.
	Changed async.Signal

	mu      sync.Mutex
	results map[*Check]Result
}

// New returns the Monitor of an agent that has not started.
func New(options Options) (*Monitor, error) {
	m := &Monitor{options: options, Changed: async.NewSignal(), results: map[*Check]Result{}}
	m.SetUnknown(Started, "starting")
	m.SetUnknown(Configurations, "there is no saved state, and the API server has not listed them yet")
	m.SetUnknown(PodResources, "not asked yet")
	m.SetUnknown(API, "no answer yet")
	if options.Client == nil {
		return m, nil
	}
	var err error
	m.recorder, err = kube.NewRecorder(options.Client, kube.RecorderOptions{Component: "petiole-agent", Node: options.Node})
	return m, err
}

// SetUnknown says why a check has no outcome yet.
func (m *Monitor) SetUnknown(c *Check, why string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.results[c] = Result{Message: why, Unknown: true}
}

// Set records a check's outcome; nil is a pass.
func (m *Monitor) Set(c *Check, err error) {
	var now Result
	if err != nil {
		now.Message = err.Error()
	}
	m.mu.Lock()
	before := m.results[c]
	m.results[c] = now
	m.mu.Unlock()
	if now == before {
		return
	}
	if err != nil {
		m.options.Log.Warn("check failed", "check", c.Name, "error", err)
	} else if !before.Unknown {
		m.options.Log.Info("check passes again", "check", c.Name)
	}
	m.Changed.Raise()
	// An outage gets one Event at its end. Its failing watches are part of it.
	if err != nil && c != API && c != Watches {
		m.WarnOnNode(c.reason, "Petiole agent: "+now.Message)
	}
}

// SetUnlessOutage is Set, but leaves out a failure that a known outage explains.
func (m *Monitor) SetUnlessOutage(c *Check, err error) {
	if !work.IsOutage(err) || m.Get(API).Passed() {
		m.Set(c, err)
	}
}

// Get returns a check's latest result.
func (m *Monitor) Get(c *Check) Result {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.results[c]
}

// Condition sums up the checks behind one of the AgentStatus's conditions.
func (m *Monitor) Condition(kind string) metav1.Condition {
	condition := metav1.Condition{Type: kind, Status: metav1.ConditionTrue, Reason: "OK"}
	for _, c := range All() {
		switch result := m.Get(c); {
		case c.condition != kind || result.Passed():
		case result.Unknown:
			condition = contract.Worse(condition, metav1.Condition{
				Type: kind, Status: metav1.ConditionUnknown, Reason: "Starting", Message: result.Message,
			})
		default:
			condition = contract.Worse(condition, metav1.Condition{
				Type: kind, Status: metav1.ConditionFalse, Reason: c.reason, Message: text.Cut(result.Message, api.MaxMessageBytes),
			})
		}
	}
	return condition
}
