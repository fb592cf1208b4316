//go:build e2e

package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/petiole/petiole/test/lab"
)

// TestRollout times what a rolling update waits for on each node: the readiness that the shipped probes report.
func TestRollout(t *testing.T) {
	const rounds = 10
	s := cluster.Serial(t)
	s.ChangeAgents(withShippedProbes(s))
	s.RunPod("holder", lab.Requests{configureNulls(s, 10)[0]: 1})
	var times []time.Duration
	for range rounds {
		began := time.Now()
		s.ReplaceAgent()
		s.Eventually("the new agent's pod to be ready", func() error {
			if statuses := s.AgentPod().Status.ContainerStatuses; !statuses[0].Ready {
				return fmt.Errorf("it has %v", statuses)
			}
			return nil
		})
		times = append(times, time.Since(began))
	}
	t.Log(times)
	const name = "The deletion of an agent's pod to its successor being Ready"
	results.add(petiole, figure{name + ", p50 of 10", percentile(times, 50), "ms", none})
	results.add(petiole, figure{name + ", the slowest", percentile(times, 100), "ms", none})
}
