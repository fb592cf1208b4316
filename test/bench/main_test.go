//go:build e2e

// Package bench measures the real programs on the lab, for `make bench`. It prints a table and fails
// only if something does not work: a missed target is a result. docs/performance.md has the methods.
package bench

import (
	"fmt"
	"os"
	"testing"

	"github.com/petiole/petiole/test/lab"
)

var (
	cluster *lab.Lab
	results table
)

func TestMain(m *testing.M) {
	if os.Getenv("BENCH") == "" {
		fmt.Println("NOT RUN: the benchmarks need a quiet machine. Run 'make bench'.")
		return
	}
	code := lab.MainOn(3, m, &cluster)
	results.print(os.Stdout)
	os.Exit(code)
}

func plugins() []plugin {
	if os.Getenv("PLUGIN") != "" {
		return []plugin{petiole, other}
	}
	return []plugin{petiole}
}

// forEachPlugin measures the agent, and then the other plugin if there is one.
func forEachPlugin(t *testing.T, measure func(t *testing.T, s *lab.Scenario, who plugin)) {
	for _, who := range plugins() {
		t.Run(string(who), func(t *testing.T) { measure(t, quietLab(t), who) })
	}
}

// quietLab stops the DaemonSet's agents, which would compete for the processors.
func quietLab(t *testing.T) *lab.Scenario {
	s := cluster.Serial(t)
	s.StopAgents()
	return s
}
