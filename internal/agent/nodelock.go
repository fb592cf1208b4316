package agent

import (
	"context"
	"log/slog"
	"time"

	"github.com/petiole/petiole/internal/agent/health"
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

// nodeLock is an agent's right to serve the node.
type nodeLock struct {
	log *slog.Logger
	// Both locks are nil if the state directory cannot hold them.
	agent, handover *state.Lock
	// handedOver is true if another agent served until a moment ago.
	handedOver bool
}

// lockNode waits until no other agent serves the node. It returns nil if this one is not to serve:
// ctx has ended, or it is an early agent and came too late.
func lockNode(ctx context.Context, options Options, monitor *health.Monitor) *nodeLock {
	l := &nodeLock{log: options.Log}
	taken, err := l.take(ctx, options, monitor)
	if err != nil {
		// A broken disk must not keep devices from pods.
		l.log.Warn("serving without the lock that keeps two agents apart", "error", err)
		l.release()
		return &nodeLock{log: l.log}
	}
	if !taken {
		l.release()
		return nil
	}
	return l
}

func (l *nodeLock) take(ctx context.Context, options Options, monitor *health.Monitor) (taken bool, err error) {
	l.agent, err = state.OpenLock(options.StateDir, state.AgentLock)
	if err != nil {
		return false, err
	}
	l.handover, err = state.OpenLock(options.StateDir, state.HandoverLock)
	if err != nil {
		return false, err
	}
	if got, err := l.agent.TryTake(); got || err != nil {
		return got, err
	}
	if options.Early {
		l.log.Info("another agent serves this node already")
		return false, nil
	}
	l.log.Info("waiting for the agent that serves this node to hand over")
	monitor.SetUnknown(health.Started, "waiting for another agent on this node to hand over")
	signaled := false
	for began := time.Now(); ; {
		if !signaled {
			signaled, err = l.handover.TryTake()
			if err != nil {
				return false, err
			}
		}
		l.handedOver, err = l.agent.TryTake()
		if l.handedOver || err != nil {
			return l.handedOver, err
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
func (l *nodeLock) awaitSuccessor(ctx context.Context, leave func()) {
	for l.handover != nil && async.Sleep(ctx, successorPoll, nil) {
		if ready, _ := l.handover.Taken(); ready {
			l.log.Info("handing over to the agent that is ready")
			leave()
			return
		}
	}
}

func (l *nodeLock) release() {
	for _, lock := range []*state.Lock{l.agent, l.handover} {
		if lock != nil {
			lock.Close()
		}
	}
}
