package plugin

import (
	"context"
	"time"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/loop"
	"github.com/petiole/petiole/pkg/deviceplugin"
)

// namingGap leaves the holder watch time to be first, which spares a reading of the checkpoint.
const namingGap = 200 * time.Millisecond

// namer finds the container of each new grant, which petiole-replug cannot guard until then. The holder watch
// does that too, but may be waiting for the API server.
type namer struct {
	state     loop.Owned[*loopState]
	pluginDir string
	granted   async.Signal
}

func (n namer) run(ctx context.Context) {
	for n.granted.Wait(ctx) {
		giveUp := time.Now().Add(recordPatience)
		for time.Now().Before(giveUp) && async.Sleep(ctx, namingGap, nil) {
			unnamed, _ := loop.Ask(ctx, n.state, func(s *loopState) bool { return s.offers.HasUnnamedAnswer() }) // It fails only at shutdown, or by a reported panic.
			if !unnamed {
				break
			}
			records, _ := deviceplugin.ReadCheckpoint(n.pluginDir) // The holder watch reports a fault.
			n.state.Tell(ctx, func(s *loopState) { s.offers.NameAnswers(records) })
		}
	}
}
