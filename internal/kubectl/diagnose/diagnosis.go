package diagnose

import (
	"fmt"
	"time"

	"github.com/petiole/petiole/pkg/api"
)

// State is the outcome of a diagnosis.
type State string

const (
	// OK means that nothing is wrong.
	OK State = "OK"
	// Pending may end by itself, or when a device is plugged in.
	Pending State = "Pending"
	// Failed needs a change.
	Failed State = "Failed"
	// Unknown means that what could be read does not decide it.
	Unknown State = "Unknown"
)

// Diagnosis is the one thing that matters most about a subject. Its JSON form is a public promise.
type Diagnosis struct {
	Kind string `json:"kind"`
	api.Key
	State   State    `json:"state"`
	Reason  string   `json:"reason"`
	Message string   `json:"message"`
	Next    string   `json:"next,omitempty"`
	Unread  []string `json:"unread,omitempty"`

	// GiveUpAfter, if set, is how long the command wait lets this state last.
	GiveUpAfter time.Duration `json:"-"`
	// Devices are those that the diagnosis is about.
	Devices []Device `json:"-"`
}

// reportTimeout is far longer than agents and controller take to answer a new spec.
const reportTimeout = 15 * time.Second

const runDoctor = "Run kubectl petiole doctor."

func verdict(state State, reason, format string, args ...any) Diagnosis {
	return Diagnosis{State: state, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// then sets the next step.
func (d Diagnosis) then(format string, args ...any) Diagnosis {
	d.Next = fmt.Sprintf(format, args...)
	return d
}

// transient marks a state that should pass by itself within seconds.
func (d Diagnosis) transient() Diagnosis {
	d.GiveUpAfter = reportTimeout
	return d
}

func (c *Cluster) about(kind string, key api.Key, d Diagnosis) Diagnosis {
	d.Kind, d.Key, d.Unread = kind, key, c.Unread()
	return d
}
