//go:build e2e

// Package node tests what the lab's own nodes lack: systemd, udevd, cgroup v2, memory limits and USB.
// They are in the guest of 'hack/lab guest', which has the shipped manifests and limits.
package node

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/petiole/petiole/test/lab"
)

// cluster is set once, before any test runs.
var cluster *lab.Lab

func TestMain(m *testing.M) {
	if os.Getenv("E2E_NODE") == "" {
		fmt.Println("NOT RUN: the tests of a real node are for 'make e2e-node'")
		return
	}
	lab.Patience = 5 * time.Minute // Under emulation, on a busy machine, a pod takes a minute to start.
	os.Exit(lab.MainOn(1, m, &cluster))
}

// The scenarios take turns on one guest, since a boot takes minutes.
func TestNode(t *testing.T) {
	s := cluster.Serial(t)
	s.NeedDRA()
	g := boot(t, s)
	for _, b := range backEnds {
		g.run("AStickComesBack/"+b.name, b.comesBack)
		g.run("TwoSticksSwap/"+b.name, b.swap)
	}
	g.run("MemoryLimitsAreEnforced", limitsAreEnforced)
	g.run("TheShippedLimitsSuffice", func(g *guest) { g.checkMemory(time.Time{}) })
	g.run("TheEarlyUnitCarriesBarePods", earlyUnit)
}
