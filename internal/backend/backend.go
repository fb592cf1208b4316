// Package backend says what the agent needs of a back end, and what it gives one. A back end hands the
// inventory's devices to pods through one of the kubelet's APIs, and has a directory of its own below this one.
//
// It has three parts. Its decisions implement inventory.Backend, and do no I/O. Its State acts on them in the
// agent's main loop. Its Server talks with the kubelet. agent.New puts them in place.
package backend

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/petiole/petiole/internal/agent/health"
	"github.com/petiole/petiole/internal/agent/state"
	"github.com/petiole/petiole/internal/backend/cdi"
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
	// CDI is nil if no spec can be written. Only the loop may use it.
	CDI *cdi.Dir
	// Client and Claim are nil in an early agent, whose inventory grants no shared device.
	Client *kube.Client
	// Claim writes this node's tentative holds to a shared device's Instance, if they fit.
	Claim func(ctx context.Context, device api.Key) error
	// SaveNow returns once all changes so far are in the state file, or cannot be.
	SaveNow func(ctx context.Context)
	// OnAllocate counts a grant or a refusal.
	OnAllocate func(took time.Duration, refusal error)
	// OnKubeletRestart must return quickly.
	OnKubeletRestart func()
}

// State is the part of a back end that only the main loop may use.
type State interface {
	// Restore takes in the state file, which may be nil, around a call that restores the inventory from it.
	Restore(file *state.File, restoreInventory func())
	// Save adds the back end's fields to a state file.
	Save(file *state.File)
	// Collect follows each step, and may still change the inventory. Apply follows it, once the links are set.
	Collect()
	Apply()
	// Prune removes what an earlier process left for devices that this one does not know.
	Prune()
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
