package agent

import (
	"testing"

	"github.com/petiole/petiole/internal/base/loop"
	"github.com/petiole/petiole/internal/inventory"
	"github.com/petiole/petiole/internal/testkit/manualtest"
)

func TestTheReferenceHasEveryMetric(t *testing.T) {
	registry := newMetrics().registry
	registry.MustRegister(newGauges(nil, loop.Owned[*inventory.Inventory]{}))
	manualtest.CheckMetrics(t, "Agent metrics", registry)
}
