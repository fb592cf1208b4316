// Package mdns finds services by multicast DNS and DNS-SD (RFC 6762 and 6763).
package mdns

import (
	"context"
	"errors"
	"iter"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/discovery/fanout"
	"github.com/petiole/petiole/internal/discovery/network/dnswire"
	"github.com/petiole/petiole/internal/discovery/network/multicast"
	"github.com/petiole/petiole/pkg/discovery"
)

// Name is the handler's name in a Configuration.
const Name = "mdns"

// Options configure a Handler.
type Options struct {
	// Log is required.
	Log *slog.Logger
}

// New returns a handler that reports one shared device for each service instance. All Configurations share
// its sockets and queries. It does no I/O until Discover.
func New(options Options) (discovery.Handler, error) {
	if options.Log == nil {
		return nil, errors.New("the mdns handler needs a logger")
	}
	return fanout.New(parse, options.run), nil
}

const (
	port = 5353
	// passGap lets the packets of one announcement, on both versions of IP, make one result.
	passGap = 30 * time.Millisecond
)

// engine serves all Configurations from one goroutine, which never waits for the network.
type engine struct {
	network *multicast.Network
	caches  map[multicast.Interface]*cache
	members map[*fanout.Member[*query]]*watcher
}

func (o Options) run(ctx context.Context, session *fanout.Session[*query]) error {
	e := &engine{
		network: multicast.Open(multicast.Protocol{
			Group4: netip.AddrPortFrom(netip.MustParseAddr("224.0.0.251"), port),
			Group6: netip.AddrPortFrom(netip.MustParseAddr("ff02::fb"), port),
			Hops:   255,
		}, o.Log.With("handler", Name), session.Go),
		caches:  map[multicast.Interface]*cache{},
		members: map[*fanout.Member[*query]]*watcher{},
	}
	defer e.network.Close()
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	var armed time.Time
	for session.Pace() {
		var due time.Time
		select {
		case <-ctx.Done():
		case <-session.Changed():
			due = time.Now()
			e.changeMembers(session)
		case <-e.network.Changed():
			due = time.Now()
			e.syncNetwork()
		case <-e.network.Ready():
			due = e.hear(time.Now())
		case <-timer.C:
			armed, due = time.Time{}, e.advance(time.Now())
		}
		if due.IsZero() {
			continue
		}
		if soonest := time.Now().Add(passGap); due.Before(soonest) {
			due = soonest
		}
		armed = async.Earlier(armed, due)
		timer.Reset(time.Until(armed))
	}
	return nil
}

func (e *engine) changeMembers(session *fanout.Session[*query]) {
	joined, _ := fanout.Track(session, e.members, func(member *fanout.Member[*query]) *watcher { return newWatcher(member.Query) })
	e.syncNetwork()
	for iface, c := range e.caches {
		c.restart(typesOn(iface, slices.Values(joined)), time.Now()) // Even with no types, this drops the records that nobody wants.
	}
}

func (e *engine) syncNetwork() {
	var selections []multicast.Selection
	for _, w := range e.members {
		selections = append(selections, w.interfaces)
	}
	fresh := e.network.Sync(selections)
	caches := map[multicast.Interface]*cache{}
	for _, iface := range e.network.Interfaces() {
		caches[iface] = e.caches[iface]
		if caches[iface] == nil {
			caches[iface] = newCache()
		}
		if slices.Contains(fresh, iface) {
			caches[iface].restart(typesOn(iface, maps.Values(e.members)), time.Now())
		}
	}
	for iface := range e.caches {
		for _, w := range e.members {
			w.dirty = w.dirty || caches[iface] == nil
		}
	}
	e.caches = caches
}

func typesOn(iface multicast.Interface, watchers iter.Seq[*watcher]) []dnswire.Name {
	var types []dnswire.Name
	for w := range watchers {
		if w.interfaces.Has(iface.Name) {
			types = append(types, w.types...)
		}
	}
	return types
}

// hear returns when the packets make a pass necessary. Most on a network are about other things.
func (e *engine) hear(now time.Time) (due time.Time) {
	for _, packet := range e.network.Take() {
		c := e.caches[packet.Interface]
		if c == nil {
			continue
		}
		c.hear(packet.Data, packet.From, now)
		due = async.Earlier(due, c.due)
		if c.changed {
			due = now
		}
	}
	return due
}

// advance does what is due, and returns when it should be called again.
func (e *engine) advance(now time.Time) (next time.Time) {
	for iface, c := range e.caches {
		if !c.due.IsZero() && !now.Before(c.due) {
			c.sweep(typesOn(iface, maps.Values(e.members)), now)
			for _, message := range c.queries(now) {
				e.network.Send(iface, message)
			}
		}
		for _, w := range e.members {
			if w.interfaces.Has(iface.Name) {
				w.dirty = w.dirty || c.changed
				w.departed = append(w.departed, c.departed...)
			}
		}
		c.changed, c.departed = false, nil
		next = async.Earlier(next, c.due)
	}
	for member, w := range e.members {
		member.Guard(func() {
			warnings, err := e.network.Health(w.interfaces)
			if result, ok := w.advance(now, e.cachesOf(w), warnings, err); ok {
				member.Send(result)
			}
		})
		next = async.Earlier(next, w.lookAgain)
	}
	return next
}

func (e *engine) cachesOf(w *watcher) []*cache {
	var caches []*cache
	for _, iface := range e.network.Interfaces() {
		if w.interfaces.Has(iface.Name) {
			caches = append(caches, e.caches[iface])
		}
	}
	return caches
}
