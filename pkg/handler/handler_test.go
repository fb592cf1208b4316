package handler_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/petiole/petiole/internal/discovery/external"
	"github.com/petiole/petiole/internal/testkit/handlertest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
	"github.com/petiole/petiole/pkg/handler"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// echo does what its details say.
type echo struct{}

func (echo) Validate(details string) ([]string, error) {
	if details == "invalid" {
		return nil, errors.New("no good")
	}
	return nil, nil
}

func (echo) Discover(ctx context.Context, request discovery.Request, report func(discovery.Result)) error {
	switch request.Details {
	case "panic":
		panic("oops")
	case "fail":
		report(discovery.Result{Err: errors.New("bus is off")})
	case "partial":
		report(discovery.Result{Partial: true})
		<-ctx.Done()
		return nil
	}
	report(discovery.Result{Devices: []discovery.Device{{ID: string(request.Properties["id"]), Nodes: []discovery.Node{{Path: "/dev/a"}}}}})
	<-ctx.Done()
	return nil
}

func background(t *testing.T, work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

// agent remembers nothing, so the handler must register by itself.
func agent(t *testing.T, dir string) (discovery.Handler, func()) {
	known := make(chan string, 1)
	registry, err := external.New(external.Options{Dir: dir, StateDir: t.TempDir(), Log: slog.New(slog.DiscardHandler), OnChange: func(name string) { known <- name }})
	if err != nil {
		t.Fatal(err)
	}
	stop := background(t, registry.Run)
	select {
	case <-known:
	case <-time.After(10 * time.Second):
		t.Fatal("the handler did not register")
	}
	return registry.Handler("echo"), stop
}

func TestServe(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "h")
	background(t, func(ctx context.Context) {
		if err := handler.Serve(ctx, handler.Options{Name: "echo", Shared: true, Dir: dir, Log: slog.New(slog.DiscardHandler)}, echo{}); err != nil {
			t.Error(err)
		}
	})
	want := discovery.Device{
		ID: "a", Identity: api.Identity{Port: "a"}, Shared: true,
		Nodes: []discovery.Node{{Role: "/dev/a", Path: "/dev/a", ContainerPath: "/dev/a", Permissions: "rwm", Common: true}},
	}
	for range 2 {
		h, stop := agent(t, dir)
		for details, fault := range map[string]string{"invalid": "discoveryDetails: no good", "panic": "panic: oops", "fail": "bus is off"} {
			handlertest.Start(t, h, details).Until(fault, func(result discovery.Result) bool { return strings.Contains(fmt.Sprint(result.Err), fault) })
		}
		if got := handlertest.Start(t, h, "partial").First(); !errors.Is(got.Err, external.ErrSilent) {
			t.Errorf("a partial list reached the agent as %+v", got)
		}
		if err := os.Remove(filepath.Join(dir, "echo.sock")); err != nil {
			t.Fatal(err)
		}
		run := handlertest.StartRequest(t, h, discovery.Request{Properties: map[string][]byte{"id": []byte("a")}})
		if got := run.Count(1).Devices[0]; !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v", got)
		}
		stop()
	}
}

func TestBadOptions(t *testing.T) {
	for want, options := range map[string]handler.Options{
		"needs a name":        {},
		"without a slash":     {Name: "../a"},
		"too long":            {Name: strings.Repeat("a", 200)},
		"the agent can dial":  {Name: "a", Address: ":10000"},
		"must be a host and ": {Name: "a", Address: "0.0.0.0:10000"},
	} {
		options.Dir = t.TempDir()
		if err := handler.Serve(t.Context(), options, echo{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
