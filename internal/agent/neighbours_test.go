package agent

import (
	"bytes"
	"context"
	"net/http"
	"os"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/contract"
	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/pkg/api"
)

func reasonFor(report api.AgentReport, configuration string) api.Reason {
	at := slices.IndexFunc(report.Configurations, func(c api.ConfigurationReport) bool { return c.Name == configuration })
	if at < 0 {
		return ""
	}
	return report.Configurations[at].Reason
}

func TestARefusedInstanceConcernsItsOwnConfigurationAlone(t *testing.T) {
	r := newRig(t)
	r.serveEcho()
	undo := r.api.Fail(apitest.Match{Verb: "create", Resource: apitest.Instances}, http.StatusForbidden)
	r.configure("full", 1, "")
	r.waitStatus("the refusal", func(s api.AgentReport) bool {
		return reasonFor(s, "full") == api.ReasonInstanceNotWritten && reasonFor(s, "echo") == api.ReasonDevicesFound && contract.WhyUnreliable(&s) == ""
	})
	r.waitHealthy("akri.sh/full", 1)
	undo()
	r.waitStatus("the recovery", func(s api.AgentReport) bool { return reasonFor(s, "full") == api.ReasonDevicesFound })
}

func TestASavedSpecThatItsHandlerNowRefusesKeepsItsHolder(t *testing.T) {
	r := newRig(t)
	r.configure("echo", 2, "valid once")
	p := r.start()
	r.waitHealthy(own, 2)
	admission := r.runPod("web", own)
	p.stop()
	saved, err := os.ReadFile(r.stateFile())
	r.must(err)
	r.must(os.WriteFile(r.stateFile(), bytes.ReplaceAll(saved, []byte("valid once"), []byte(refusedDetails)), 0o600))
	r.api.Down()

	r.start()
	r.waitHealthy(own, 1)
	r.bus.plug(stick("foo0", "/dev/ttyUSB7"))
	r.eventually("the holder's link to follow its device", func() bool { return target(admission) == "/dev/ttyUSB7" })
}

func TestACountThatChangedDuringAnOutageIsSentAfterIt(t *testing.T) {
	r := newRig(t)
	r.serveEcho()
	r.eventually("the count", func() bool { return r.allocatable(pooled) == "1" })
	refused := make(chan struct{})
	markRefused := sync.OnceFunc(func() { close(refused) })
	undo := r.api.Intercept(apitest.Match{Verb: "patch", Resource: apitest.Nodes}, func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.WriteHeader(http.StatusServiceUnavailable)
		markRefused()
	})
	r.bus.plug()
	r.waitHealthy(pooled, 0)
	<-refused
	undo()
	r.eventually("the lower count", func() bool { return r.allocatable(pooled) == "0" })
}

func (r *rig) allocatable(resource corev1.ResourceName) string {
	count := apitest.Get[corev1.Node](r.api, apitest.Nodes, api.Key{Name: r.node}).Status.Allocatable[resource]
	return count.String()
}

func TestAStoppingAgentTellsTheSchedulerAndAdmitsThePodOnItsWay(t *testing.T) {
	r := newRig(t)
	r.putPod("late", pooled)
	p := r.serveEcho()
	r.eventually("the count", func() bool { return r.allocatable(pooled) == "1" })
	<-p.backends[0].HoldersKnown() // It has seen the pod.
	go p.stop()
	r.eventually("the counts to be withdrawn", func() bool { return r.allocatable(pooled) == "0" && r.allocatable(own) == "0" })
	_, err := r.kubelet.Admit(inDefault("late"), pooled, 1)
	r.must(err)
	r.endPod("late")
	<-p.exited
	if count := r.allocatable(pooled); count != "0" {
		t.Errorf("the count is back at %s", count)
	}
}

func TestAStoppingAgentWaitsLongerForTheSchedulerIfTheAPIServerIsSlow(t *testing.T) {
	const latency = 300 * time.Millisecond
	r := newRig(t)
	p := r.serveEcho()
	r.eventually("the count", func() bool { return r.allocatable(pooled) == "1" })
	r.api.Intercept(apitest.Match{Verb: "patch", Resource: apitest.Nodes}, func(w http.ResponseWriter, request *http.Request, next http.Handler) {
		async.Sleep(request.Context(), latency, nil)
		next.ServeHTTP(w, request)
	})
	began := time.Now()
	p.stop()
	// A binding takes several calls, each as slow as the patch.
	if served := time.Since(began); served < 5*latency {
		t.Errorf("the agent served for only %s", served)
	}
}

func TestASlowDiskDoesNotUseUpAnAllocatesLastTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), slowDisk/2)
		defer cancel()
		neverSaves := &saver{soon: async.NewSignal(), now: async.NewSignal()}
		neverSaves.saveNow(ctx)
		if ctx.Err() != nil {
			t.Error("the answer would come too late")
		}
	})
}
