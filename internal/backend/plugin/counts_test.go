package plugin

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/petiole/petiole/internal/backend/plugin/offer"
	"github.com/petiole/petiole/internal/base/work"
	"github.com/petiole/petiole/pkg/deviceplugin"
)

func TestOnlyUrgentCountsCutARestShort(t *testing.T) {
	const names = 1000
	for _, test := range []struct {
		name, resource string
		healthy        bool
		wantRest       time.Duration
	}{
		{"a first list", "r2", true, names * restPerName},
		{"a loss", "r0", false, 0},
		{"a resource that a pod has held", "r1", true, 0},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := &countWriter{pending: map[string]count{}, offered: map[string]count{}, wasHeld: map[string]bool{}}
				w.queue = work.NewQueue(work.Options{}, func(context.Context, struct{}) (bool, error) { return false, nil })
				w.note(offer.Resource{Name: "r1", Held: true})
				for i := range names {
					w.note(offer.Resource{Name: fmt.Sprint("r", i)})
				}
				w.listed("r0", []deviceplugin.Device{{Healthy: true}})
				if pending, _, rest := w.take(); len(pending) != 1 || rest != 0 {
					t.Fatalf("the first count gave %v after %v", pending, rest)
				}
				w.listed(test.resource, []deviceplugin.Device{{Healthy: test.healthy}})
				pending, _, rest := w.take()
				if rest != test.wantRest {
					t.Fatalf("it must wait for %v, want %v", rest, test.wantRest)
				}
				if rest > 0 {
					time.Sleep(rest)
					pending, _, _ = w.take()
				}
				if _, taken := pending[test.resource]; !taken {
					t.Errorf("the patch has only %v", pending)
				}
			})
		})
	}
}
