//go:build e2e

// Package chaos injects a seeded series of faults while pods and Configurations come and go.
package chaos

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/petiole/petiole/test/lab"
)

const (
	smokeFaults, maxFaults = 3, 1000
	// A change that has not arrived this long after its fault ended is lost.
	lostAfter = 60 * time.Second
	// Every so many faults the pods are stopped, to see that all slots come free.
	drainEvery = 25
	// A run ends early once it has found this much, since each finding can cost a minute.
	enoughFindings = 3
)

// cluster is set once, before any test runs.
var cluster *lab.Lab

func TestMain(m *testing.M) { os.Exit(lab.Main(m, &cluster)) }

func setting(t *testing.T, name string, fallback, limit uint64) uint64 {
	value, err := strconv.ParseUint(cmp.Or(os.Getenv(name), fmt.Sprint(fallback)), 10, 64)
	if err != nil || value < 1 || value > limit {
		t.Fatalf("%s is %q; it must be a number from 1 to %d", name, os.Getenv(name), limit)
	}
	return value
}

type tally struct {
	converged                             map[string][]time.Duration
	rolledOut                             []time.Duration
	crashes, lostUpdates, stale, replaced int
}

func TestChaos(t *testing.T) {
	seed, count := setting(t, "CHAOS_SEED", 1, 1<<62), int(setting(t, "CHAOS_FAULTS", smokeFaults, maxFaults))
	s := cluster.Serial(t)
	random := rand.New(rand.NewPCG(seed, 0))
	w, b := newWorld(s), newBrokers(s)
	s.Must(within(lostAfter, w.converged))
	s.Must(within(lostAfter, b.converged))
	holders := watchHolders(s, w.capacities())
	pods := startChurn(w, rand.New(rand.NewPCG(seed, 1)))
	results, began := tally{converged: map[string][]time.Duration{}}, time.Now()
	defer func() { results.report(t, seed, time.Since(began), holders, pods) }()

	for i := 1; i <= count && results.crashes+results.lostUpdates+results.stale < enoughFindings; i++ {
		f, node := pickFault(random, b), s.On(nodes()[random.IntN(2)])
		length := time.Duration(500+random.IntN(2500)) * time.Millisecond
		anchors := w.anchors()
		var changed string
		f.inject(node, length, func() { changed = w.change(random); b.change() })
		ended := time.Now()
		err := within(lostAfter, w.converged)
		took := time.Since(ended)
		results.converged[f.name] = append(results.converged[f.name], took)
		t.Logf("%s %3d %s, %s; %s: %.1f s", ended.UTC().Format(time.TimeOnly), i, f.name, node.Node, changed, took.Seconds())
		if err != nil {
			results.lostUpdates++
			t.Errorf("lost update: %v", err)
		} else if now := w.anchors(); !maps.Equal(anchors, now) {
			results.replaced++
			t.Errorf("untouched Instances were replaced: %v, then %v", anchors, now)
		}
		if err := within(lab.Patience, b.converged); err != nil {
			results.lostUpdates++
			t.Errorf("lost update of the brokers: %v", err)
		}
		results.rolledOut = append(results.rolledOut, time.Since(ended))
		results.crashes += crashes(t, s) + b.controller.Check()
		if i%drainEvery == 0 || i == count {
			if err := pods.drain(); err != nil {
				results.stale++
				t.Errorf("stale claim: %v", err)
			}
		}
	}
}

// crashes counts the restarts that no fault caused. A recovered panic ends the run.
func crashes(t *testing.T, s *lab.Scenario) (count int) {
	for _, node := range nodes() {
		agent := s.On(node)
		if restarts := agent.WaitAgent(); restarts > 0 {
			count += int(restarts)
			t.Errorf("the agent on %s crashed:\n%s", node, agent.AgentPod().Status.ContainerStatuses[0].LastTerminationState.Terminated)
		}
		if panics, _ := agent.Metric("petiole_panics_total"); panics > 0 {
			t.Fatalf("the agent on %s recovered from %v panics", node, panics)
		}
	}
	return count
}

// within polls until check succeeds, and otherwise returns its last error.
func within(limit time.Duration, check func() error) error {
	for deadline := time.Now().Add(limit); ; time.Sleep(100 * time.Millisecond) {
		if err := check(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

func (r *tally) report(t *testing.T, seed uint64, took time.Duration, holders *holderWatch, pods *churn) {
	var text strings.Builder
	var all []time.Duration
	row := func(name string, times []time.Duration) {
		slices.Sort(times)
		if len(times) > 0 {
			fmt.Fprintf(&text, "%-28s %5d %7.1f %7.1f %7.1f\n", name, len(times),
				times[len(times)/2].Seconds(), times[len(times)*95/100].Seconds(), times[len(times)-1].Seconds())
		}
	}
	fmt.Fprintf(&text, "%-28s %5s %7s %7s %7s\n", "seconds to converge", "count", "median", "95%", "most")
	for _, name := range slices.Sorted(maps.Keys(r.converged)) {
		row(name, r.converged[name])
		all = append(all, r.converged[name]...)
	}
	row("all", all)
	row("brokers and status, all", r.rolledOut)
	granted, doubles := holders.findings()
	t.Logf("seed %d, %s\n%sfaults injected: %d\ncrashes: %d\nlost updates: %d\ndouble grants: %d\nstale claims: %d\n"+
		"untouched Instances replaced: %d\npods that held a device: %d\npods refused at admission: %d",
		seed, took.Round(time.Second), &text, len(all), r.crashes, r.lostUpdates, len(doubles), r.stale, r.replaced, granted, pods.refused.Load())
	for _, double := range doubles {
		t.Error("double grant:", double)
	}
	if granted < len(all)/4 {
		t.Errorf("only %d pods held a device, which proves nothing about grants", granted)
	}
}

func TestTheChecksCanFail(t *testing.T) {
	s := cluster.Serial(t)
	w := newWorld(s)
	s.Must(within(lostAfter, w.converged))

	// One pod is granted the only slot, and another acts as if it had been.
	holders := watchHolders(s, w.capacities())
	for name, requests := range map[string]lab.Requests{"granted": {w.resource(single): 1}, "pretender": nil} {
		s.CreatePod(name, requests, holdFor(time.Minute, single))
	}
	s.Eventually("the double grant to be seen", func() error {
		if granted, doubles := holders.findings(); len(doubles) == 0 {
			return fmt.Errorf("there are %d holders", granted)
		}
		return nil
	})
	if w.unclaimed() == nil {
		t.Error("the granted pod's claim went unseen")
	}

	s.Must(s.SendAgent("SIGSTOP"))
	resume := s.Undo(func() error { return s.SendAgent("SIGCONT") })
	w.change(rand.New(rand.NewPCG(1, 0)))
	if within(2*time.Second, w.converged) == nil {
		t.Error("an update that the agent cannot have applied was not found lost")
	}
	resume()
	s.Must(within(lostAfter, w.converged))
}
