package kube

import (
	"container/list"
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
	// place is in the backlog's waiting list or its idle list.
	place   *list.Element
	waiting bool
}

// write is a copy of an entry, to send while more repeats come in.
type write struct {
	entry
	topic  topic
	series *series
	source *entry
}

// backlog decides which Event to write when. It does no I/O, and is not safe for concurrent use.
type backlog struct {
	topics        map[topic]*series
	waiting, idle list.List
	entries       int
	lost          int
}

func newBacklog() *backlog { return &backlog{topics: map[topic]*series{}} }

func seriesAt(place *list.Element) *series { return place.Value.(*series) }

func (b *backlog) add(about topic, message string, now time.Time) {
	s := b.topics[about]
	if s == nil {
		s = &series{topic: about, writes: rate.NewLimiter(rate.Every(topicRefill), topicBurst)}
		b.topics[about] = s
	}
	b.entries -= len(s.entries)
	e := s.entryFor(message, now)
	b.entries += len(s.entries)
	e.last, e.count = now, min(e.count, math.MaxInt32-1)+1
	if !s.waiting {
		b.move(s, true)
	}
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
	if b.idle.Len() > 0 {
		return seriesAt(b.idle.Front())
	}
	for place := b.waiting.Front(); place != nil; place = place.Next() {
		if s := seriesAt(place); !s.topic.warning && place != b.waiting.Back() {
			return s
		}
	}
	return seriesAt(b.waiting.Front())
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
	if s.place != nil {
		b.waiting.Remove(s.place) // A list ignores an element of another.
		b.idle.Remove(s.place)
		s.place = nil
	}
}

// move puts a series at the back of a list.
func (b *backlog) move(s *series, waiting bool) {
	b.dequeue(s)
	s.waiting = waiting
	if waiting {
		s.place = b.waiting.PushBack(s)
	} else {
		s.place = b.idle.PushBack(s)
	}
}

// next returns a write that is due, or else how long to wait for one.
func (b *backlog) next(now time.Time) (*write, time.Duration) {
	for b.idle.Len() > 0 && now.Sub(seriesAt(b.idle.Front()).quietFrom) > topicMemory {
		b.forget(seriesAt(b.idle.Front()))
	}
	wait := topicMemory
	var due *series
	for place := b.waiting.Front(); place != nil; place = place.Next() {
		s := seriesAt(place)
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
		return nil, wait
	}
	e := due.mostUrgent(due.untilEarned(2, now) > 0)
	return &write{entry: *e, topic: due.topic, series: due, source: e}, 0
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
	if unseen != nil {
		return unseen
	}
	return behind
}

// finish ends a write that was stored, or refused for good.
func (b *backlog) finish(w *write, stored bool, now time.Time) {
	s := w.series
	if s.place == nil {
		return
	}
	w.source.sent, w.source.stored = w.count, w.stored || stored
	s.writes.ReserveN(now, 1)
	s.quietFrom = now.Add(s.untilEarned(topicBurst, now))
	b.move(s, slices.ContainsFunc(s.entries, (*entry).waiting))
}

// postpone lets all other topics go before a write that failed.
func (b *backlog) postpone(w *write, until time.Time) {
	if w.series.place != nil {
		w.series.notBefore = until
		b.move(w.series, true)
	}
}
