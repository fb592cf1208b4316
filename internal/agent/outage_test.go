package agent

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/internal/testkit/kubelettest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

func TestLocalDevicesWorkWithoutTheAPIServer(t *testing.T) {
	r := newRig(t)
	p := r.serveEcho()
	uid := r.instance().UID
	r.api.Down()
	r.waitServed(p, "/metrics", "petiole_api_available 0")
	_, before := p.get("/readyz?verbose")
	p.stop()

	p = r.start()
	r.waitHealthy(own, 1)
	r.runPod("web", own)
	r.bus.plug(stick("foo0", "/dev/ttyUSB0"), stick("foo1", "/dev/ttyUSB1"))
	r.must(r.kubelet.Restart())
	r.waitHealthy(pooled, 1)
	r.runPod("db", pooled)
	// The outage's start survives the restart.
	_, since, _ := strings.Cut(before, "[-]api failed: ")
	r.waitServed(p, "/readyz?verbose", since[:len("since 2006-01-02T15:04:05Z")])
	r.waitServed(p, "/readyz?verbose", "\nready\n")

	r.configure("later", 1, "")
	r.api.Compact()
	r.api.Up()
	r.eventually("the new Configuration", func() bool { return len(r.kubelet.Devices("akri.sh/later")) == 2 })
	r.waitInstance("to catch up", func(i *api.Instance) bool { return len(i.Spec.DeviceUsage) == 1 && i.UID == uid })
	r.waitEvent("APIOutage", "could not use the API server for")
	r.waitStatus("the outage", func(s api.AgentReport) bool { return s.LastOutage != nil && s.LastOutage.Cause != "" })
}

func TestCorruptStateIsSetAsideAndClaimsAreRebuilt(t *testing.T) {
	r := newRig(t)
	p := r.serveEcho()
	r.runPod("web", pooled)
	r.waitInstance("to have the claim", func(i *api.Instance) bool { return len(i.Spec.DeviceUsage) == 1 })
	p.stop()
	r.must(os.WriteFile(r.stateFile(), []byte(`{"version":1,"configur`), 0o600))
	r.kubelet.ForgetHistory()

	r.start()
	r.waitEvent("StateFileSetAside", "state.json.aside-1")
	r.waitHealthy(own, 0)
	r.eventually("the holder to be saved again", func() bool {
		saved, _ := os.ReadFile(r.stateFile())
		return strings.Contains(string(saved), `"name":"web"`)
	})
	for _, list := range r.kubelet.Lists(own) {
		if list.Devices[0].Healthy {
			t.Fatal("the held slot was offered")
		}
	}
	r.endPod("web")
	r.waitHealthy(own, 1)
}

// lateBus makes its first scan only once open is closed.
type lateBus struct {
	*bus
	open chan struct{}
}

func (b lateBus) Discover(ctx context.Context, request discovery.Request, report func(discovery.Result)) error {
	async.Sleep(ctx, time.Hour, b.open)
	return b.bus.Discover(ctx, request, report)
}

func TestWithoutItsStateTheAgentLooksForAHeldDeviceBeforeItRefuses(t *testing.T) {
	// allocate offers the held ID again, to an agent whose scan is late.
	allocate := func(t *testing.T, meanwhile func(scan func())) error {
		r := newRig(t)
		p := r.serveEcho()
		held := r.runPod("web", pooled).IDs
		r.waitInstance("to have the claim", func(i *api.Instance) bool { return len(i.Spec.DeviceUsage) == 1 })
		p.stop()
		r.must(os.Remove(r.stateFile()))
		r.must(r.kubelet.WaitGone(t.Context(), pooled))

		late := lateBus{r.bus, make(chan struct{})}
		r.start(func(o *Options) { o.Handlers = discovery.Handlers{"bus": late} })
		r.waitHealthy(pooled, 1)
		meanwhile(func() { close(late.open) })
		_, err := r.kubelet.Allocate(pooled, held...)
		return err
	}
	t.Run("the scan comes", func(t *testing.T) {
		if err := allocate(t, func(scan func()) { time.AfterFunc(100*time.Millisecond, scan) }); err != nil {
			t.Error(err)
		}
	})
	t.Run("it does not", func(t *testing.T) {
		if err := allocate(t, func(func()) {}); !strings.Contains(fmt.Sprint(err), "is gone from node") {
			t.Errorf("the answer is %v", err)
		}
	})
}

func TestBrokenDiskIsReportedAndServingGoesOn(t *testing.T) {
	r := newRig(t)
	file := filepath.Join(r.stateDir, "file")
	r.must(os.WriteFile(file, nil, 0o600))
	r.stateDir = filepath.Join(file, "state")
	r.serveEcho()
	r.runPod("web", pooled)
	r.waitCondition(api.ConditionStateSaved, "StateNotSaved")
	r.must(os.Remove(file))
	r.waitCondition(api.ConditionStateSaved, "OK")
	if count := strings.Count(r.log.String(), `msg="check failed" check=state-file`); count != 1 {
		t.Errorf("the log says it %d times", count)
	}
}

func TestEarlyAgentServesFromTheStateFileAndHandsOver(t *testing.T) {
	r := newRig(t)
	r.serveEcho().stop()
	r.kubelet.Stop()
	r.must(os.RemoveAll(r.linkDir))
	early := func(o *Options) { o.Early = true }

	first := r.start(early)
	r.must(r.kubelet.Restart())
	r.waitHealthy(pooled, 1)
	admission := r.runPod("web", pooled)
	r.eventually("the link", func() bool { return target(admission) == "/dev/ttyUSB0" })

	r.kubelet.SetPodResources(kubelettest.PodResourcesEmpty) // Only the state file can tell of the claim.
	r.start()
	<-first.exited
	if got := target(admission); got != "/dev/ttyUSB0" {
		t.Errorf("after the handover the link leads to %q", got)
	}
	r.waitInstance("to have the claim", func(i *api.Instance) bool { return len(i.Spec.DeviceUsage) == 1 })
	r.waitHealthy(pooled, 1)
	<-r.start(early).exited // One that comes too late leaves at once.
}

func TestSecondFullAgentWaitsForTheFirst(t *testing.T) {
	r := newRig(t)
	first := r.serveEcho()
	second := r.start()
	r.waitServed(second, "/readyz", "waiting for another agent")
	if live, _ := second.get("/healthz"); live != http.StatusOK {
		t.Errorf("while it waits, /healthz gives %d", live)
	}
	first.stop()
	r.waitServed(second, "/readyz?verbose", "\nready\n")
	r.waitHealthy(pooled, 1)
}

func TestConfigurationRecreatedDuringAnOutageIsScannedAgain(t *testing.T) {
	r := newRig(t)
	r.serveEcho()
	r.api.Down()
	r.api.Delete(apitest.Configurations, inDefault("echo"))
	r.configure("echo", 2, "")
	r.api.Compact()
	r.api.Up()
	r.waitHealthy(pooled, 2)
}

func TestHolderThatIsAdoptedLateIsFreed(t *testing.T) {
	r := newRig(t)
	p := r.serveEcho()
	r.runPod("web", pooled)
	p.stop()
	r.stateDir = t.TempDir()
	r.api.Delete(apitest.Instances, inDefault("echo-fbcb99"))
	r.bus.plug()
	p = r.start()
	r.waitHealthy(pooled, 0)
	<-p.backends[0].HoldersKnown()
	r.endPod("web")
	r.bus.plug(stick("foo0", "/dev/ttyUSB0"))
	r.waitHealthy(own, 1)
}

func TestUnreadableReferenceDoesNotFreezeLocalLinks(t *testing.T) {
	r := newRig(t)
	r.configure("echo", 1, "")
	apitest.Edit(r.api, apitest.Configurations, inDefault("echo"), func(c *api.Configuration) {
		c.Spec.DiscoveryHandler.DiscoveryProperties = []api.DiscoveryProperty{
			{Name: "x", ValueFrom: &api.PropertySource{ConfigMapKeyRef: &api.KeyRef{Name: "none", Key: "k"}}},
		}
	})
	r.start()
	r.waitEvent("DiscoveryFailed", "ConfigMap default/none does not exist")
	r.waitHealthy(pooled, 1)
	admission := r.runPod("web", pooled)
	r.bus.plug(stick("other", "/dev/ttyUSB0"), stick("foo0", "/dev/ttyUSB1"))
	r.eventually("the link to follow", func() bool { return target(admission) == "/dev/ttyUSB1" })
}
