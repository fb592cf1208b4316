//go:build e2e

package devices

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/petiole/petiole/test/lab"
)

func TestAFlappingDeviceCausesBoundedWrites(t *testing.T) {
	// Each state lasts long enough for the agent to see it.
	const cycles, dwell = 100, 50 * time.Millisecond
	s := cluster.Disruptive(t)
	loop := s.NewLoop().Plug()
	resource := "akri.sh/" + s.Namespace
	s.Configure(s.Namespace, 1, lab.Udev(loop.Rule()))
	s.WaitAllocatable(resource, 1)
	name := s.Instances().WaitCount(1)[0].Name

	start := time.Now()
	for range cycles {
		loop.Unplug()
		time.Sleep(dwell)
		loop.Plug()
		time.Sleep(dwell)
	}
	s.WaitAllocatable(resource, 1)
	if now := s.Instances().WaitCount(1)[0].Name; now != name {
		t.Errorf("the Instance was %s, and is %s", name, now)
	}
	writes, seconds := writesSince(s, start), time.Since(start).Seconds()
	t.Logf("%d changes in %.1f s caused the writes %v", 2*cycles, seconds, writes)
	if writes["instances"] == 0 {
		t.Error("the audit log has no write of an Instance, so it shows nothing")
	}
	// The bound is a rate, so a slow machine does not break it.
	const burst, perSecond = 21, 1
	for kind, count := range writes {
		if limit := burst + perSecond*seconds; float64(count) > limit {
			t.Errorf("%d writes of %s; the limit is %.0f", count, kind, limit)
		}
	}
}

// writesSince counts the writes of the node's agent, by resource.
func writesSince(s *lab.Scenario, start time.Time) map[string]int {
	log, err := os.ReadFile(filepath.Join(s.Dir, "cp", "audit.jsonl"))
	s.Must(err)
	writes := map[string]int{}
	for line := range bytes.Lines(log[:bytes.LastIndexByte(log, '\n')+1]) {
		var request struct {
			Verb                     string
			RequestReceivedTimestamp time.Time
			ObjectRef                struct{ Resource string }
			User                     struct{ Extra map[string][]string }
		}
		s.Must(json.Unmarshal(line, &request))
		if request.RequestReceivedTimestamp.After(start) && !slices.Contains([]string{"get", "list", "watch"}, request.Verb) &&
			slices.Contains(request.User.Extra["authentication.kubernetes.io/node-name"], s.Node) {
			writes[request.ObjectRef.Resource]++
		}
	}
	return writes
}
