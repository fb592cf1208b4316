// Package onvif finds ONVIF cameras by WS-Discovery.
package onvif

import (
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"time"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/internal/discovery/fanout"
	"github.com/petiole/petiole/internal/discovery/network/multicast"
	"github.com/petiole/petiole/internal/discovery/network/wsdiscovery"
	"github.com/petiole/petiole/pkg/discovery"
)

// Name is the handler's name in a Configuration.
const Name = "onvif"

// Options configure a Handler.
type Options struct {
	// Log is required.
	Log *slog.Logger
}

// New returns a handler that reports one shared device for each camera. All Configurations share its
// sockets and scans. It does no I/O until Discover.
func New(options Options) (discovery.Handler, error) {
	if options.Log == nil {
		return nil, errors.New("the onvif handler needs a logger")
	}
	return fanout.New(parse, options.run), nil
}

const (
	// secondProbe is when a scan asks again, for the newer type. Most cameras answer both, so
	// one lost packet does not hide them. They may take 500 ms, and the shortest scan is 1 s.
	secondProbe = 250 * time.Millisecond
	// minScanGap bounds the scans that announcements and flapping interfaces can cause.
	minScanGap = 500 * time.Millisecond
)

// engine serves all Configurations from one goroutine, which never waits for the network.
type engine struct {
	network   *multicast.Network
	inquiries *inquiries
	memo      wsdiscovery.Memo
	members   map[*fanout.Member[*query]]*watcher

	scanned  time.Time // When the last scan began.
	nextScan time.Time
	// repeat is when the scan's second probe is due, or zero.
	repeat time.Time
}

func (o Options) run(ctx context.Context, session *fanout.Session[*query]) error {
	e := &engine{
		network: multicast.Open(multicast.Protocol{
			Group4:         netip.AddrPortFrom(netip.MustParseAddr("239.255.255.250"), wsdiscovery.Port),
			Group6:         netip.AddrPortFrom(netip.MustParseAddr("ff02::c"), wsdiscovery.Port),
			Hops:           1,
			UnicastReplies: true,
		}, o.Log.With("handler", Name), session.Go),
		inquiries: newInquiries(session.Go),
		members:   map[*fanout.Member[*query]]*watcher{},
	}
	defer e.network.Close()
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for session.Pace() {
		select {
		case <-ctx.Done():
		case <-timer.C:
		case <-session.Changed():
			e.changeMembers(session)
		case <-e.network.Changed():
			e.syncNetwork()
		case <-e.network.Ready():
		case <-e.inquiries.ready:
		}
		for _, packet := range e.network.Take() {
			e.hear(packet, time.Now())
		}
		timer.Reset(time.Until(e.advance(time.Now())))
	}
	return nil
}

func (e *engine) changeMembers(session *fanout.Session[*query]) {
	joined, _ := fanout.Track(session, e.members, func(member *fanout.Member[*query]) *watcher { return newWatcher(member.Query) })
	if len(joined) > 0 {
		e.scanSoon()
	}
	e.syncNetwork()
}

func (e *engine) syncNetwork() {
	var selections []multicast.Selection
	for _, w := range e.members {
		if w.multicast {
			selections = append(selections, w.interfaces)
		}
	}
	before := e.network.Interfaces()
	if fresh := e.network.Sync(selections); len(fresh) > 0 || !slices.Equal(before, e.network.Interfaces()) {
		e.scanSoon()
	}
}

func (e *engine) scanSoon() { e.nextScan = async.Earlier(e.nextScan, e.scanned.Add(minScanGap)) }

// advance does what is due, and returns when it should be called again.
func (e *engine) advance(now time.Time) time.Time {
	if len(e.members) == 0 {
		return now.Add(time.Hour)
	}
	if !now.Before(e.nextScan) {
		e.scan(now)
	}
	if !e.repeat.IsZero() && !now.Before(e.repeat) {
		e.repeat = time.Time{}
		e.probe(wsdiscovery.Probe("tds", xml.Name{Space: deviceSpace, Local: deviceType}))
	}
	learnt := e.inquiries.collect(now)
	next := e.repeat
	for member, w := range e.members {
		w.dirty = w.dirty || learnt
		member.Guard(func() {
			if result, ok := w.advance(now, e.inquiries); ok {
				member.Send(result)
			}
		})
		if (w.wantsScan || w.startGrace.timeIsUp(now)) && w.scanEnds.IsZero() {
			e.scanSoon()
		}
		next = async.Earlier(next, async.Earlier(w.scanEnds, w.lookAgain))
	}
	e.inquiries.start()
	return async.Earlier(next, e.nextScan)
}

func (e *engine) scan(now time.Time) {
	e.inquiries.prune(now)
	e.memo.Age()
	failures := e.probe(wsdiscovery.Probe("dn", xml.Name{Space: transmitterSpace, Local: transmitterType}))
	e.scanned, e.repeat, e.nextScan = now, now.Add(secondProbe), time.Time{}
	for _, w := range e.members {
		warnings, err := e.health(w.query, failures)
		w.beginScan(now, warnings, err)
		e.nextScan = async.Earlier(e.nextScan, now.Add(w.interval))
	}
}

// probe returns the outcome for each listed address.
func (e *engine) probe(message []byte) map[netip.AddrPort]error {
	for _, iface := range e.network.Interfaces() {
		e.network.Send(iface, message)
	}
	outcomes := map[netip.AddrPort]error{}
	for _, w := range e.members {
		for _, address := range w.addresses {
			if _, done := outcomes[address]; !done {
				outcomes[address] = e.network.SendTo(address, message)
			}
		}
	}
	return outcomes
}

// health returns an error if the scan could send no probe for q.
func (e *engine) health(q *query, outcomes map[netip.AddrPort]error) (warnings []string, err error) {
	asked := false
	if q.multicast {
		warnings, err = e.network.Health(q.interfaces)
		if err != nil {
			warnings = append(warnings, err.Error())
		}
		asked = err == nil
	}
	for _, address := range q.addresses {
		if failure := outcomes[address]; failure == nil {
			asked = true
		} else {
			err = fmt.Errorf("cannot probe %s: %w", address.Addr(), failure)
			warnings = append(warnings, err.Error())
		}
	}
	if !asked {
		return nil, err
	}
	return warnings, nil
}

func (e *engine) hear(packet multicast.Packet, now time.Time) {
	sender := packet.From.Addr()
	var listeners []*watcher
	for _, w := range e.members {
		if w.hears(packet.Interface, sender) {
			listeners = append(listeners, w)
		}
	}
	if listeners == nil {
		return
	}
	ignore := func(why string) {
		for _, w := range listeners {
			w.ignore(sender, why)
		}
	}
	message, err := e.memo.Parse(packet.Data)
	switch {
	case err != nil:
		ignore("sent a reply that is " + err.Error())
	case message.Kind == wsdiscovery.Fault:
		ignore("answered with the fault " + details.Quote(message.Reason))
	}
	for _, target := range message.Targets {
		key := routeKey{uuid: target.Endpoint, iface: packet.Interface, sender: sender}
		switch hello := message.Kind == wsdiscovery.Hello; {
		case message.Kind == wsdiscovery.Bye:
			for _, w := range listeners {
				if w.bye(key) { // The Bye may be a late copy, or be for one of its addresses.
					e.nextScan = async.Earlier(e.nextScan, now.Add(time.Second))
				}
			}
		case hello && (len(target.Types) == 0 || isCamera(target) && (len(target.XAddrs) == 0 || target.Scopes == "")):
			e.scanSoon() // A Hello may leave these out, and filters must not judge half a description.
		case !isCamera(target):
			ignore("is not an ONVIF camera")
		case target.Endpoint == "":
			ignore("answered without an endpoint address")
		case len(target.Endpoint) > maxUUIDBytes || len(target.Scopes) > maxScopesBytes:
			ignore(fmt.Sprintf("has an endpoint address over %d bytes, or scopes over %d", maxUUIDBytes, maxScopesBytes))
		default:
			heard := route{routeKey: key, description: describe(target), since: now, last: now}
			for _, w := range listeners {
				w.saw(heard, hello)
			}
		}
	}
}
