package agent

import (
	"testing"

	"github.com/petiole/petiole/internal/testkit/manualtest"
)

func TestTheReferenceHasEveryMetric(t *testing.T) {
	manualtest.CheckMetrics(t, "Agent metrics", newMetrics(nil).registry)
}
