package onvif

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/pkg/discovery"
)

// The names of a camera's properties.
const (
	UUIDProperty     = "ONVIF_DEVICE_UUID"
	NameProperty     = "ONVIF_DEVICE_NAME"
	LocationProperty = "ONVIF_DEVICE_LOCATION"
	HardwareProperty = "ONVIF_DEVICE_HARDWARE"
	urlProperty      = "ONVIF_DEVICE_SERVICE_URL"
	ipProperty       = "ONVIF_DEVICE_IP_ADDRESS"
	macProperty      = "ONVIF_DEVICE_MAC_ADDRESS"
)

const ipFilter = "ipAddresses"

// list is one Configuration's cameras, after its filters.
type list struct {
	devices          []discovery.Device
	offered          map[string]facts
	misses, warnings []string
	// waitingUntil is set if a new camera is delayed for its MAC address or its streams.
	waitingUntil time.Time
	arrivals     map[string]arrival
	wantsScan    bool
}

// arrivalDelay is how long a new camera is delayed, so that its properties do not change just after it appears.
func (q *query) arrivalDelay() time.Duration {
	switch {
	case q.streams: // A broker would start without its stream.
		return inquiryTime
	case q.macs.Active(): // Without an answer it cannot be offered at all.
		return callTimeout
	}
	return time.Second
}

func (w *watcher) list(now time.Time, asked *inquiries) *list {
	l := &list{offered: map[string]facts{}, arrivals: map[string]arrival{}}
	for _, uuid := range slices.Sorted(maps.Keys(w.cameras)) {
		var c camera
		for _, key := range w.cameras[uuid] {
			r, _ := w.routes.Get(key)
			c = append(c, r)
		}
		w.judge(l, c.current(), now, asked)
	}
	return l
}

func (w *watcher) judge(l *list, c camera, now time.Time, asked *inquiries) {
	chosen := c.choose(w.ips.Passes)
	uuid, addresses := chosen.uuid, c.addresses()
	name := fmt.Sprintf("camera %s at %s", uuid, chosen.host)
	miss := func(key string, values []string) {
		if key != ipFilter || chosen.host.Is4() { // Otherwise a lost IPv4 reply might have passed the filter.
			w.startGrace.markGone(uuid)
		}
		has := cmp.Or(strings.Join(values, ", "), "none")
		l.misses = append(l.misses, fmt.Sprintf("%s is left out by the %s filter: it has %s", name, key, has))
	}
	// A camera that these filters leave out is not called, and never sees a login.
	switch {
	case !w.uuids.Passes(uuid):
		miss("uuids", []string{uuid})
		return
	case !w.ips.Passes(addresses...):
		miss(ipFilter, addresses)
		return
	case w.scopes.Active() && !w.scopes.Passes(chosen.scopeList()...):
		miss("scopes", strings.Fields(chosen.scopes))
		return
	}

	inquiry := asked.about(chosen.route, w.logins.of(uuid), ofInterfaces, now)
	known := inquiry.facts
	before, wasOffered := w.offered[uuid]
	if !inquiry.answered {
		known = before
	}
	if !wasOffered && w.mustWait(l, chosen, inquiry, now) {
		l.misses = append(l.misses, name+" is still being asked for its addresses")
		return
	}
	// Akri filters by the address that a camera reports, which differs behind NAT. So that one counts too.
	addresses = append(addresses, known.ips...)
	if !w.ips.Passes(addresses...) {
		miss(ipFilter, addresses)
		return
	}
	if problem := inquiry.problem(w.macs.Active()); problem != "" {
		l.warnings = append(l.warnings, name+" "+problem)
	}
	if w.macs.Active() && len(known.macs) == 0 {
		l.misses = append(l.misses, name+" is left out by the macAddresses filter: its MAC address is not known")
		return
	}
	if !w.macs.Passes(known.macs...) {
		miss("macAddresses", known.macs)
		return
	}
	known.streams = before.streams
	if w.streams && inquiry.tried && !errors.Is(inquiry.err, errRefused) { // A refused login gets no further try.
		media := asked.about(chosen.route, w.logins.of(uuid), ofStreams, now)
		if !wasOffered && w.mustWait(l, chosen, media, now) {
			l.misses = append(l.misses, name+" is still being asked for its streams")
			return
		}
		if media.answered {
			known.streams = media.facts.streams
		}
		if problem := media.problem(true); problem != "" {
			l.warnings = append(l.warnings, name+" "+problem)
		}
	}
	l.warnings = append(l.warnings, addressWarnings(c, chosen, name)...)

	service := chosen.urlAt(chosen.host)
	attributes := chosen.attributes()
	properties := map[string]string{
		urlProperty: service, UUIDProperty: uuid, ipProperty: chosen.host.String(),
		NameProperty: attributes["name"], LocationProperty: attributes["location"], HardwareProperty: attributes["hardware"],
	}
	addStreams(properties, known.streams, chosen.host)
	if len(known.macs) > 0 {
		properties[macProperty] = known.macs[0]
	}
	l.offered[uuid] = known
	device := discovery.Device{ID: service + "-" + uuid, Identity: identity(uuid), Shared: true, Properties: properties}
	if w.describe {
		device.Attributes = attributes
	}
	l.devices = append(l.devices, device)
}

// mustWait reports whether a camera must wait, as its properties may be about to change.
func (w *watcher) mustWait(l *list, chosen choice, asked *inquiry, now time.Time) bool {
	heard, known := w.arrivals[chosen.uuid]
	if !known {
		heard = arrival{at: now, scans: w.startGrace.scans}
	}
	l.arrivals[chosen.uuid] = heard
	until := asked.began.Add(w.arrivalDelay())
	if w.startGrace.active { // It may be on offer already, with its MAC address.
		until = heard.at.Add(inquiryTime)
		if asked.topic == ofStreams {
			until = until.Add(mediaTime)
		}
	}
	switch {
	case !asked.tried && now.Before(until):
		l.waitingUntil = async.Earlier(l.waitingUntil, until)
	case w.startGrace.active && chosen.host.Is6() && w.startGrace.scans < heard.scans+enoughScans: // Its IPv4 reply may be lost.
		l.wantsScan = true
	default:
		return false
	}
	return true
}

func addressWarnings(c camera, chosen choice, name string) (warnings []string) {
	if chosen.host.Is6() && chosen.host.IsLinkLocalUnicast() {
		warnings = append(warnings, fmt.Sprintf(
			"%s has only a link-local address: a pod needs hostNetwork, and must add the zone %%%s", name, chosen.sender.Zone()))
	}
	for _, r := range c {
		if r.sender.Is4() && chosen.sender.Is4() && r.sender != chosen.sender && !r.lists(chosen.sender) && !chosen.lists(r.sender) &&
			r.lists(r.sender) && chosen.lists(chosen.sender) {
			warnings = append(warnings, fmt.Sprintf("%s has the same UUID as the one at %s, so they count as one", name, r.sender))
		}
	}
	return warnings
}
