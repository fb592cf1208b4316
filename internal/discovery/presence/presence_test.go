package presence_test

import (
	"testing"
	"time"

	"github.com/petiole/petiole/internal/discovery/presence"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

func TestGraceTime(t *testing.T) {
	// Scans are 10 s apart: + saw the device, - missed it, ! failed. It must go in the last, and no sooner.
	for scans, grace := range map[string]time.Duration{
		"+---":       30 * time.Second,
		"+--+---":    30 * time.Second,
		"+-!!!!!---": 30 * time.Second,
		"+--":        time.Second,
		"+!-":        0,
	} {
		set, now := presence.New[string, int](grace), time.Unix(1, 0)
		for i, scan := range scans {
			now = now.Add(10 * time.Second)
			var gone []string
			if scan == '+' {
				set.Saw("plc", i)
			}
			if scan == '!' {
				set.Failed()
			} else {
				gone = set.Scanned(now)
			}
			last := i == len(scans)-1
			if _, kept := set.Get("plc"); kept == last || (len(gone) == 1) != last || len(set.Values()) != 1-len(gone) {
				t.Errorf("%s: after scan %d kept is %v and gone is %v", scans, i, kept, gone)
			}
		}
	}
}

func TestDeparturesAreRepeatedUntilTheDeviceReturns(t *testing.T) {
	var departures presence.Departures
	departures.Add(api.Identity{Port: "c"})
	for _, step := range [][2]string{{"ab", "c"}, {"a", "bc"}, {"a", "bc"}, {"bc", "a"}} {
		result, gone := discovery.Result{Partial: true}, ""
		for _, name := range step[0] {
			result.Devices = append(result.Devices, discovery.Device{Identity: api.Identity{Port: string(name)}})
		}
		departures.Mark(&result)
		for _, identity := range result.Gone {
			gone += identity.Port
		}
		if gone != step[1] {
			t.Errorf("with %s listed, %q are gone; want %q", step[0], gone, step[1])
		}
	}
}
