package onvif

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/discovery/network/multicast"
	"github.com/petiole/petiole/internal/discovery/presence"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

const (
	maxRoutes          = 4 * api.MaxDevices
	maxRoutesPerCamera = 16
	maxNonCameras      = 64
	// reportGap is the least time between results, so that many replies make few of them.
	reportGap = 20 * time.Millisecond
	// enoughScans is how many it takes before one lost reply no longer matters.
	enoughScans = 2
	// inquiryTime covers a call that is lost, and its repetition.
	inquiryTime = 2*callTimeout + time.Second
)

// watcher is what one Configuration has heard.
type watcher struct {
	*query
	routes *presence.Set[routeKey, route]
	// cameras indexes routes by UUID.
	cameras map[string][]routeKey
	// nonCameras has a line of explanation for each sender that is not a camera.
	nonCameras *presence.Set[netip.Addr, string]
	// offered has the cameras of the last result, with the MAC address and the streams that they were given.
	offered map[string]facts
	// arrivals are the cameras that the last list did not offer yet.
	arrivals   map[string]arrival
	full       bool
	startGrace startGrace
	// wantsScan asks the engine not to wait for the interval.
	wantsScan bool

	// scanEnds is zero between scans.
	scanEnds     time.Time
	scanWarnings []string
	failure      error
	// listened is when the first scan after a start or a failure ended. Until then the list is not known.
	listened time.Time
	// reported is when the last list was given, or zero if there has been none since the last failure.
	reported time.Time

	dirty     bool
	lookAgain time.Time
}

func newWatcher(q *query) *watcher {
	return &watcher{
		query:      q,
		startGrace: startGrace{active: q.grace > 0},
		routes:     presence.New[routeKey, route](q.grace),
		cameras:    map[string][]routeKey{},
		nonCameras: presence.New[netip.Addr, string](q.grace),
	}
}

func (w *watcher) hears(iface multicast.Interface, sender netip.Addr) bool {
	if iface.Name == "" {
		return w.listed[sender]
	}
	return w.multicast && w.interfaces.Has(iface.Name)
}

func (w *watcher) ignore(sender netip.Addr, why string) {
	if w.nonCameras.Has(sender) || w.nonCameras.Len() < maxNonCameras {
		w.nonCameras.Saw(sender, sender.String()+" "+why)
	}
}

func (w *watcher) saw(heard route, announced bool) {
	old, known := w.routes.Get(heard.routeKey)
	switch {
	case known:
		if !announced {
			heard.since = old.since
		}
		if old.equal(heard.description) && !announced {
			heard.description = old.description
		} else {
			w.dirty = true
		}
	case w.routes.Len() >= maxRoutes || len(w.cameras[heard.uuid]) >= maxRoutesPerCamera:
		w.full = true
		return
	default:
		w.cameras[heard.uuid] = append(w.cameras[heard.uuid], heard.routeKey)
		w.dirty = true
	}
	w.routes.Saw(heard.routeKey, heard)
}

// bye drops a camera, if the goodbye comes from one of its own addresses, or none of them is known.
func (w *watcher) bye(key routeKey) bool {
	keys := w.cameras[key.uuid]
	if len(keys) == 0 && w.startGrace.active && key.uuid != "" && len(key.uuid) <= maxUUIDBytes {
		w.startGrace.markGone(key.uuid)
		w.dirty = true
	}
	if !slices.ContainsFunc(keys, func(k routeKey) bool { return k.sender == key.sender }) {
		return false
	}
	for _, k := range keys {
		w.routes.Forget(k)
	}
	delete(w.cameras, key.uuid)
	w.startGrace.markGone(key.uuid)
	w.dirty = true
	return true
}

func (w *watcher) beginScan(now time.Time, warnings []string, failure error) {
	w.scanWarnings, w.failure = warnings, failure
	if failure != nil {
		w.routes.Failed()
		w.startGrace.ends, w.startGrace.scans, w.arrivals = time.Time{}, 0, nil
		w.scanEnds, w.listened, w.reported, w.dirty = time.Time{}, time.Time{}, time.Time{}, true
	} else if w.scanEnds.IsZero() {
		w.scanEnds = now.Add(w.timeout)
		w.startGrace.ends = async.Earlier(w.startGrace.ends, now.Add(w.grace))
	}
	w.wantsScan = false
}

func (w *watcher) endScan(now time.Time) {
	w.nonCameras.Scanned(now)
	for _, gone := range w.routes.Scanned(now) {
		w.cameras[gone.uuid] = slices.DeleteFunc(w.cameras[gone.uuid], func(k routeKey) bool { return k == gone })
		if len(w.cameras[gone.uuid]) == 0 {
			delete(w.cameras, gone.uuid)
		}
		w.full = false
	}
	w.scanEnds, w.dirty = time.Time{}, true
	w.startGrace.scans++
	w.listened = async.Earlier(w.listened, now)
}

// advance returns a result if anything may have changed.
func (w *watcher) advance(now time.Time, asked *inquiries) (result discovery.Result, ok bool) {
	if !w.scanEnds.IsZero() && !now.Before(w.scanEnds) {
		w.endScan(now)
	}
	if w.startGrace.timeIsUp(now) && w.startGrace.scans >= enoughScans {
		w.startGrace.active, w.dirty = false, true
	}
	if !w.dirty && (w.lookAgain.IsZero() || now.Before(w.lookAgain)) {
		return result, false
	}
	if soonest := w.reported.Add(reportGap); now.Before(soonest) {
		w.lookAgain = soonest
		return result, false
	}
	w.dirty, w.lookAgain = false, time.Time{}
	if w.failure != nil {
		return discovery.Result{Err: w.failure}, true
	}
	list := w.list(now, asked) // Even during the first scan, as it starts the inquiries.
	w.lookAgain, w.arrivals, w.wantsScan = list.waitingUntil, list.arrivals, list.wantsScan
	if w.startGrace.active && now.Before(w.startGrace.ends) {
		w.lookAgain = async.Earlier(w.lookAgain, w.startGrace.ends)
	}
	if w.listened.IsZero() {
		return result, false
	}
	// The first list waits a moment for the cameras that are delayed.
	if last := w.listened.Add(w.arrivalDelay()); w.reported.IsZero() && !list.waitingUntil.IsZero() && now.Before(last) {
		w.lookAgain = async.Earlier(w.lookAgain, last)
		return result, false
	}
	w.reported, w.offered = now, list.offered
	if w.full {
		list.warnings = append(list.warnings, fmt.Sprintf(
			"some replies are ignored: the limits are %d addresses in all, and %d for one UUID", maxRoutes, maxRoutesPerCamera))
	}
	result = discovery.Result{
		Devices:  list.devices,
		Partial:  w.startGrace.active,
		Pending:  w.startGrace.active && (list.wantsScan || !list.waitingUntil.IsZero()),
		Misses:   slices.Concat(multicast.Notes(list.misses), multicast.Notes(w.nonCameras.Values())),
		Warnings: slices.Concat(multicast.Notes(slices.Concat(w.loginWarnings, w.scanWarnings)), multicast.Notes(list.warnings)),
	}
	w.startGrace.departures.Mark(&result)
	return result, true
}

// startGrace is a watcher's first grace time, during which its lists are partial. The agent may know cameras,
// and facts about them, from before a restart, which the watcher has not heard yet.
type startGrace struct {
	active bool
	// ends and scans start afresh after a failure.
	ends       time.Time
	scans      int
	departures presence.Departures
}

// arrival is when a camera that is not yet offered was first heard.
type arrival struct {
	at    time.Time
	scans int
}

func identity(uuid string) api.Identity { return api.Identity{Serial: uuid, Port: uuid} }

func (g *startGrace) markGone(uuid string) {
	if g.active {
		g.departures.Add(identity(uuid))
	}
}

func (g *startGrace) timeIsUp(now time.Time) bool {
	return g.active && !g.ends.IsZero() && !now.Before(g.ends)
}
