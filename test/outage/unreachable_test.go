//go:build e2e

package outage

import (
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/petiole/petiole/pkg/kube"
	"github.com/petiole/petiole/test/lab"
)

// begin starts a fault, and returns its end.
type begin func() (end func())

type apiFault struct {
	title, cause string
	deadline     time.Duration
	// rig puts a proxy before a side agent that has not started.
	rig func(*side) begin
}

func apiFaults() []apiFault {
	answering := func(status int) func(*side) begin {
		return func(a *side) begin {
			f := newFront(a)
			return func() func() { return f.answer(status) }
		}
	}
	// The server checks credentials only when a watch opens, so the open ones are closed.
	denying := func(deny, allow func(*side)) func(*side) begin {
		return func(a *side) begin {
			w := newWire(a, false)
			return func() func() {
				deny(a)
				a.waitDenied()
				w.hangUp()
				return func() { allow(a) }
			}
		}
	}
	return []apiFault{
		{"401", "(401)", afterReturn, denying((*side).revokeToken, (*side).issueToken)},
		{"RBAC withdrawn", "(403)", afterReturn, denying((*side).withdrawRights, (*side).grantRights)},
		{"refused", "connection refused", afterReturn, func(a *side) begin { return newWire(a, false).refuse }},
		{"refused by the kubeconfig's proxy", "proxyconnect", afterReturn, func(a *side) begin { return newWire(a, true).refuse }},
		{"black hole, HTTP/2", "no answer", afterHeal, func(a *side) begin { return newWire(a, false).blackHole }},
		{"black hole, HTTP/1.1", "no answer", afterHeal, func(a *side) begin { a.http1 = true; return newWire(a, false).blackHole }},
		{"429", "(429)", afterReturn, answering(http.StatusTooManyRequests)},
		{"500", "is failing", afterReturn, answering(http.StatusInternalServerError)},
		{"503", "is failing", afterReturn, answering(http.StatusServiceUnavailable)},
	}
}

// waitDenied waits out the server's caches of tokens and rights.
func (a *side) waitDenied() {
	client := a.client()
	a.Eventually("the server to deny the agent", func() error {
		_, err := client.Configurations().List(a.Context(), kube.Selector{})
		if apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err) {
			return nil
		}
		return errors.Join(errors.New("it does not"), err)
	})
}

// victim is one agent with one fault.
type victim struct {
	apiFault
	*changes
	begin begin
	// start is set for an agent that first starts during the fault.
	start func()

	end     func()
	ended   time.Time
	arrival func() time.Time
}

func TestChangesDuringAnOutageArriveAfterIt(t *testing.T) {
	s := cluster.Serial(t)
	var victims []*victim
	for _, fault := range apiFaults() {
		running, late := newSide(t, s), newSide(t, s)
		v := &victim{apiFault: fault, begin: fault.rig(running)}
		running.start()
		v.changes = prepareChanges(running.Scenario, running, true)
		fault.title += ", from the start"
		victims = append(victims, v, &victim{apiFault: fault, begin: fault.rig(late), start: late.start, changes: prepareChanges(late.Scenario, late, false)})
	}
	one, two := s.On(lab.Node1), s.On(lab.Node2)
	victims = append(victims,
		&victim{apiFault: apiFault{title: "DaemonSet, refused", deadline: afterReturn}, changes: prepareChanges(one, one, true),
			begin: one.Refuse},
		&victim{apiFault: apiFault{title: "DaemonSet, cut off", deadline: afterHeal}, changes: prepareChanges(two, two, true),
			begin: func() func() { return s.Disturb("cut", "heal", lab.Node2) }})

	for _, v := range victims {
		v.end = v.begin()
		if v.start != nil {
			v.start()
		}
	}
	before := version(s)
	for _, v := range victims {
		v.make()
	}
	s.Compact()
	s.Disturb("kill", "start", "cp", "apiserver")()
	checkHistoryIsGone(s, before)

	for _, v := range victims {
		// The DaemonSet has the default timers, which take up to a minute.
		if _, isSide := v.agent.(*side); isSide || lab.Full() {
			waitOutage(v.s, v.agent, v.cause)
		}
		// One that knows no Configuration yet must not pass for ready; one that serves must.
		if status, body, _ := v.agent.AgentGet("/readyz"); (status == http.StatusOK) != (v.start == nil) {
			t.Errorf("%s: /readyz says %d %s", v.title, status, body)
		}
		if err := v.checkStillServing(); err != nil && v.start == nil {
			t.Errorf("%s: %v", v.title, err)
		}
	}
	for _, v := range victims {
		v.end()
		v.ended, v.arrival = time.Now(), v.timeApplied(t)
	}
	for _, v := range victims {
		inTime(t, v.title, v.arrival().Sub(v.ended), v.deadline)
	}
	for _, v := range victims {
		waitHealthy(v.s, v.agent)
		if v.start == nil {
			v.checkUntouched(t)
		}
	}
}

func version(s *lab.Scenario) string {
	list, err := s.Dynamic.Resource(lab.Resource("configurations")).List(s.Context(), metav1.ListOptions{Limit: 1})
	s.Must(err)
	return list.GetResourceVersion()
}

func checkHistoryIsGone(s *lab.Scenario, version string) {
	s.Eventually("an old watch to be refused", func() error {
		stream, err := s.Dynamic.Resource(lab.Resource("configurations")).Watch(s.Context(), metav1.ListOptions{ResourceVersion: version})
		if err != nil {
			return err
		}
		defer stream.Stop()
		if event := <-stream.ResultChan(); event.Type != watch.Error || !apierrors.IsResourceExpired(apierrors.FromObject(event.Object)) {
			return fmt.Errorf("it gives %v", event)
		}
		return nil
	})
}

func TestOnlyTheOldConnectionIsDead(t *testing.T) {
	t.Parallel()
	for name, http1 := range map[string]bool{"HTTP2": false, "HTTP1": true} {
		t.Run(name, func(t *testing.T) {
			a := newSide(t, cluster.Parallel(t))
			a.http1 = http1
			w := newWire(a, false)
			a.start()
			c := prepareChanges(a.Scenario, a, true)
			w.silence()
			died := time.Now()
			c.make()
			a.Must(c.checkStillServing())
			inTime(t, name, c.timeApplied(t)().Sub(died), afterSilence)
			waitHealthy(a.Scenario, a)
			c.checkUntouched(t)
		})
	}
}
