package controller

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/pkg/api"
)

// notes remember something by name for as long as each pass asks for it.
type notes[V any] struct{ old, fresh map[string]*V }

func (n *notes[V]) of(name string) *V {
	if n.fresh == nil {
		n.fresh = map[string]*V{}
	}
	if n.fresh[name] == nil {
		n.fresh[name] = n.old[name]
		if n.fresh[name] == nil {
			n.fresh[name] = new(V)
		}
	}
	return n.fresh[name]
}

// peek returns a note without keeping it.
func (n *notes[V]) peek(name string) (note V) {
	if found := n.old[name]; found != nil {
		return *found
	}
	return note
}

// keep carries over the notes that still matter, though this pass did not ask for them.
func (n *notes[V]) keep(matters func(*V) bool) {
	for name, note := range n.old {
		if matters(note) {
			n.of(name)
		}
	}
}

func (n *notes[V]) turn() { n.old, n.fresh = n.fresh, nil }

// memory is what one Configuration's passes hand on. Losing it costs at most a repeated wait.
type memory struct {
	uid types.UID
	// valid is the last spec that passed validation, with its generation.
	valid *api.Configuration
	// blueprint is the last one that could be decoded.
	blueprint  *blueprint
	attempts   notes[attempt]
	setbacks   notes[setback]
	endings    notes[ending]
	releases   notes[release]
	strandings notes[stranding]
	// announced has the message of the last warning about each type of condition.
	announced map[string]string
	// refusals counts the retries since retriedAt that were refused again.
	refusals  int
	retriedAt time.Time
	stalls    int
	// summary is the status to write. It is guarded by the term's lock.
	summary *api.Summary
	// writtenAt belongs to the queue that writes the status.
	writtenAt time.Time
}

func (p *pass) recall() {
	var uid types.UID
	if p.config != nil {
		uid = p.config.UID
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.memory = p.memories[p.key]
	if p.memory == nil || p.memory.uid != uid {
		p.memory = &memory{uid: uid, announced: map[string]string{}}
		p.memories[p.key] = p.memory
	}
}

func (p *pass) remember() {
	m := p.memory
	m.endings.keep(func(e *ending) bool { return time.Since(e.at) < 2*lastReplacement })
	m.releases.keep(func(r *release) bool { return p.rereleaseWait(r) > 0 })
	m.setbacks.turn()
	m.attempts.turn()
	m.endings.turn()
	m.releases.turn()
	m.strandings.turn()
	if p.config == nil && len(p.devices) == 0 {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.memories, p.key)
	}
}
