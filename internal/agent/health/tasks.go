package health

import (
	"context"
	"sync"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/pkg/configmap"
	"github.com/petiole/petiole/pkg/kube"
)

// Tasks run until their context ends. They are by the name under which a panic is reported.
type Tasks map[string]func(context.Context)

// Spawn starts tasks, and starts each again after a panic.
func (m *Monitor) Spawn(ctx context.Context, group *sync.WaitGroup, tasks Tasks) {
	for name, task := range tasks {
		work.Spawn(ctx, group, task, func(err error) { m.Panicked(name, nil, err) })
	}
}

// QueueOptions has a queue report its panics under name, and its failures under c, which may be nil.
func (m *Monitor) QueueOptions(name string, c *Check, options work.Options) work.Options {
	options.OnPanic = func(err error) { m.Panicked(name, nil, err) }
	if c != nil {
		options.OnFailing = func(err error) { m.SetUnlessOutage(c, err) }
	}
	if m.options.Client != nil {
		options.Recovered = m.options.Client.Recovered
	}
	return options
}

// Panicked counts and reports a recovered panic. about is nil if no one Configuration caused it.
func (m *Monitor) Panicked(where string, about *configmap.Entry, err error) {
	m.options.CountPanic(where)
	log, subject := m.options.Log, m.nodeReference()
	if about != nil {
		log, subject = log.With("configuration", about.Key.String()), configurationReference(about.Key, about.UID)
	}
	if recovered := async.Panicked(err); recovered != nil {
		log = log.With("stack", string(recovered.Stack))
	}
	log.Error("recovered from a panic", "where", where, "error", err)
	m.record(kube.Notice{About: subject, Warning: true, Reason: "PanicRecovered",
		Message: "on node " + m.options.Node + ", in " + where + ": " + err.Error()})
}
