package inventory_test

import (
	"testing"

	"github.com/petiole/petiole/internal/testkit/inventorytest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

func TestPartialListRemovesOnlyWhatIsGone(t *testing.T) {
	for _, shared := range []bool{false, true} {
		b, entry := inventorytest.NewBench(t), inventorytest.NewEntry("default", "cameras", 1)
		left := discovery.Device{ID: "url-a", Identity: api.Identity{Serial: "00:0a", Port: "00:0a"}, Shared: shared}
		b.Serve(entry, left, discovery.Device{ID: "unheard", Shared: shared})
		b.Observe(entry.Key, discovery.Result{Partial: true, Gone: []api.Identity{left.Identity, {Port: "stranger"}}})
		if devices := b.ReportOf(entry.Key).Devices; devices != 1 {
			t.Errorf("shared %v: %d devices are left", shared, devices)
		}
	}
}

func TestPartialListLeavesNoDeviceInTwoScopes(t *testing.T) {
	b, entry := inventorytest.NewBench(t), inventorytest.NewEntry("default", "cameras", 1)
	entry.Spec.SharingScope = "site"
	camera := discovery.Device{ID: "a", Shared: true}
	b.SetLabels(map[string]string{"site": "north"})
	b.Serve(entry, camera)
	b.Observe(entry.Key, discovery.Result{Partial: true, Devices: []discovery.Device{camera}})
	b.SetLabels(map[string]string{"site": "south"})
	if devices, known := b.ReportOf(entry.Key).Devices, len(b.SharedKeys()); devices != 1 || known != 2 {
		t.Errorf("%d devices are offered, of %d known", devices, known)
	}
}
