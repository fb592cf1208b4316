// Package controller runs brokers, sums up the agents' reports, and cleans up after lost nodes and
// stranded pods. Agents work without it.
package controller

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/internal/contract"
	"github.com/petiole/petiole/pkg/discovery"
	"github.com/petiole/petiole/pkg/kube"
)

// Options configure a Controller.
type Options struct {
	Client *kube.Client
	// Namespace has the lease and the agents' pods.
	Namespace string
	// Namespaces, unless it is empty, are the only ones whose Configurations are served.
	Namespaces []string
	// Identity tells this process from the others that want the lease.
	Identity string
	// AgentSelector selects the agents' pods by label. If it is empty, agents are judged by their Nodes alone.
	AgentSelector string
	// Deployment is the controller's own, in Namespace. Its deletion means that Petiole is being uninstalled.
	Deployment string
	// Handlers only validate.
	Handlers discovery.Handlers
	// LeaseDuration is 15 s when zero.
	LeaseDuration time.Duration
	Log           *slog.Logger
}

// Controller acts while it holds the lease, and stands by otherwise.
type Controller struct {
	options  Options
	recorder *kube.Recorder
	metrics  *metrics

	availability atomic.Pointer[kube.Availability]
	// leading is nil while the Controller stands by.
	leading atomic.Pointer[term]
}

// New returns a Controller that has not started.
func New(options Options) (*Controller, error) {
	if options.Client == nil || options.Log == nil || options.Handlers == nil || options.Namespace == "" || options.Identity == "" {
		return nil, errors.New("a controller needs a client, a logger, handlers, a namespace and an identity")
	}
	if err := contract.ValidateNamespaces(options.Namespaces); err != nil {
		return nil, fmt.Errorf("--namespaces: %w", err)
	}
	recorder, err := kube.NewRecorder(options.Client, kube.RecorderOptions{Component: "petiole-controller"})
	if err != nil {
		return nil, err
	}
	c := &Controller{options: options, recorder: recorder}
	c.availability.Store(&kube.Availability{Status: metav1.ConditionUnknown})
	c.metrics = newMetrics(c.leading.Load, c.availability.Load)
	return c, nil
}

// Run works until ctx ends. No fault of the API server ends it.
func (c *Controller) Run(ctx context.Context) error {
	probe, err := kube.NewProbe(c.options.Client, kube.ProbeOptions{OnChange: func(availability kube.Availability) {
		c.availability.Store(&availability)
		c.viewChanged()
	}})
	if err != nil {
		return err
	}
	c.options.Client.OnWatchChange(c.viewChanged)
	ctx, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	work.Spawn(ctx, &running, probe.Run, c.panicked)
	work.Spawn(ctx, &running, c.recorder.Run, c.panicked)
	newElector(c.options).run(ctx, c.lead)
	markIfUninstalled(context.WithoutCancel(ctx), c.options)
	return nil
}

// lead runs one term.
func (c *Controller) lead(ctx context.Context) {
	c.options.Log.Info("leading")
	t := newTerm(c.options, c.recorder, c.panicked)
	c.leading.Store(t)
	t.run(ctx, c.availability.Load)
	c.leading.Store(nil)
	c.options.Log.Info("standing by")
}

func (c *Controller) viewChanged() {
	if t := c.leading.Load(); t != nil {
		t.viewChanged.Raise()
	}
}

func (c *Controller) panicked(err error) {
	c.metrics.panics.Inc()
	log := c.options.Log
	if recovered := async.Panicked(err); recovered != nil {
		log = log.With("stack", string(recovered.Stack))
	}
	log.Error("recovered from a panic", "error", err)
}
