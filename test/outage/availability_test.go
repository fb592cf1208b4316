//go:build e2e

package outage

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

func waitRequests(a *side, f *front, since time.Time, wanted func(request) bool, count int) (requests []request) {
	a.Eventually(fmt.Sprint(count, " requests"), func() error {
		requests = f.since(since, wanted)
		if len(requests) < count {
			return fmt.Errorf("there are %d", len(requests))
		}
		return nil
	})
	return requests
}

func TestABlipChangesNothingAndAnOutageIsToldOnce(t *testing.T) {
	a := newSide(t, cluster.Parallel(t))
	s := a.Scenario
	// The grace time is long enough to see the state that comes before it.
	a.flags = []string{"--probe-interval=1s", "--outage-grace=8s"}
	f := newFront(a)
	s.Configure(s.Namespace, 1, lab.Echo("a"))
	a.start()
	waitHealthy(s, a)
	waitReport(s, s.Namespace, api.ReasonDevicesFound)
	waitRequests(a, f, time.Now(), request.isProbe, 2)

	quiet := len(a.AgentLog())
	f.failOneProbe()
	waitRequests(a, f, time.Now(), request.isProbe, 12)
	if logged := warnings(a.AgentLog()[quiet:]); len(logged) > 0 {
		t.Errorf("a blip was logged: %q", logged)
	}
	status, err := s.AgentStatuses().Get(s.Node)
	s.Must(err)
	if status.Status.LastOutage != nil {
		t.Errorf("a blip counts as an outage: %+v", status.Status.LastOutage)
	}

	quiet, began := len(a.AgentLog()), time.Now()
	end := f.answer(http.StatusServiceUnavailable)
	since := waitOutage(s, a, "is failing")
	isList := func(r request) bool { return strings.HasSuffix(r.url.Path, "/configurations") && !r.isProbe() }
	tries := waitRequests(a, f, began, isList, 8)
	last := tries[len(tries)-1].at.Sub(tries[len(tries)-2].at)
	if last < time.Second {
		t.Errorf("the watch's eighth try came %s after the seventh", last)
	}
	inTime(t, "the longest back-off", last, 7*time.Second)
	checkNoLineTwice(t, a.AgentLog()[quiet:])

	s.Must(a.kill())
	a.start()
	// Failures count per process, but the outage's start is kept.
	s.Eventually("the new agent not to know yet", func() error { return gaugeIs(a, "petiole_api_available", -1) })
	if again := waitOutage(s, a, "is failing"); again != since {
		t.Errorf("the outage began at %s, and after a restart at %s", since, again)
	}
	end()
	waitOutageReported(s, since, "is failing")
	waitHealthy(s, a)
}

// warnings leaves out their times, and those about a Configuration, which may be another test's.
func warnings(log string) (found []string) {
	for line := range strings.Lines(log) {
		if _, warning, is := strings.Cut(line, "level=WARN "); is && !strings.Contains(warning, " configuration=") {
			found = append(found, warning)
		}
	}
	return found
}

func checkNoLineTwice(t *testing.T, log string) {
	t.Helper()
	var seen []string
	for _, line := range warnings(log) {
		if slices.Contains(seen, line) {
			t.Errorf("logged again: %s", line)
		}
		seen = append(seen, line)
	}
	if count := strings.Count(log, "the API is unavailable"); count != 1 {
		t.Errorf("the outage was logged %d times", count)
	}
}

// No other test uses the agent of node1 while this one runs.
func TestAnIdleAgentAsksLittleAndWritesNothing(t *testing.T) {
	s := cluster.Parallel(t)
	found, none, broken := s.Namespace, s.Namespace+"-none", s.Namespace+"-broken"
	created := s.Configure(found, 1, lab.Echo("a", "b"))
	s.Configure(none, 1, lab.Udev(`KERNEL=="no-such-device"`))
	s.Configure(broken, 1, lab.Udev(`KERNEL=`))
	s.RunPod("holder", lab.Requests{"akri.sh/" + instanceName(s, found, "a"): 1})
	s.Instances().Wait(instanceName(s, found, "a"), "to name its holder", func(i *api.Instance) bool {
		return len(i.Status.Holders) == 1 && i.Status.Holders[0].Pod != ""
	})
	if r := waitReport(s, found, api.ReasonDevicesFound); r.Devices != 2 || r.UID != created.UID || r.ObservedGeneration != 1 || r.ResourceName != "akri.sh/"+found {
		t.Errorf("the report is %+v", r)
	}
	waitReport(s, none, api.ReasonNothingMatched)
	if r := waitReport(s, broken, api.ReasonInvalid); !strings.Contains(r.Message, "udevRules") {
		t.Errorf("the report does not say what is wrong: %+v", r)
	}
	waitHealthy(s, s)
	before := s.AgentStatuses().Wait(s.Node, "to have a version, its Node as owner, and its conditions", func(a *api.AgentStatus) bool {
		isNot := func(kind string) bool { return !meta.IsStatusConditionTrue(a.Status.Conditions, kind) }
		return a.Status.Version != "" && len(a.OwnerReferences) == 1 && a.OwnerReferences[0].Name == s.Node && len(a.Status.Configurations) == 3 &&
			meta.IsStatusConditionFalse(a.Status.Conditions, api.ConditionConfigurationsServed) &&
			!slices.ContainsFunc([]string{api.ConditionAPIAvailable, api.ConditionAPISynced, api.ConditionKubeletConnected, api.ConditionStateSaved}, isNot)
	})

	// What must not happen has no condition to wait for. The first seconds are for the last Events.
	minutes := lab.Rounds(3)
	from := time.Now().Add(10 * time.Second)
	until := from.Add(time.Duration(minutes) * time.Minute)
	time.Sleep(time.Until(until) + time.Second)
	calls, watches := audited(s, from, until)
	t.Logf("in %d minutes: %d requests, and %d watches renewed", minutes, len(calls), watches)
	if len(calls) == 0 || len(calls) > 2*minutes || watches > 4 {
		t.Errorf("the requests were %q", calls)
	}
	if after, err := s.AgentStatuses().Get(s.Node); err != nil || after.ResourceVersion != before.ResourceVersion {
		t.Error(errors.Join(errors.New("the AgentStatus was written without a change"), err))
	}
}

// audited returns what the node's agent asked of the API server in a span of time.
func audited(s *lab.Scenario, from, until time.Time) (calls []string, watches int) {
	log, err := os.ReadFile(s.Dir + "/cp/audit.jsonl")
	s.Must(err)
	for line := range strings.Lines(string(log)) {
		var entry struct {
			Stage, Verb, RequestURI  string
			RequestReceivedTimestamp time.Time
		}
		if !strings.Contains(line, `node-name":["`+s.Node+`"]`) || !strings.Contains(line, ":"+lab.AgentName+`"`) || json.Unmarshal([]byte(line), &entry) != nil {
			continue
		}
		switch at := entry.RequestReceivedTimestamp; {
		case at.Before(from) || !at.Before(until):
		case entry.Verb != "watch":
			calls = append(calls, entry.Verb+" "+entry.RequestURI)
		case entry.Stage == "ResponseStarted":
			watches++
		}
	}
	return calls, watches
}
