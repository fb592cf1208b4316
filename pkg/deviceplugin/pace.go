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
	// savePatience is how long a save is waited for. A kubelet whose disk is full makes none.
	savePatience = 500 * time.Millisecond
	// A list that has waited for lateList stays for as long again, up to longestLinger, if it withdraws an ID.
	lateList, longestLinger = time.Second, 10 * time.Second
)

// pacer holds lists back to the speed at which the kubelet saves them. For each list, it encodes its whole
// checkpoint and then queues to write it, so a burst over many resources can take it gigabytes.
// It acknowledges nothing, but each save replaces the file.
type pacer struct {
	checkpoint string
	// turn is held by the one list that is being let through. The rest belongs to it.
	turn chan struct{}
	// unsaved counts the lists since the last pause, less the saves that were seen.
	unsaved  int
	lastSent time.Time
	lastSeen os.FileInfo
}

func newPacer(dir string) *pacer {
	return &pacer{checkpoint: filepath.Join(dir, checkpointFile), turn: make(chan struct{}, 1)}
}

// wait returns how long it took until a list may be sent, or ctx ended.
func (p *pacer) wait(ctx context.Context) time.Duration {
	asked := time.Now()
	select {
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
	case <-ctx.Done():
		return time.Since(asked)
	}
	if time.Since(p.lastSent) > savePatience {
		p.unsaved = 0
	}
	for began := time.Now(); ; {
		if p.sawSave() {
			p.unsaved = max(0, p.unsaved-1)
		}
		if p.unsaved < listWindow || p.lastSeen == nil || time.Since(began) > savePatience || !async.Sleep(ctx, savePoll, nil) {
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
