package mdns

import (
	"cmp"
	"slices"
	"time"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/discovery/network/dnswire"
)

const (
	// firstGap is a little over the second for which responders stay silent.
	firstGap = 1100 * time.Millisecond
	// answerTime is ample: responders wait up to 120 ms.
	answerTime = 250 * time.Millisecond
	// twoQueries is how long it takes until one lost reply no longer matters.
	twoQueries = firstGap + answerTime
	// lastGap is the shortest at which RFC 6762, section 5.2, lets the gaps stop doubling. Devices announce
	// themselves, so asking is only for those whose announcements were lost.
	lastGap = time.Hour
	// optionalTries are for what a device may well not have: a TXT record, or both kinds of address.
	// After them the gap is at least optionalGap.
	optionalTries = 3
	optionalGap   = 5 * time.Minute
)

// restart asks for these types as if they were new, and for what their instances lack.
func (c *cache) restart(types []dnswire.Name, now time.Time) {
	for _, name := range types {
		c.startOver(name, dnswire.PTR, now)
	}
	c.due = now
}

func (c *cache) startOver(name dnswire.Name, kind dnswire.Type, now time.Time) {
	i := c.want(name, kind, now)
	if i.gap != firstGap { // A question that was asked only once is about to be repeated anyway.
		i.next, i.gap, i.tries = now, 0, 0
	}
	for _, e := range i.entries {
		for _, next := range follow(kind) {
			c.startOver(e.Target, next, now)
		}
	}
}

// queries returns the messages that are due, and sets when to come back.
func (c *cache) queries(now time.Time) [][]byte {
	c.due = time.Time{}
	var browsing, resolving []dnswire.Question
	for key, i := range c.interests {
		ask := isDue(key, i, now)
		if ask {
			c.noteAsked(key, i, now)
		}
		c.plan(key, i)
		switch question := (dnswire.Question{Name: i.name, Type: key.Type}); {
		case ask && key.Type == dnswire.PTR:
			browsing = append(browsing, question)
		case ask:
			resolving = append(resolving, question)
		}
	}
	slices.SortFunc(resolving, func(a, b dnswire.Question) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Type, b.Type))
	})
	messages := dnswire.Queries(resolving, nil)
	for _, question := range browsing {
		messages = append(messages, dnswire.Queries([]dnswire.Question{question}, c.known(question.Name, now))...)
	}
	return messages
}

// seeking is true while a question is repeated to find records, not to refresh them. For a type that is always.
func seeking(key dnswire.Question, i *interest) bool {
	return key.Type == dnswire.PTR || len(i.entries) == 0
}

func isDue(key dnswire.Question, i *interest, now time.Time) bool {
	if now.Before(i.quietUntil) {
		return false
	}
	stale := func(e *entry) bool { return !e.refresh.IsZero() && !now.Before(e.refresh) }
	return seeking(key, i) && !now.Before(i.next) || slices.ContainsFunc(i.entries, stale)
}

func (c *cache) noteAsked(key dnswire.Question, i *interest, now time.Time) {
	i.quietUntil = now.Add(firstGap)
	if seeking(key, i) && !now.Before(i.next) {
		i.tries++
		c.changed = c.changed || key.Type == dnswire.TXT && i.tries == 2 // It is no longer waited for.
		i.gap = c.nextGap(key, i, now)
		i.next = now.Add(i.gap)
	}
	for _, e := range i.entries {
		if !e.refresh.IsZero() {
			e.refresh = e.refreshAfter(now)
		}
	}
}

// plan sets when to come back for a question, which is never before its quietUntil.
func (c *cache) plan(key dnswire.Question, i *interest) {
	if i.next.Before(i.quietUntil) {
		i.next = i.quietUntil
	}
	if seeking(key, i) {
		c.due = async.Earlier(c.due, i.next)
	}
	for _, e := range i.entries {
		if !e.refresh.IsZero() && e.refresh.Before(i.quietUntil) {
			e.refresh = i.quietUntil
		}
		c.due = async.Earlier(c.due, e.due())
	}
}

func (c *cache) nextGap(key dnswire.Question, i *interest, now time.Time) time.Duration {
	if i.gap == 0 {
		return firstGap
	}
	gap := 2 * (i.gap + now.Sub(i.next)) // Twice the time since the last try, even if this one is late.
	hasAddress := len(c.entries(key.Name, dnswire.A))+len(c.entries(key.Name, dnswire.AAAA)) > 0
	if optional := key.Type == dnswire.TXT || hasAddress; optional && i.tries >= optionalTries {
		gap = max(gap, optionalGap)
	}
	return min(gap, lastGap)
}

// settled returns when a second question for a missing record will have had its answer, or zero.
func (c *cache) settled(name dnswire.Name, kind dnswire.Type) time.Time {
	switch i := c.interests[dnswire.Question{Name: name.Fold(), Type: kind}]; {
	case i == nil || i.tries > 2:
		return time.Time{}
	case i.tries == 2:
		return i.next.Add(answerTime - i.gap)
	default:
		return i.next.Add(answerTime)
	}
}

// askAgainSoon restarts the back-off of an unanswered question, because its device has just been heard.
func (c *cache) askAgainSoon(name dnswire.Name, kind dnswire.Type, now time.Time) {
	if i := c.want(name, kind, now); len(i.entries) == 0 && i.gap > firstGap {
		i.next, i.gap, i.tries, c.due = now, 0, 0, now
	}
}

// known returns the instances that have over half of their life left.
func (c *cache) known(browsed dnswire.Name, now time.Time) []dnswire.Record {
	var records []dnswire.Record
	for _, e := range c.entries(browsed, dnswire.PTR) {
		if left := e.expires.Sub(now); left > e.ttl/2 && !e.goodbye {
			records = append(records, dnswire.Record{Name: browsed, Type: dnswire.PTR, TTL: uint32(left / time.Second), Data: e.Data})
		}
	}
	return records
}
