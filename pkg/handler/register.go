package handler

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/discovery/external/protocol"
)

// registerInterval repeats the registration with a running agent, in case that has forgotten the endpoint.
const registerInterval = 20 * time.Second

func stayRegistered(ctx context.Context, socket string, registration *protocol.RegisterDiscoveryHandlerRequest, log *slog.Logger) {
	outcomes := outcomeLog{log: log, good: "Registered with the agent", bad: "Not registered with the agent; trying again"}
	retry := async.Backoff{Min: 50 * time.Millisecond, Max: time.Second}
	for {
		err := async.Guard(func() error {
			agent, err := protocol.Dial(ctx, "unix", socket)
			if err != nil {
				return err
			}
			defer agent.Close()
			if err := agent.Register(ctx, registration); err != nil {
				return err
			}
			outcomes.note(nil)
			retry.Reset()
			waiting, cancel := context.WithTimeout(ctx, registerInterval)
			defer cancel()
			agent.WaitForHangUp(waiting)
			return nil
		})
		if err != nil && ctx.Err() == nil {
			outcomes.note(err)
		}
		if !async.Sleep(ctx, retry.Next(), nil) {
			return
		}
	}
}

// outcomeLog logs an outcome only when it differs from the last.
type outcomeLog struct {
	log             *slog.Logger
	good, bad, last string
}

func (c *outcomeLog) note(err error) {
	if now := fmt.Sprint(err); now != c.last {
		c.last = now
		if err == nil {
			c.log.Info(c.good)
		} else {
			c.log.Warn(c.bad, "error", err)
		}
	}
}
