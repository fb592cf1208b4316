package agent

import (
	"context"
	"log/slog"
	"os"
	"sync"
	"testing"

	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
	"github.com/petiole/petiole/pkg/handler"
)

func (r *rig) handlersDir() string {
	dir, err := os.MkdirTemp("", "handlers") //nolint:usetesting // A test's own directory is too long for a socket.
	r.must(err)
	r.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// serveExternal runs a handler that has one device, with this ID.
func (r *rig) serveExternal(dir, name, id string) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() {
		options := handler.Options{Name: name, Dir: dir, Log: slog.New(slog.DiscardHandler)}
		if err := handler.Serve(ctx, options, &bus{changed: make(chan struct{}), devices: []discovery.Device{{ID: id}}}); err != nil {
			r.Error(err)
		}
	})
	stop = func() { cancel(); serving.Wait() }
	r.Cleanup(stop)
	return stop
}

func TestExternalHandlerMayComeLateAndDie(t *testing.T) {
	r := newRig(t)
	dir := r.handlersDir()
	withDir := func(o *Options) { o.HandlersDir = dir }
	r.configure("echo", 1, "")
	apitest.Edit(r.api, apitest.Configurations, inDefault("echo"), func(c *api.Configuration) { c.Spec.DiscoveryHandler.Name = "sensors" })
	p := r.start(withDir)
	r.waitEvent("NoHandler", `"sensors" is not one of bus`)
	stop := r.serveExternal(dir, "sensors", "foo0")
	r.waitHealthy(own, 1)

	stop()
	r.waitCondition(api.ConditionConfigurationsServed, string(api.ReasonDiscoveryFailed))
	p.stop()
	r.start(withDir)
	r.waitHealthy(own, 1) // A dead handler removes nothing.
	r.serveExternal(dir, "sensors", "foo1")
	r.waitHealthy(own, 0)
	r.waitHealthy(pooled, 1)
}

func TestExternalHandlerReplacesABuiltInOneOnlyWhenAllowed(t *testing.T) {
	r := newRig(t)
	dir := r.handlersDir()
	r.configure("echo", 1, "")
	r.serveExternal(dir, "bus", "foo1")
	p := r.start(func(o *Options) { o.HandlersDir = dir })
	r.waitCondition(api.ConditionHandlersRegistered, "RegistrationFailing")
	r.waitHealthy(own, 1)
	r.waitHealthy(pooled, 1)
	p.stop()
	r.start(func(o *Options) { o.HandlersDir, o.ReplaceHandlers, o.LocalHandlers = dir, []string{"bus"}, nil })
	r.waitHealthy("akri.sh/echo-"+api.Digest("foo1", testNode, api.DigestBytes), 1)
	r.waitHealthy(pooled, 1)
}
