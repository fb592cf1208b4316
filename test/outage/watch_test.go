//go:build e2e

package outage

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/petiole/petiole/test/lab"
)

func TestWatchesWithAShortClientTimeout(t *testing.T) {
	checkShortWatches(t, cluster.Parallel(t), func(query url.Values) { query.Set("timeoutSeconds", "1") })
}

// The server's setting holds only for a watch without a timeout, so the proxy removes the agent's.
func TestWatchesWithAShortMinRequestTimeout(t *testing.T) {
	if !lab.Full() {
		t.Skip("restarts the API server twice, so it runs only under make e2e-full")
	}
	s := cluster.Serial(t)
	path := s.Dir + "/cp/apiserver.cmd"
	usual, err := os.ReadFile(path)
	s.Must(err)
	restartWith := func(command string) {
		s.Must(os.WriteFile(path, []byte(command), 0o644))
		s.Run("kill", "cp", "apiserver")
		s.Run("start", "cp", "apiserver")
		s.WaitAPI()
	}
	s.Cleanup(func() error { restartWith(string(usual)); return nil })
	restartWith(strings.TrimSpace(string(usual)) + " --min-request-timeout 2")
	checkShortWatches(t, s, func(query url.Values) { query.Del("timeoutSeconds") })
}

func checkShortWatches(t *testing.T, s *lab.Scenario, shorten func(url.Values)) {
	const renewals, watchesPerAgent = 60, 5
	a := newSide(t, s)
	f := newFront(a)
	f.editWatch = shorten
	a.Configure(a.Namespace, 1, lab.Echo("a"))
	a.start()
	waitHealthy(a.Scenario, a)
	waitRequests(a, f, time.Now(), request.isWatch, watchesPerAgent)
	goroutines, err := gauge(a, "go_goroutines")
	a.Must(err)

	// Each edit is logged when its event arrives, so a lost one shows even though the next makes it good.
	logged := func() int {
		return strings.Count(a.AgentLog(), `msg="Configuration changed" configuration=`+a.Namespace+"/")
	}
	began, earlier, edits := time.Now(), logged(), 0
	for len(f.since(began, request.isWatch)) < renewals && time.Since(began) < lab.Patience {
		edits++
		a.Configurations().Patch(a.Namespace, fmt.Sprintf(`{"spec":{"capacity":%d}}`, 1+edits%3))
		time.Sleep(230 * time.Millisecond) // Out of step with the timeouts, so that edits fall at all points of a watch.
	}
	waitOffers(a.Scenario, a, map[string]int{a.Namespace: 1 + edits%3})
	a.Eventually("every edit to be seen", func() error {
		if seen := logged() - earlier; seen != edits {
			return fmt.Errorf("%d of %d were", seen, edits)
		}
		return nil
	})

	watches, took := len(f.since(began, request.isWatch)), time.Since(began)
	lists := f.since(began, func(r request) bool { return r.url.Query().Has("limit") && !r.isProbe() })
	t.Logf("%d edits over %d watches in %.0f s, with %d lists", edits, watches, took.Seconds(), len(lists))
	if watches < renewals || watches > watchesPerAgent*(2+int(took.Seconds())) || len(lists) > 0 {
		t.Error("each watch should resume once when it ends, without a new list")
	}
	a.Eventually("the goroutines to be as few as before", func() error {
		if now, err := gauge(a, "go_goroutines"); err != nil || now > goroutines+10 {
			return errors.Join(fmt.Errorf("there were %v, and are %v", goroutines, now), err)
		}
		return nil
	})
}
