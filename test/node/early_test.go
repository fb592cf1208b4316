//go:build e2e

package node

import (
	"errors"
	"regexp"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/test/lab"
)

// refusal is how the agent would log what its sandbox forbids.
var refusal = regexp.MustCompile(`not permitted|permission denied|read-only file system|not supported|level=ERROR`)

func earlyUnit(g *guest) {
	// As docs/outages.md says.
	g.Run("guest", "put", g.AgentProgram(), "755", "/usr/local/bin/petiole-agent")
	g.Run("guest", "put", "deploy/systemd/petiole-early.service", "644", "/etc/systemd/system/petiole-early.service")
	g.sh("systemctl enable petiole-early.service")
	var sticks []*stick
	var pods []*corev1.Pod
	for i, b := range backEnds {
		// The kernel counts the ports upwards at boot, so the sticks are likely to swap numbers.
		k := g.newStick().plug(len(backEnds) - i)
		sticks, pods = append(sticks, k), append(pods, b.runHolder(g, k, lab.AsUser()))
	}

	start := time.Now()
	g.Run("guest", "reboot")
	for i, k := range sticks {
		pods[i] = g.WaitPod(pods[i].Name, "to run again", func(pod *corev1.Pod) bool { return runsSince(pod, start) && lab.Restarts(pod) > 0 })
		g.t.Logf("%s: the pod ran %.0f s after the command to reboot", backEnds[i].name, time.Since(start).Seconds())
		k.isBehind(pods[i].Name, stickPath)
	}
	g.Eventually("the early agent to hand over and exit cleanly", func() error {
		if state := g.sh("systemctl show -p SubState -p NRestarts petiole-early | sort | xargs"); state != "NRestarts=0 SubState=exited" {
			return errors.New(state)
		}
		return nil
	})
	log := g.sh("journalctl -b -u petiole-early -o cat")
	g.t.Log(log)
	if !strings.Contains(log, "handing over") || refusal.MatchString(log) {
		g.t.Errorf("the early agent logged\n%s", log)
	}

	// These containers may have had their devices from the early agent.
	for i, k := range sticks {
		k.find()
		k.renumber(len(sticks)-i, len(sticks)+1+i)
		k.isBehind(pods[i].Name, stickPath)
	}
	g.Undisturbed(pods...)
	g.checkMemory(start)
}
