// Package backend says what the agent needs of a back end, and what it gives one. A back end hands the
// inventory's devices to pods through one of the kubelet's APIs, and has a directory of its own below this one.
//
// It has three parts. Its decisions implement inventory.Backend, and do no I/O. Its State acts on them in the
// agent's main loop. Its Server talks with the kubelet. internal/agent/backends.go puts them in place.
package backend

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/petiole/petiole/internal/agent/health"
	"github.com/petiole/petiole/internal/agent/state"
	"github.com/petiole/petiole/internal/base/loop"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// Host is what the agent gives a back end.
type Host struct {
	Node   string
	Log    *slog.Logger
	Health *health.Monitor
	// Loop owns the inventory, and the back end's State.
	Loop *loop.Loop
	// Specs is only for the loop.
	Specs *Specs
	Pods  *Pods
	// Client and Claim are nil in an early agent, whose inventory grants no shared device.
	Client *kube.Client
	// Claim writes this node's tentative holds to a shared device's Instance, if they fit.
	Claim    func(ctx context.Context, device api.Key) error
	SaveSoon func()
	// SaveNow returns once all changes so far are in the state file, or cannot be.
	SaveNow func(ctx context.Context)
	// OnAllocate counts a grant or a refusal.
	OnAllocate func(took time.Duration, refusal error)
	// OnKubeletRestart must return quickly.
	OnKubeletRestart func()
}

// ClaimDeadline is short because the kubelet admits no other pod during an Allocate.
const ClaimDeadline = 3 * time.Second

// ClaimAll calls Claim for each device, and stops at the first failure.
func (h Host) ClaimAll(ctx context.Context, devices []api.Key) error {
	ctx, cancel := context.WithTimeout(ctx, ClaimDeadline)
	defer cancel()
	for _, key := range devices {
		if err := h.Claim(ctx, key); err != nil {
			return fmt.Errorf("node %s could not claim a slot: %w", h.Node, err)
		}
	}
	return nil
}

// State is the part of a back end that only the main loop may use.
type State interface {
	// Restoring takes in the state file ahead of the inventory, if there is one. Restored follows the inventory, with or without.
	Restoring(file *state.File)
	Restored(file *state.File)
	// Save adds the back end's fields to a state file.
	Save(file *state.File)
	// Collect follows each step, and may still change the inventory. Apply follows it, once the links are set.
	Collect()
	Apply()
}

// Server is the part of a back end that is safe for concurrent use.
type Server interface {
	// Start runs its background tasks until ctx ends, which is after Serve has returned.
	Start(ctx context.Context, group *sync.WaitGroup)
	// Serve answers the kubelet until ctx ends.
	Serve(ctx context.Context) error
	// Resync follows each full list of the Configurations.
	Resync()
	// HoldersKnown is closed once the kubelet's holders have first been compared with the node's pods.
	HoldersKnown() <-chan struct{}
}
