package agent

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/petiole/petiole/internal/agent/state"
	"github.com/petiole/petiole/internal/base/async"
)

const (
	// successorPoll only delays a handover. The early agent serves meanwhile.
	successorPoll = 200 * time.Millisecond
	// A waiting agent polls fast for as long as a handover can take, since its delay is the gap.
	eagerPoll, eagerFor = 500 * time.Microsecond, 10 * time.Second
	patientPoll         = 100 * time.Millisecond
)

// turn is an agent's right to serve the node.
type turn struct {
	log *slog.Logger
	// Both locks are nil if the state folder cannot hold them.
	agent, handover *state.Lock
	// handedOver is true if another agent served until a moment ago.
	handedOver bool
}

// takeTurn waits until no other agent serves the node. It returns nil if this one is not to serve:
// ctx has ended, or it is an early agent and came too late.
func (a *Agent) takeTurn(ctx context.Context) (*turn, error) {
	t := &turn{log: a.log}
	served, err := t.take(ctx, a)
	if err != nil {
		// A broken disk must not keep devices from pods.
		a.log.Warn("serving without the lock that keeps two agents apart", "error", err)
		t.end()
		return &turn{log: a.log}, nil
	}
	if !served {
		t.end()
		return nil, nil
	}
	return t, nil
}

func (t *turn) take(ctx context.Context, a *Agent) (served bool, err error) {
	t.agent, err = state.OpenLock(a.options.StateDir, state.AgentLock)
	if err != nil {
		return false, err
	}
	t.handover, err = state.OpenLock(a.options.StateDir, state.HandoverLock)
	if err != nil {
		return false, err
	}
	if got, err := t.agent.TryTake(); got || err != nil {
		return got, err
	}
	if a.options.Early {
		a.log.Info("another agent serves this node already")
		return false, nil
	}
	a.log.Info("waiting for the agent that serves this node to hand over")
	a.health.pending(checkStarted, errors.New("waiting for another agent on this node to hand over"))
	signaled := false
	for began := time.Now(); ; {
		if !signaled {
			signaled, err = t.handover.TryTake()
			if err != nil {
				return false, err
			}
		}
		t.handedOver, err = t.agent.TryTake()
		if t.handedOver || err != nil {
			return t.handedOver, err
		}
		poll := eagerPoll
		if time.Since(began) > eagerFor {
			poll = patientPoll
		}
		if !async.Sleep(ctx, poll, nil) {
			return false, nil
		}
	}
}

// awaitSuccessor calls leave once a full agent is ready to take over.
func (t *turn) awaitSuccessor(ctx context.Context, leave func()) {
	for t.handover != nil && async.Sleep(ctx, successorPoll, nil) {
		if ready, _ := t.handover.Taken(); ready {
			t.log.Info("handing over to the agent that is ready")
			leave()
			return
		}
	}
}

func (t *turn) end() {
	for _, lock := range []*state.Lock{t.agent, t.handover} {
		if lock != nil {
			lock.Close()
		}
	}
}
