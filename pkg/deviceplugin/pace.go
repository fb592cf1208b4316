package deviceplugin

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/petiole/petiole/internal/base/async"
)

const (
	// listWindow is how many lists the kubelet may have to save at once. A plug takes two.
	listWindow = 2
	// savePoll is the gap between looks at the checkpoint, while lists wait.
	savePoll = time.Millisecond
	// saveTimeout is how long a save is waited for. A kubelet whose disk is full makes none.
	saveTimeout = 500 * time.Millisecond
	// A list that withdraws an ID, and was held back for over lateList, delays the next by as long, up to longestLinger.
	lateList, longestLinger = time.Second, 10 * time.Second
)

// pacer holds lists back to the speed at which the kubelet saves them. For each list, it encodes its whole
// checkpoint and then queues to write it, so a burst over many resources can take it gigabytes.
// It acknowledges nothing, but each save replaces the file.
type pacer struct {
	checkpoint string
	// backlog lets one first list at a time compete with the changes.
	backlog chan struct{}
	// lock guards the rest. It is a channel so that a wait for it can be cancelled.
	lock chan struct{}
	// unsaved counts the lists since the last pause, less the saves that were seen.
	unsaved  int
	lastSent time.Time
	lastSeen os.FileInfo
}

func newPacer(dir string) *pacer {
	return &pacer{checkpoint: filepath.Join(dir, checkpointFile), backlog: make(chan struct{}, 1), lock: make(chan struct{}, 1)}
}

// waitBehindChanges is wait for a resource's first list, of which a start has thousands.
func (p *pacer) waitBehindChanges(ctx context.Context) time.Duration {
	asked := time.Now()
	select {
	case p.backlog <- struct{}{}:
		p.wait(ctx)
		<-p.backlog
	case <-ctx.Done():
	}
	return time.Since(asked)
}

// wait blocks until a list may be sent or ctx ends, and returns how long that took.
func (p *pacer) wait(ctx context.Context) time.Duration {
	asked := time.Now()
	select {
	case p.lock <- struct{}{}:
		defer func() { <-p.lock }()
	case <-ctx.Done():
		return time.Since(asked)
	}
	if time.Since(p.lastSent) > saveTimeout {
		p.unsaved = 0
	}
	for began := time.Now(); ; {
		if p.sawSave() {
			p.unsaved = max(0, p.unsaved-1)
		}
		if p.unsaved < listWindow || p.lastSeen == nil || time.Since(began) > saveTimeout || !async.Sleep(ctx, savePoll, nil) {
			break
		}
	}
	p.unsaved, p.lastSent = min(p.unsaved+1, listWindow), time.Now()
	return time.Since(asked)
}

func (p *pacer) sawSave() bool {
	before := p.lastSeen
	p.lastSeen, _ = os.Stat(p.checkpoint) // Without the file there is nothing to go by.
	return before != nil && p.lastSeen != nil && (!os.SameFile(before, p.lastSeen) || !before.ModTime().Equal(p.lastSeen.ModTime()))
}

func healthByID(devices []Device) map[string]bool {
	health := make(map[string]bool, len(devices))
	for _, device := range devices {
		health[device.ID] = device.Healthy
	}
	return health
}

func withdrawsAny(sent, next []Device) bool {
	health := healthByID(next)
	return slices.ContainsFunc(sent, func(device Device) bool { return device.Healthy && !health[device.ID] })
}

// withDropped adds, as Unhealthy, the IDs that were Healthy in sent and are missing from next.
func withDropped(sent, next []Device) []Device {
	health, whole := healthByID(next), slices.Clone(next)
	for _, device := range sent {
		if _, kept := health[device.ID]; device.Healthy && !kept {
			whole = append(whole, Device{ID: device.ID})
		}
	}
	return whole
}
