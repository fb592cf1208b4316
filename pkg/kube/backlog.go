package kube

import (
	"cmp"
	"math"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/petiole/petiole/internal/base/text"
)

const (
	maxEntries = 4096
	// A topic may make topicBurst writes at once, and earns one more each topicRefill. It keeps as
	// many different messages apart.
	topicBurst  = 10
	topicRefill = time.Minute
	// topicMemory is how long a quiet topic is remembered, so that a repeat raises the count of its Event.
	topicMemory = time.Hour

	combinedPrefix = "(combined from similar events): "
)

// topic is what a rate limit applies to.
type topic struct {
	about   Reference
	warning bool
	reason  string
}

// entry is one Event object.
type entry struct {
	name, message string
	first, last   time.Time
	count, sent   int32
	stored        bool
}

func (e *entry) waiting() bool { return e.sent < e.count }

// series is a topic's Events, oldest first.
type series struct {
	topic   topic
	entries []*entry
	writes  *rate.Limiter
	// quietFrom is when the topic will have its whole burst again.
	quietFrom time.Time
	notBefore time.Time
	// failure is how its last write went.
	failure failure
}

func (s *series) waiting() bool { return slices.ContainsFunc(s.entries, (*entry).waiting) }

// write is a copy of an entry, to send while more repeats come in.
type write struct {
	entry
	series *series
	source *entry
}

// backlog decides which Event to write when. It does no I/O, and is not safe for concurrent use.
type backlog struct {
	topics map[topic]*series
	// order has every series. One goes to the back when it starts to wait, and after each try to write it.
	order   []*series
	entries int
	lost    int
}

func (b *backlog) add(about topic, message string, now time.Time) {
	s := b.topics[about]
	if s == nil {
		s = &series{topic: about, writes: rate.NewLimiter(rate.Every(topicRefill), topicBurst)}
		b.topics[about] = s
	}
	if !s.waiting() {
		b.moveToBack(s)
	}
	b.entries -= len(s.entries)
	e := s.entryFor(message, now)
	b.entries += len(s.entries)
	e.last, e.count = now, min(e.count, math.MaxInt32-1)+1
	for b.entries > maxEntries {
		b.forget(b.firstToDrop())
	}
}

func (s *series) entryFor(message string, now time.Time) *entry {
	if i := slices.IndexFunc(s.entries, func(e *entry) bool { return e.message == message }); i >= 0 {
		return s.entries[i]
	}
	if len(s.entries) == topicBurst {
		done := slices.IndexFunc(s.entries, func(e *entry) bool { return !e.waiting() })
		if done < 0 {
			newest := s.entries[topicBurst-1]
			newest.message = text.Cut(combinedPrefix+message, maxEventMessageBytes)
			return newest
		}
		s.entries = slices.Delete(s.entries, done, done+1)
	}
	e := &entry{name: eventName(s.topic.about.Name, now), message: message, first: now}
	s.entries = append(s.entries, e)
	return e
}

// firstToDrop is the oldest series with nothing to send, or else the oldest that is no warning.
func (b *backlog) firstToDrop() *series {
	if i := slices.IndexFunc(b.order, func(s *series) bool { return !s.waiting() }); i >= 0 {
		return b.order[i]
	}
	butNewest := b.order[:len(b.order)-1]
	if i := slices.IndexFunc(butNewest, func(s *series) bool { return !s.topic.warning }); i >= 0 {
		return b.order[i]
	}
	return b.order[0]
}

func (b *backlog) forget(s *series) {
	b.dequeue(s)
	delete(b.topics, s.topic)
	b.entries -= len(s.entries)
	for _, e := range s.entries {
		b.lost += int(e.count - e.sent)
	}
}

func (b *backlog) dequeue(s *series) {
	if i := slices.Index(b.order, s); i >= 0 {
		b.order = slices.Delete(b.order, i, i+1)
	}
}

func (b *backlog) moveToBack(s *series) {
	b.dequeue(s)
	b.order = append(b.order, s)
}

// next returns a write that is due, or else how long to wait for one.
func (b *backlog) next(now time.Time) (*write, time.Duration) {
	wait := topicMemory
	var due *series
	for _, s := range b.order {
		if !s.waiting() {
			continue
		}
		if delay := max(s.untilEarned(1, now), s.notBefore.Sub(now)); delay > 0 {
			wait = min(wait, delay)
		} else if s.failure == noFailure {
			due = s // A new Event does not queue behind writes that keep failing.
			break
		} else if due == nil {
			due = s
		}
	}
	if due == nil {
		b.forgetQuiet(now)
		return nil, wait
	}
	e := due.mostUrgent(due.untilEarned(2, now) > 0)
	return &write{entry: *e, series: due, source: e}, 0
}

func (b *backlog) forgetQuiet(now time.Time) {
	for _, s := range b.topics {
		if !s.waiting() && now.Sub(s.quietFrom) > topicMemory {
			b.forget(s)
		}
	}
}

// untilEarned is how long it takes until the topic may make this many writes.
func (s *series) untilEarned(writes float64, now time.Time) time.Duration {
	return time.Duration((writes - s.writes.TokensAt(now)) * float64(topicRefill)).Round(time.Microsecond)
}

// mostUrgent prefers a message that was never sent to a count that is behind. It takes the oldest such
// message, or the newest if only one write is left.
func (s *series) mostUrgent(lastWrite bool) *entry {
	var unseen, behind *entry
	for _, e := range s.entries {
		switch {
		case !e.waiting():
		case e.sent == 0:
			if unseen == nil || lastWrite {
				unseen = e
			}
		case behind == nil || e.count-e.sent > behind.count-behind.sent:
			behind = e
		}
	}
	return cmp.Or(unseen, behind)
}

// finish ends a write that was stored, or refused for good.
func (b *backlog) finish(w *write, stored bool, now time.Time) {
	s := w.series
	if b.topics[s.topic] != s { // It was dropped meanwhile.
		return
	}
	w.source.sent, w.source.stored = w.count, w.stored || stored
	s.writes.ReserveN(now, 1)
	s.quietFrom = now.Add(s.untilEarned(topicBurst, now))
	b.moveToBack(s)
}

// postpone lets all other topics go before a write that failed.
func (b *backlog) postpone(w *write, until time.Time) {
	if b.topics[w.series.topic] == w.series {
		w.series.notBefore = until
		b.moveToBack(w.series)
	}
}
