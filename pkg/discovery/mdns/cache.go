package mdns

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/discovery/network/dnswire"
	"github.com/petiole/petiole/pkg/api"
)

const (
	// lastSecond is how long a withdrawn record stays, so that another responder can still confirm it.
	lastSecond = time.Second
	// maxTTL is RFC 6762's usual one. A device that is switched off says no goodbye, so longer ones are cut to this.
	maxTTL        = 75 * time.Minute
	maxAddresses  = 16
	maxCacheBytes = 4 << 20
	// entryOverhead is about what an entry costs in the maps.
	entryOverhead = 200
)

// entry is a cached record.
type entry struct {
	dnswire.Data
	ttl            time.Duration
	heard, expires time.Time
	// refresh is when it may be asked for again, or zero. The question waits up to jitter longer, so that it
	// can go out with others, and so that nodes do not all ask at once.
	refresh time.Time
	jitter  time.Duration
	// replaced and goodbye say why a record was withdrawn. It then expires within lastSecond.
	replaced, goodbye bool
}

// refreshAfter returns the next of 80, 85, 90 and 95% of the record's life, or zero.
func (e *entry) refreshAfter(now time.Time) time.Time {
	for percent := 80; percent < 100; percent += 5 {
		if at := e.heard.Add(e.ttl * time.Duration(percent) / 100); at.After(now) {
			return at
		}
	}
	return time.Time{}
}

// due is when the record must be asked for or dropped.
func (e *entry) due() time.Time {
	if e.refresh.IsZero() {
		return e.expires
	}
	return async.Earlier(e.refresh.Add(e.jitter), e.expires)
}

// interest is a question whose answers are kept.
type interest struct {
	// name has the case in which it was first heard.
	name    dnswire.Name
	entries []*entry
	// next is when to ask if answers are lacking, and gap the time until the try after that.
	next time.Time
	gap  time.Duration
	// tries counts those since the last answer.
	tries int
	// quietUntil is the soonest that it may be asked again, whatever the reason.
	quietUntil time.Time
	// leftOut says why an answer was not kept, until leftOutUntil.
	leftOut      string
	leftOutUntil time.Time
}

// cache has the records of one interface that lead from a browsed type to an address, and no others.
type cache struct {
	// interests are by folded name.
	interests map[dnswire.Question]*interest
	bytes     int
	full      bool
	// changed is set when a list could differ.
	changed bool
	// due is when there may be something to ask or to drop.
	due time.Time
	// departed are instances that have said goodbye.
	departed []dnswire.Name
}

func newCache() *cache { return &cache{interests: map[dnswire.Question]*interest{}} }

func cost(key dnswire.Question, data dnswire.Data) int {
	return entryOverhead + len(key.Name) + len(data.Target) + len(data.Text)
}

func (c *cache) entries(name dnswire.Name, kind dnswire.Type) []*entry {
	if i := c.interests[dnswire.Question{Name: name.Fold(), Type: kind}]; i != nil {
		return i.entries
	}
	return nil
}

// want returns the interest in a question, which is due at once if it is new.
func (c *cache) want(name dnswire.Name, kind dnswire.Type, now time.Time) *interest {
	key := dnswire.Question{Name: name.Fold(), Type: kind}
	if c.interests[key] == nil {
		c.interests[key], c.due = &interest{name: name, next: now}, now
	}
	return c.interests[key]
}

// follow returns the questions that a record leads to.
func follow(kind dnswire.Type) []dnswire.Type {
	switch kind {
	case dnswire.PTR:
		return []dnswire.Type{dnswire.SRV, dnswire.TXT}
	case dnswire.SRV:
		return []dnswire.Type{dnswire.A, dnswire.AAAA}
	}
	return nil
}

// add takes in one response, whose records may be in any order.
func (c *cache) add(records []dnswire.Record, now time.Time) {
	for _, kind := range []dnswire.Type{dnswire.PTR, dnswire.SRV, dnswire.TXT, dnswire.A, dnswire.AAAA} {
		for _, record := range records {
			key := dnswire.Question{Name: record.Name.Fold(), Type: kind}
			i := c.interests[key]
			if record.Type != kind || i == nil {
				continue
			}
			if fault := implausible(key, record); fault != "" {
				c.leaveOut(i, fault, now)
			} else {
				c.store(key, i, record, now)
			}
		}
	}
}

func (c *cache) store(key dnswire.Question, i *interest, record dnswire.Record, now time.Time) {
	var e *entry
	if at := slices.IndexFunc(i.entries, func(e *entry) bool { return sameData(e.Data, record.Data) }); at >= 0 {
		e = i.entries[at]
	}
	if record.TTL == 0 {
		if e != nil && !e.goodbye {
			e.goodbye = true
			c.retire(e, now)
		}
		// A goodbye counts even for an instance that is not cached: the agent may know it from before a restart.
		if e == nil && record.Type == dnswire.PTR && len(c.departed) < limit(dnswire.PTR) {
			c.departed, c.changed = append(c.departed, record.Target), true
		}
		return
	}
	switch single := record.Type == dnswire.SRV || record.Type == dnswire.TXT; {
	case e != nil:
		c.changed = c.changed || e.replaced || e.goodbye
	case c.bytes >= maxCacheBytes || len(i.entries) >= limit(record.Type):
		c.changed, c.full = c.changed || !c.full, true
		return
	case single && len(i.entries) > 0: // The newest counts, as an instance has one of each.
		e = i.entries[0]
		c.bytes += cost(key, record.Data) - cost(key, e.Data)
		e.Data, c.changed, c.due = record.Data, true, now
	default:
		e = &entry{Data: record.Data}
		i.entries, c.bytes, c.changed = append(i.entries, e), c.bytes+cost(key, record.Data), true
		if record.Type == dnswire.SRV {
			c.askAgainSoon(record.Name, dnswire.TXT, now)
			c.askAgainSoon(record.Target, dnswire.A, now)
			c.askAgainSoon(record.Target, dnswire.AAAA, now)
		}
	}
	ttl := min(time.Duration(record.TTL)*time.Second, maxTTL)
	*e = entry{Data: e.Data, ttl: ttl, heard: now, expires: now.Add(ttl), jitter: rand.N(ttl / 50)}
	e.refresh = e.refreshAfter(now)
	c.due = async.Earlier(c.due, e.due())
	for _, kind := range follow(record.Type) {
		c.want(record.Target, kind, now)
	}
	if record.Type == dnswire.PTR { // Many devices answer for a type, so keep asking, and flush nothing.
		return
	}
	i.tries, i.gap = 0, 0
	for _, other := range i.entries {
		if record.Flush && now.Sub(other.heard) > lastSecond && !other.replaced {
			other.replaced = true
			c.retire(other, now)
		}
	}
}

func sameData(a, b dnswire.Data) bool {
	if len(a.Target) != len(b.Target) {
		return false
	}
	for i := range len(a.Target) {
		if a.Target[i]|0x20 != b.Target[i]|0x20 { // A quick test, since Fold allocates.
			return false
		}
	}
	a.Target, b.Target = a.Target.Fold(), b.Target.Fold()
	return a == b
}

func limit(kind dnswire.Type) int {
	if kind == dnswire.PTR {
		return 2 * api.MaxDevices
	}
	return maxAddresses
}

func (c *cache) retire(e *entry, now time.Time) {
	e.expires, e.refresh = async.Earlier(e.expires, now.Add(lastSecond)), time.Time{}
	c.changed, c.due = true, async.Earlier(c.due, e.expires)
}

// sweep drops expired records, and all that the browsed types no longer lead to.
func (c *cache) sweep(types []dnswire.Name, now time.Time) {
	old, before := c.interests, c.bytes
	c.interests, c.bytes = make(map[dnswire.Question]*interest, len(old)), 0
	var keep func(name dnswire.Name, kind dnswire.Type)
	keep = func(name dnswire.Name, kind dnswire.Type) {
		key := dnswire.Question{Name: name.Fold(), Type: kind}
		if c.interests[key] != nil {
			return
		}
		c.interests[key] = old[key]
		i := c.want(name, kind, now)
		if i.leftOut != "" && !now.Before(i.leftOutUntil) {
			i.leftOut, c.changed = "", true
		}
		i.entries = slices.DeleteFunc(i.entries, func(e *entry) bool { return c.expire(key, i, e, now) })
		for _, e := range i.entries {
			c.bytes += cost(key, e.Data)
			for _, next := range follow(kind) {
				keep(e.Target, next)
			}
		}
	}
	for _, name := range types {
		keep(name, dnswire.PTR)
	}
	c.full = c.full && c.bytes >= before
}

func (c *cache) expire(key dnswire.Question, i *interest, e *entry, now time.Time) bool {
	switch {
	case now.Before(e.expires):
		return false
	case e.goodbye && key.Type == dnswire.PTR:
		c.departed = append(c.departed, e.Target)
	case e.goodbye && key.Type == dnswire.SRV:
		c.departed = append(c.departed, i.name)
	case !e.goodbye && !e.replaced: // Look for it while its grace time lasts.
		i.next, i.gap, i.tries = now, 0, 0
	}
	c.changed = true
	return true
}
