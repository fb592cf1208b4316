package presence_test

import (
	"maps"
	"testing"
	"time"

	"github.com/petiole/petiole/internal/details"
	"github.com/petiole/petiole/internal/presence"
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
			if _, kept := set.Get("plc"); kept == last || (len(gone) == 1) != last || len(maps.Collect(set.All())) != 1-len(gone) {
				t.Errorf("%s: after scan %d kept is %v and gone is %v", scans, i, kept, gone)
			}
		}
	}
}

func TestGraceSetting(t *testing.T) {
	for written, want := range map[string]time.Duration{"": time.Minute, "0": 0, "  5  ": 5 * time.Second, "-1": -1, "5s": -1, "99999999999": -1} {
		got, err := presence.Grace(details.Text{Value: written})
		if (err != nil) != (want < 0) || err == nil && got != want {
			t.Errorf("%q: got %v, %v", written, got, err)
		}
	}
}
