package agent

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/agent/health"
	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/loop"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// availability follows whether the API server can be used.
type availability struct {
	client  *kube.Client
	probing kube.ProbeOptions
	core    loop.Owned[*core]
	health  *health.Monitor
	saveNow func(context.Context)
	// connection is raised when the probe or a watch has changed.
	connection async.Signal
	// watchNews keeps an older view of the watches from overwriting a newer one.
	watchNews sync.Mutex
}

func (v *availability) probe(ctx context.Context) {
	options := v.probing
	options.OnChange = func(now kube.Availability) { v.changed(ctx, now) }
	saved, _ := loop.Ask(ctx, v.core, func(c *core) *api.Outage { return c.outage })
	if saved != nil && saved.Duration.Duration == 0 {
		options.OutageStart, options.OutageCause = saved.Start.Time, saved.Cause
	}
	probe, err := kube.NewProbe(v.client, options)
	if err != nil {
		v.health.Set(health.API, err)
		return
	}
	probe.Run(ctx)
}

func (v *availability) changed(ctx context.Context, now kube.Availability) {
	outage := now.Ended
	if now.Status == metav1.ConditionFalse {
		outage = &api.Outage{Start: metav1.NewTime(now.Since), Cause: now.Cause}
	}
	if outage != nil {
		v.core.Tell(ctx, func(c *core) { c.outage = outage })
		v.saveNow(ctx)
	}
	switch now.Status {
	case metav1.ConditionFalse:
		v.health.Set(health.API, errors.New("since "+timestamp(outage.Start)+": "+outage.Cause))
	case metav1.ConditionTrue:
		v.health.Set(health.API, nil)
	case metav1.ConditionUnknown:
	}
	v.connection.Raise()
	if ended := now.Ended; ended != nil {
		v.health.WarnOnNode("APIOutage", fmt.Sprintf(
			"the Petiole agent could not use the API server for %s, from %s: %s",
			ended.Duration.Round(time.Second), timestamp(ended.Start), ended.Cause))
	}
}

func timestamp(t metav1.Time) string { return t.UTC().Format(time.RFC3339) }

func (v *availability) watchesChanged() {
	v.connection.Raise()
	v.watchNews.Lock()
	defer v.watchNews.Unlock()
	failures := v.client.WatchErrors()
	for _, name := range slices.Sorted(maps.Keys(failures)) {
		if !errors.Is(failures[name], kube.ErrNotSynced) {
			v.health.Set(health.Watches, fmt.Errorf("watching %s: %w", name, failures[name]))
			return
		}
	}
	v.health.Set(health.Watches, nil)
}

// followConnection tells the inventory whether shared slots can be claimed.
func (v *availability) followConnection(ctx context.Context) {
	for v.connection.Wait(ctx) {
		online := !v.health.Get(health.API).Failed() && v.client.WatchErrors()["instances"] == nil
		v.core.Tell(ctx, func(c *core) { c.inventory.SetOnline(online) })
	}
}
