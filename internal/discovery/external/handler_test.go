package external

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/petiole/petiole/internal/discovery/external/protocol"
	"github.com/petiole/petiole/internal/testkit/handlertest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

func TestEndpointsAreUnitedAndOutliveADeath(t *testing.T) {
	r := newRig(t).start()
	first := r.serve("1.sock", listing("a", "both"))
	run := r.discover()
	lists(run, "a both", "")
	second := r.serve("2.sock", listing("b", "both"))
	lists(run, "a b both", "")
	first.stop()
	lists(run, "a b both", "1.sock: it cannot be reached")
	second.stop()
	fails(run, "2.sock: it cannot be reached")
	r.serve("1.sock", silent)
	if err := fails(run, "has sent no list").Err; !errors.Is(err, ErrSilent) {
		t.Errorf("%v is not marked as silence", err)
	}
	r.serve("2.sock", listing("c"))
	lists(run, "a both c", "has sent no list")
	neverLacked(t, run, "a")
}

func TestRegisteringAgainOpensNoSecondStream(t *testing.T) {
	r := newRig(t).start()
	p := r.serve("1.sock", listing("a"))
	run := r.discover()
	lists(run, "a", "")
	for range 5 {
		must(t, r.register(p.registration))
	}
	p.registration.Shared = true
	must(t, r.register(p.registration))
	run.Until("a shared device", func(result discovery.Result) bool { return result.Devices[0].Shared })
	if calls := p.calls.Load(); calls != 1 {
		t.Errorf("there were %d calls", calls)
	}
}

func TestEndpointsThatAreGoneForGood(t *testing.T) {
	r := newRig(t)
	r.timing.replaced, r.timing.abandoned = 300*time.Millisecond, time.Second
	old := r.start().serve("old.sock", listing("a", "b"))
	run := r.discover()
	lists(run, "a b", "")
	old.stop()
	next := r.serve("new.sock", listing("a"))
	lists(run, "a", "")
	neverLacked(t, run, "a")
	eventually(t, "the file to forget it", func() bool { return !strings.Contains(r.saved(), "old.sock") })
	next.stop()
	fails(run, "new.sock")
	lists(run, "", `no handler "x" is running`)
	r.serve("new.sock", listing("c"))
	lists(run, "c", "")
}

func TestAgentRestart(t *testing.T) {
	r := newRig(t).start()
	r.serve("1.sock", listing("a"))
	r.serve("idle.sock", silent)
	second := r.serve("2.sock", listing("b"))
	before := r.discover()
	lists(before, "a b", "idle.sock")
	before.Stop()
	r.stop()

	r.load() // Run is never called, and nobody registers.
	lists(r.discover(), "a b", "idle.sock")

	second.stop()
	r.load()
	run := r.discover()
	lists(run, "a", "idle.sock")
	neverLacked(t, run, "b")

	r.timing.replaced = 300 * time.Millisecond
	r.load()
	r.discover().Until("a whole list", func(got discovery.Result) bool { return ids(got) == "a" && !got.Partial })
}

func TestADeviceLeavesWhileAnotherEndpointIsUnheard(t *testing.T) {
	r := newRig(t).start()
	unplugged := make(chan struct{})
	r.serve("1.sock", func(ctx context.Context, request discovery.Request, send func([]*protocol.Device) error) error {
		_ = send([]*protocol.Device{{Id: "a"}})
		select {
		case <-ctx.Done():
		case <-unplugged:
		}
		return listing()(ctx, request, send)
	})
	second := r.serve("2.sock", listing("b"))
	lists(r.discover(), "a b", "")
	second.stop()
	run := r.discover()
	lists(run, "a", "2.sock")
	close(unplugged)
	if got := lists(run, "", "2.sock"); !got.Partial || !reflect.DeepEqual(got.Gone, []api.Identity{{Port: "a"}}) {
		t.Errorf("got %+v", got)
	}
}

func TestAHandlerThatAnswersWithErrorsIsKept(t *testing.T) {
	r := newRig(t)
	r.timing.replaced, r.timing.abandoned = 0, 0
	p := r.start().serve("1.sock", func(_ context.Context, request discovery.Request, _ func([]*protocol.Device) error) error {
		return status.Errorf(codes.InvalidArgument, "bad\n%s for %s", request.Details, request.Properties["password"])
	})
	run := handlertest.StartRequest(t, r.Handler("x"), discovery.Request{Details: "colour", Properties: map[string][]byte{"password": []byte("hunter2\n")}})
	eventually(t, "retries", func() bool { return p.calls.Load() >= 3 })
	fails(run, `rejects spec.discoveryHandler.discoveryDetails: bad\ncolour for [hidden]`)
	if results := run.Results(); len(results) != 1 {
		t.Errorf("one fault gave %+v", results)
	}
}

func TestASecretThatHoldsAnotherIsHiddenWhole(t *testing.T) {
	f := &feed{request: discovery.Request{Properties: map[string][]byte{"user": []byte("admin"), "password": []byte("admin4711")}}}
	for range 100 { // A map's order is random.
		if got := f.explain(errors.New("admin:admin4711 is wrong")).Error(); !strings.HasSuffix(got, " [hidden]:[hidden] is wrong") {
			t.Fatal(got)
		}
	}
}

func TestAListStandsWhenItsCallEndsWell(t *testing.T) {
	r := newRig(t).start()
	p := r.serve("1.sock", func(_ context.Context, _ discovery.Request, send func([]*protocol.Device) error) error {
		return send([]*protocol.Device{{Id: "a"}})
	})
	run := r.discover()
	eventually(t, "more calls", func() bool { return p.calls.Load() >= 3 })
	lists(run, "a", "")
}

func TestNonsenseHarmsOnlyItsDevice(t *testing.T) {
	type specs = []*protocol.DeviceSpec
	good := &protocol.Device{Id: "good", DeviceSpecs: specs{{HostPath: "/dev//a", Permissions: "wr"}}, Mounts: []*protocol.Mount{{HostPath: "/h", ContainerPath: "/c/", ReadOnly: true}}}
	want := []discovery.Device{{
		ID: "good", Identity: api.Identity{Port: "good"},
		Nodes:  []discovery.Node{{Role: "/dev/a", Path: "/dev/a", ContainerPath: "/dev/a", Permissions: "rw", Common: true}},
		Mounts: []discovery.Mount{{HostPath: "/h", ContainerPath: "/c", ReadOnly: true}},
	}}
	for warning, bad := range map[string]*protocol.Device{
		"its ID must be":       {},
		`"a\x00"`:              {Id: "a\x00"},
		"the same ID":          {Id: "good"},
		"environment variable": {Id: "a", Properties: map[string]string{"a=b": ""}},
		"not all UTF-8":        {Id: "a", Properties: map[string]string{"a": "\xff"}},
		`"dev/a" must be`:      {Id: "a", DeviceSpecs: specs{{HostPath: "dev/a"}}},
		`"/a/../b" must be`:    {Id: "a", Mounts: []*protocol.Mount{{HostPath: "/a", ContainerPath: "/a/../b"}}},
		"a container's /":      {Id: "a", Mounts: []*protocol.Mount{{HostPath: "/"}}},
		`permissions is "x"`:   {Id: "a", DeviceSpecs: specs{{HostPath: "/dev/a", Permissions: "x"}}},
		"the limit is 256":     {Id: "a", DeviceSpecs: slices.Repeat(specs{{}}, 257)},
	} {
		got := checkList([]*protocol.Device{good, bad})
		if !reflect.DeepEqual(got.devices, want) || len(got.refusals) != 1 || !strings.Contains(got.refusals[0], warning) {
			t.Errorf("%s: got %+v", warning, got)
		}
	}
	r := newRig(t).start()
	r.serve("1.sock", sending(append(slices.Repeat([]*protocol.Device{{}}, 9), good)...))
	lists(r.discover(), "good", "4 more devices are not offered")
}

func TestBadUTF8HarmsOnlyItsDeviceOnTheWire(t *testing.T) {
	r := newRig(t).start()
	r.serve("1.sock", sending(&protocol.Device{Id: "bad", Properties: map[string]string{"a": "\xff"}}, &protocol.Device{Id: "good"}))
	lists(r.discover(), "good", "not all UTF-8")
}

func TestAListOfTooManyDevicesEndsItsCall(t *testing.T) {
	r := newRig(t).start()
	ended := make(chan struct{}, 100)
	p := newPod(t).run(func(ctx context.Context, request discovery.Request, send func([]*protocol.Device) error) error {
		defer func() { ended <- struct{}{} }()
		return sending(slices.Repeat([]*protocol.Device{{}}, 10_001)...)(ctx, request, send)
	})
	must(t, r.register(p.registration)) // A NETWORK handler's connection outlives the call.
	fails(r.discover(), "more than 10000 devices")
	eventually(t, "the call to end", func() bool { return len(ended) > 0 })
}

func TestAHugeListIsAnError(t *testing.T) {
	r := newRig(t).start()
	r.serve("1.sock", listing(strings.Repeat("a", protocol.MaxMessageBytes)))
	fails(r.discover(), "larger than max")
}

func TestAFloodIsThinnedToItsLastList(t *testing.T) {
	r := newRig(t).start()
	r.serve("1.sock", func(ctx context.Context, request discovery.Request, send func([]*protocol.Device) error) error {
		for i := range 500 {
			_ = send([]*protocol.Device{{Id: strconv.Itoa(i)}})
		}
		return silent(ctx, request, send)
	})
	began, run := time.Now(), r.discover()
	lists(run, "499", "")
	if results, most := len(run.Results()), 1+int(time.Since(began)/reportGap); results > most {
		t.Errorf("there were %d results, not at most %d", results, most)
	}
}
