package kubectl

import (
	"errors"
	"io"
	"testing"
	"time"

	"github.com/petiole/petiole/internal/kubectl/survey"
	"github.com/petiole/petiole/internal/testkit/clustertest"
	"github.com/petiole/petiole/pkg/api"
)

func TestWaitGivesUpOnSilenceButNotOnAMissingDevice(t *testing.T) {
	silent, empty := clustertest.Healthy(), clustertest.Healthy()
	silent.Instances, silent.AgentStatuses[0].Status.Configurations = nil, nil
	empty.Instances, empty.AgentStatuses[0].Status.Configurations[0].Reason = nil, api.ReasonNothingMatched
	key, w := silent.Configurations[0].Key(), wait{progress: io.Discard}
	for _, step := range []struct {
		second       int64
		silent, ends bool
	}{{0, false, false}, {100, false, false}, {101, true, false}, {115, true, false}, {116, true, true}} {
		d := empty.Configuration(key, 1)
		if step.silent {
			d = silent.Configuration(key, 1)
		}
		if ends := errors.Is(w.consider(d, time.Unix(step.second, 0)), survey.ErrStop); ends != step.ends {
			t.Errorf("at %d s, %s: ends is %t", step.second, d.Reason, ends)
		}
	}
}
