//go:build e2e

package chaos

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/petiole/petiole/test/lab"
)

const (
	smokeFaults, maxFaults = 30, 5000
	// Every so many faults the pods are stopped, to see that no slot has leaked.
	drainEvery = 500
	// A run ends early once it has found this much, since each finding can cost minutes.
	enoughFindings = 3
	upgrade        = "upgrade"
)

// A run with CHAOS_FAULTS begins on the last release, and has each slow fault. Without it, this is a smoke test.
func TestChaos(t *testing.T) {
	seed, count := setting(t, "CHAOS_SEED", 1, 1<<62), int(setting(t, "CHAOS_FAULTS", smokeFaults, maxFaults))
	long := os.Getenv("CHAOS_FAULTS") != ""
	s := cluster.Bare(t)
	if long {
		s.InstallReleased()
	} else {
		s.Install()
	}
	w := newWorld(t, s)
	r := &run{
		w: w, brokers: newBrokers(s), random: rand.New(rand.NewPCG(seed, 0)),
		journal: &journal{killed: map[string]bool{}}, restarted: map[program]bool{}, upgraded: !long,
	}
	w.addPluginKinds()
	var steps []func()
	if long {
		r.startResidents()
		steps = r.slowSteps()
	} else {
		w.addDRAKinds()
	}
	s.Must(within(lostAfter, func() error { return errors.Join(w.running(r.journal), w.converged(), r.brokers.converged()) }))
	anchors := w.anchors()
	pods, began := startChurn(w, rand.New(rand.NewPCG(seed, 1))), time.Now()
	defer func() {
		pods.stop()
		r.report(seed, time.Since(began), pods.intrusions, long)
	}()

	for done, drains := 0, 0; (r.journal.faults() < count || done < len(steps)) && len(r.findings) < enoughFindings; {
		switch faults := r.journal.faults(); {
		case done < len(steps) && faults >= count/20+done*count/len(steps):
			steps[done]()
			done++
		case faults >= (drains+1)*drainEvery && count-faults > drainEvery/2:
			r.drain(pods)
			drains++
		default:
			r.round(nil)
		}
	}
	r.drain(pods)
	if now := w.anchors(); !slices.Equal(anchors, now) {
		r.find(lostUpdate, fmt.Errorf("untouched Instances were replaced: %v, then %v", anchors, now))
	}
}

func (r *run) drain(pods *churn) {
	began := time.Now()
	if err := pods.drain(); err != nil {
		r.find(leakedSlot, err)
	}
	if err := within(lab.Patience, r.brokers.converged); err != nil {
		r.find(lostUpdate, fmt.Errorf("the brokers: %w", err))
	}
	r.w.t.Logf("%s: drained and filled in %.1f s", clock(time.Now()), time.Since(began).Seconds())
}

// slowSteps are the upgrade, and then a round with each slow fault.
func (r *run) slowSteps() []func() {
	nodes := r.w.s.Nodes
	steps := []func(){
		func() { r.round(r.longCut(oneOf(r.random, nodes))) },
		func() { r.round(r.reboot(oneOf(r.random, nodes))) },
		func() { r.round(r.killAPIServer()) },
	}
	r.random.Shuffle(len(steps), func(i, j int) { steps[i], steps[j] = steps[j], steps[i] })
	restore := func() {
		snapshot := r.w.s.SaveEtcd()
		r.round(nil)
		r.round(r.restore(snapshot))
	}
	// What a restore orphans takes minutes to be freed, so it does not come just before the last drain.
	return []func(){r.upgrade, steps[0], restore, steps[1], steps[2]}
}

func residentKinds() []string { return []string{"sticks", "camera"} }

// startResidents runs the pods that must keep their devices through the upgrade.
func (r *run) startResidents() {
	for _, name := range residentKinds() {
		r.w.s.Must(r.w.createPod(r.w.s.Context(), r.w.newPod(residentPrefix+"-"+name, r.w.kindNamed(name), forever)))
		r.w.s.WaitRunning(residentPrefix + "-" + name)
	}
}

// upgrade has two rounds of faults strike while the rollout is under way.
func (r *run) upgrade() {
	w := r.w
	rollout := &entry{name: upgrade, effects: agentReplaced, began: time.Now()}
	w.s.Install()
	rollout.ended, r.journal.entries = time.Now(), append(r.journal.entries, rollout)
	r.strike(r.pick(nil))
	r.strike(r.pick(nil))
	r.settle()
	r.upgraded = true
	settled := time.Now()
	w.addDRAKinds()
	err := within(lostAfter/2, func() error {
		kept := only(w.records(residentPrefix), func(c record) bool {
			return c.from.Before(rollout.began) && c.to.After(settled)
		})
		if len(kept) != len(residentKinds()) {
			return fmt.Errorf("of the pods that ran before the upgrade, only %v still run", kept)
		}
		return nil
	})
	if err != nil {
		r.find(lostUpdate, err)
	}
}
