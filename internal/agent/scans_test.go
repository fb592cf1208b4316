package agent

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/petiole/petiole/internal/discovery/scan"
	"github.com/petiole/petiole/internal/discovery/scan/unit"
	"github.com/petiole/petiole/internal/kubectl/remote"
	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/internal/testkit/sysfstest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
	"github.com/petiole/petiole/pkg/kube"
)

// startScanning serves the Configuration echo, whose device is the sample's /dev/ttyUSB0.
func (r *rig) startScanning(tune ...func(*Options)) remote.Node {
	host := sysfstest.New(r, sysfstest.Options{}, sysfstest.Sample(r.T).Only("host", "cp2102", "conbee2"))
	r.configure("echo", 1, "")
	r.start(slices.Insert(tune, 0, func(options *Options) {
		options.HostRoot = host.Root
		options.NewHandlers = func() (discovery.Handlers, error) { return discovery.Handlers{"bus": &bus{}}, nil }
	})...)
	r.waitStatus("the device", func(report api.AgentReport) bool {
		return len(report.Configurations) == 1 && report.Configurations[0].Devices == 1
	})
	client, err := kube.NewClient(r.api.Config(), slog.New(slog.DiscardHandler))
	r.must(err)
	r.Cleanup(client.Close)
	return remote.Node{Client: client, Name: r.node, Patience: patience}
}

func (r *rig) agentStatus() *api.AgentStatus {
	return apitest.Get[api.AgentStatus](r.api, apitest.AgentStatuses, api.Key{Name: r.node})
}

func (r *rig) waitNoScan() {
	r.Helper()
	r.eventually("the request and its answer to go", func() bool {
		status := r.agentStatus()
		return status.Spec.Scan == nil && status.Status.Scan == nil
	})
}

func (r *rig) putRequest(request api.ScanRequest) {
	apitest.Edit(r.api, apitest.AgentStatuses, api.Key{Name: r.node}, func(status *api.AgentStatus) { status.Spec.Scan = &request })
}

func TestScansTakeTurnsAndLeaveNothing(t *testing.T) {
	r := newRig(t)
	node := r.startScanning()
	var askers sync.WaitGroup
	askers.Go(func() {
		answer, err := node.Ask(t.Context(), scan.Question{List: &scan.List{}})
		configured := func(u unit.Unit) bool { return slices.Equal(u.Configurations, []api.Key{inDefault("echo")}) }
		if err != nil || len(answer.Units) != 2 || !configured(answer.Units[0]) || configured(answer.Units[1]) {
			t.Errorf("the list is %+v, %v", answer, err)
		}
	})
	askers.Go(func() {
		if answer, err := node.Ask(t.Context(), scan.Question{Suggest: "1cf1:0030"}); err != nil || !strings.Contains(answer.Suggestion.Details, "DE2000001") {
			t.Errorf("the suggestion is %+v, %v", answer, err)
		}
	})
	askers.Wait()
	r.waitNoScan()
	if watches := r.api.Watches(apitest.AgentStatuses); watches != 1 {
		t.Errorf("there are %d watches of AgentStatuses", watches)
	}
}

func TestAnAbandonedScanIsRemoved(t *testing.T) {
	r := newRig(t)
	r.startScanning(func(options *Options) { options.ScanKeep = 200 * time.Millisecond })
	r.putRequest(api.ScanRequest{Key: "no key", Question: "{"})
	r.waitNoScan()
}

// hung never reports, and counts its runs.
type hung struct{ running atomic.Int32 }

func (*hung) Validate(string) ([]string, error) { return nil, nil }

func (h *hung) Discover(ctx context.Context, request discovery.Request, _ func(discovery.Result)) error {
	if request.Details == "panic" {
		panic("boom")
	}
	h.running.Add(1)
	defer h.running.Add(-1)
	<-ctx.Done()
	return nil
}

func TestAScanEndsWithItsAskerAndHarmsNothing(t *testing.T) {
	r, handler := newRig(t), &hung{}
	node := r.startScanning(func(options *Options) {
		options.NewHandlers = func() (discovery.Handlers, error) { return discovery.Handlers{"hung": handler}, nil }
	})
	ctx, interrupt := context.WithCancel(t.Context())
	var asker sync.WaitGroup
	asker.Go(func() {
		if _, err := node.Ask(ctx, scan.Question{Try: []scan.Query{{Handler: "hung"}}}); err == nil {
			t.Error("it got an answer")
		}
	})
	r.eventually("the scan to run", func() bool { return handler.running.Load() == 1 })
	r.bus.plug()
	r.waitStatus("the report to go on", func(report api.AgentReport) bool { return report.Configurations[0].Devices == 0 })
	if r.agentStatus().Spec.Scan == nil {
		t.Error("the report dropped the request")
	}
	interrupt()
	asker.Wait()
	r.eventually("the scan to end", func() bool { return handler.running.Load() == 0 })

	if _, err := node.Ask(t.Context(), scan.Question{Try: []scan.Query{{Handler: "hung", Details: "panic"}}}); err == nil || !strings.Contains(err.Error(), "boom") {
		t.Errorf("a panic gives %v", err)
	}
	r.waitEvent("PanicRecovered", "in scan")
}

func TestAFloodOfRequestsIsPaced(t *testing.T) {
	r := newRig(t)
	var scanned atomic.Int32
	node := r.startScanning(func(options *Options) {
		options.NewHandlers = func() (discovery.Handlers, error) { scanned.Add(1); return discovery.Handlers{}, nil }
	})
	began := time.Now()
	for range 50 {
		asker, err := scan.NewAsker(scan.Question{Suggest: "/dev/ttyUSB0"})
		r.must(err)
		r.putRequest(asker.Request)
		_, err = node.Client.AgentStatuses().Get(t.Context(), api.Key{Name: r.node}) // The agent gets time to see each.
		r.must(err)
	}
	r.eventually("the last to be answered", func() bool {
		status := r.agentStatus()
		return status.Status.Scan != nil && status.Status.Scan.Key == status.Spec.Scan.Key
	})
	if most := scanBurst + int32(time.Since(began)/scanInterval); scanned.Load() > most {
		t.Errorf("%d scans ran; the limit is %d", scanned.Load(), most)
	}
}
