//go:build e2e

package chaos

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// report judges the run, prints its figures, and fails the test for each finding.
func (r *run) report(seed uint64, took time.Duration, intrusions int, long bool) {
	t, v := r.w.t, judge(r.w, r.journal)
	findings := slices.Concat(r.findings, v.findings)
	injected, holders, found, regained := map[string]int{}, map[string]int{}, map[string]int{}, 0
	for _, e := range r.journal.entries {
		injected[e.name]++
	}
	counted := map[string]bool{}
	for _, c := range v.records {
		if !counted[c.pod] {
			holders[c.kind]++
		}
		counted[c.pod] = true
		if r.w.kindNamed(c.kind).probe == stickProbe {
			regained += c.regained()
		}
	}
	for _, c := range checks() {
		found[string(c)] = 0
	}
	for _, f := range findings {
		found[string(f.check)]++
	}
	edits := map[string]int{switched: injected[switched], upgrade: injected[upgrade]}
	maps.DeleteFunc(injected, func(name string, _ int) bool { _, isEdit := edits[name]; return isEdit })

	t.Logf("refused pods:\n%s", strings.Join(v.explained, "\n"))
	t.Logf("seed %d, %s\n%s%s%s%s%s", seed, took.Round(time.Second), table("faults", injected), table("other disturbances", edits),
		table("pods that held a device", holders), table("refused pods", v.causes), table("findings", found))
	t.Logf("over capacity after a lost record, as docs/sharing.md allows: %d %q", len(v.allowed), v.allowed)
	t.Logf("a running container got its stick back %d times; another namespace tried %d pods", regained, intrusions)
	if times := slices.Sorted(slices.Values(r.recoveries)); len(times) > 0 {
		t.Logf("%d rounds converged in a median of %.1f s, and at most %.1f s", len(times), times[len(times)/2].Seconds(), times[len(times)-1].Seconds())
	}
	for _, f := range findings {
		t.Errorf("%s: %s", f.check, f.text)
	}

	// The last drain alone gives each kind as many holders as it has slots.
	faults := r.journal.faults()
	for _, k := range r.w.allKinds() {
		if holders[k.name] <= k.slots()+faults/50 {
			t.Errorf("only %d pods held a device of %s, which proves nothing", holders[k.name], k.name)
		}
	}
	if intrusions == 0 || long && regained < faults/50 {
		t.Error("there were too few intrusions, or re-plugs under running containers, to prove anything")
	}
}

func table(title string, counts map[string]int) string {
	var rows strings.Builder
	total := 0
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		fmt.Fprintf(&rows, "%7d  %s\n", counts[name], name)
		total += counts[name]
	}
	return fmt.Sprintf("%s: %d\n%s", title, total, &rows)
}
