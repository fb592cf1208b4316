package controller

import (
	"testing"

	"github.com/petiole/petiole/internal/testkit/manualtest"
)

func TestTheReferenceHasEveryMetric(t *testing.T) {
	manualtest.CheckMetrics(t, "Controller metrics", newMetrics(nil, nil).registry)
}
