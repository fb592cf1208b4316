package deviceplugin

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/petiole/petiole/internal/backoff"
)

const (
	// listWindow is how many lists the kubelet may have to save at once. A plug takes two.
	listWindow = 4
	// savePoll is the gap between looks at the checkpoint, while lists wait.
	savePoll = time.Millisecond
	// savePatience is how long a save is waited for. A kubelet whose disk is full makes none.
	savePatience = 500 * time.Millisecond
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

// wait returns when a list may be sent, or ctx has ended.
func (p *pacer) wait(ctx context.Context) {
	select {
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
	case <-ctx.Done():
		return
	}
	if time.Since(p.lastSent) > savePatience {
		p.unsaved = 0
	}
	for began := time.Now(); ; {
		if p.sawSave() {
			p.unsaved = max(0, p.unsaved-1)
		}
		if p.unsaved < listWindow || p.lastSeen == nil || time.Since(began) > savePatience || !backoff.Sleep(ctx, savePoll, nil) {
			break
		}
	}
	p.unsaved, p.lastSent = min(p.unsaved+1, listWindow), time.Now()
}

func (p *pacer) sawSave() bool {
	before := p.lastSeen
	p.lastSeen, _ = os.Stat(p.checkpoint) // Without the file there is nothing to go by.
	return before != nil && p.lastSeen != nil && !(os.SameFile(before, p.lastSeen) && before.ModTime().Equal(p.lastSeen.ModTime()))
}
