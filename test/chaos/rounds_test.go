//go:build e2e

package chaos

import (
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

const (
	// lostAfter is how long after its faults have ended a round may take to converge.
	lostAfter = 60 * time.Second
	// calm follows each round, so that pods also come and go when no fault could excuse a refusal.
	calm = hindsight + time.Second
)

// run injects faults in rounds.
type run struct {
	w       *world
	brokers *brokers
	random  *rand.Rand
	journal *journal
	// restarted has the programs whose present pod has been killed once.
	restarted map[program]bool
	// upgraded is false while the last release runs, which has no petiole-replug.
	upgraded bool

	// recoveries has each round's time to converge.
	recoveries []time.Duration
	findings   []finding
}

// pick chooses a round's faults, which come on top of a slow one if that is given.
func (r *run) pick(slow *fault) (faults []*fault) {
	maybe := func(percent int, choices []*fault) {
		var weighted []*fault
		for _, f := range choices {
			weighted = append(weighted, slices.Repeat([]*fault{f}, f.weight)...)
		}
		if f := oneOf(r.random, weighted); r.random.IntN(100) < percent && !clash(f, slow) {
			faults = append(faults, f)
		}
	}
	// Without petiole-replug a container keeps its old number, as docs/replug.md says. So only then is none given to another stick.
	swapping := r.upgraded && r.random.IntN(2) == 0 && (slow == nil || slow.effects&replugDown == 0)
	for _, node := range r.w.s.Nodes {
		maybe(90, r.agentFaults(node))
		maybe(55, r.networkFaults(node))
		maybe(85, r.sideFaults(node, swapping || !r.upgraded))
	}
	sticks := slices.Clone(r.w.sticks)
	r.random.Shuffle(len(sticks), func(i, j int) { sticks[i], sticks[j] = sticks[j], sticks[i] })
	if swapping {
		faults, sticks = append(faults, swap(sticks[0], sticks[1])), sticks[2:]
	}
	for _, d := range sticks {
		maybe(55, []*fault{unplug(d)})
	}
	for _, c := range r.w.cameras {
		maybe(65, r.cameraFaults(c))
	}
	for _, k := range r.w.ourKinds() {
		maybe(22, r.objectFaults(k))
	}
	maybe(50, r.controllerFaults())
	maybe(40, r.controlPlaneFaults())
	if slow != nil {
		faults = append(faults, slow)
	}
	return faults
}

// clash reports whether a slow fault leaves nothing for another to break, or keeps it from being undone.
func clash(f, slow *fault) bool {
	switch {
	case slow == nil:
		return false
	case slow.effects&restored != 0:
		return f.controlPlane || f.effects&(kubeletRestarted|withdrawn) != 0
	case slow.controlPlane:
		return f.controlPlane
	case slow.effects&rebooted != 0:
		return f.node == slow.node
	}
	return f.controlPlane || f.node == slow.node && f.effects&offline != 0
}

// strike begins the faults in a random order, lets them last together, and ends them in another order.
func (r *run) strike(faults []*fault) {
	shuffle := func() { r.random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] }) }
	hold := time.Duration(500+r.random.IntN(1500)) * time.Millisecond
	ends := map[*fault]func(){}
	begin := func(controlPlane bool) {
		for _, f := range faults {
			if f.controlPlane != controlPlane {
				continue
			}
			f.began = time.Now()
			if end := f.begin(); end != nil {
				ends[f], hold = end, max(hold, f.atLeast)
				r.journal.entries = append(r.journal.entries, &f.entry)
			}
		}
	}
	end := func(controlPlane bool) {
		for _, f := range faults {
			if f.controlPlane == controlPlane && ends[f] != nil {
				ends[f]()
				f.ended = time.Now()
			}
		}
	}

	shuffle()
	r.w.editInUse(r.random)
	begin(false)
	r.w.editSpare(r.random)
	if r.random.IntN(5) == 0 {
		r.brokers.change()
	}
	begin(true)
	time.Sleep(hold)
	shuffle()
	end(true)
	r.w.s.WaitAPI()
	end(false)
}

// settle waits for the cluster to get over all faults so far.
func (r *run) settle() {
	began := time.Now()
	var waitedFor error
	err := within(lostAfter, func() error {
		err := r.w.running(r.journal)
		if err == nil {
			err = r.w.converged()
		}
		if err != nil {
			waitedFor = err
		}
		return err
	})
	r.recoveries = append(r.recoveries, time.Since(began))
	var names []string
	for _, e := range r.journal.entries {
		if e.settled.IsZero() {
			e.settled, names = time.Now(), append(names, e.String())
		}
	}
	r.w.t.Logf("%s: converged in %.1f s after:\n%s", clock(time.Now()), time.Since(began).Seconds(), strings.Join(names, "\n"))
	if err != nil {
		r.find(lostUpdate, err)
	} else if time.Since(began) > lostAfter/6 {
		r.w.t.Logf("the last to converge: %v", waitedFor)
	}
}

func (r *run) round(slow *fault) {
	r.strike(r.pick(slow))
	r.settle()
	time.Sleep(calm)
}

func (r *run) find(c check, err error) {
	r.w.t.Logf("%s: %v", c, err)
	r.findings = append(r.findings, finding{c, err.Error()})
}
