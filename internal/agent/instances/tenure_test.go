package instances

import (
	"maps"
	"testing"
	"time"

	"github.com/petiole/petiole/pkg/api"
)

func TestSlotsAreAwaitedUntilTheirNodeJoinsOrTheLimitPasses(t *testing.T) {
	instance := &api.Instance{}
	instance.Labels = map[string]string{api.SeenByLabel("back"): "true", api.SeenByLabel("away"): "entering"}
	instance.Status.Holders = []api.Holder{{Node: "back"}, {Node: "this"}}
	history := tenure{awaited: map[string]int{"back": 2, "away": 2}, awaitUntil: time.Now().Add(time.Hour)}
	history.note(instance, "this")
	if !maps.Equal(history.awaited, map[string]int{"away": 2}) || !maps.Equal(history.others, map[string]int{"back": 1, "away": 2}) {
		t.Errorf("it awaits %v of %v", history.awaited, history.others)
	}
	history.awaitUntil = time.Now()
	history.note(instance, "this")
	if len(history.awaited) > 0 || !maps.Equal(history.others, map[string]int{"back": 1}) {
		t.Errorf("past the limit, it awaits %v of %v", history.awaited, history.others)
	}
}
