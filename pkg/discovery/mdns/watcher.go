package mdns

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/discovery/network/dnswire"
	"github.com/petiole/petiole/internal/discovery/network/multicast"
	"github.com/petiole/petiole/internal/discovery/presence"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

// graceTick is how often the grace time is counted down, while a device is in it.
const graceTick = time.Second

// watcher is one Configuration's list of instances.
type watcher struct {
	*query
	devices *presence.Set[dnswire.Name, discovery.Device]
	// lingering is set while a device's records have expired and its grace time has not.
	lingering bool
	// listEnds is when the first scan after a start or a failure ends, and zero before it begins.
	listEnds time.Time
	warnings []string
	// partial is set for the first grace time, which ends at wholeAt. The agent may then know
	// instances, and records of them, that have not been heard yet.
	partial    bool
	wholeAt    time.Time
	departures presence.Departures

	dirty     bool
	departed  []dnswire.Name
	lookAgain time.Time
}

func newWatcher(q *query) *watcher {
	return &watcher{query: q, partial: q.grace > 0, devices: presence.New[dnswire.Name, discovery.Device](q.grace)}
}

// advance returns a result if anything may have changed. warnings and failure are the network's.
func (w *watcher) advance(now time.Time, caches []*cache, warnings []string, failure error) (result discovery.Result, ok bool) {
	for _, name := range w.departed {
		w.markGone(name)
	}
	w.departed = nil
	if failure != nil {
		w.listEnds, w.lookAgain, w.lingering = time.Time{}, time.Time{}, false
		return discovery.Result{Err: failure}, true
	}
	if w.listEnds.IsZero() {
		w.listEnds, w.wholeAt = now.Add(w.timeout), now.Add(max(w.grace, twoQueries))
	}
	if now.Before(w.listEnds) {
		w.lookAgain = w.listEnds
		return result, false
	}
	if !w.dirty && slices.Equal(warnings, w.warnings) && (w.lookAgain.IsZero() || now.Before(w.lookAgain)) {
		return result, false
	}
	w.dirty, w.warnings = false, warnings
	return w.list(now, caches), true
}

// markGone removes an instance at once, even one that only the agent knows.
func (w *watcher) markGone(name dnswire.Name) {
	w.devices.Forget(name.Fold())
	if w.partial {
		w.departures.Add(identity(name))
	}
}

func (w *watcher) list(now time.Time, caches []*cache) discovery.Result {
	var misses []string
	warnings := slices.Clone(w.warnings)
	w.partial = w.partial && now.Before(w.wholeAt)
	var delayedUntil time.Time
	live := 0
	degraded := map[dnswire.Name]*instance{}
	for key, i := range instances(caches, w.types) {
		before, known := w.devices.Get(key)
		name := `"` + i.name.String() + `"`
		switch miss, missing := w.miss(i), w.missingRecord(i, known, caches); {
		case !known && w.partial && now.Before(i.settled):
			delayedUntil = async.Earlier(delayedUntil, i.settled)
			misses = append(misses, name+" is still being asked for its records")
		case miss != "":
			w.markGone(i.name)
			misses = append(misses, name+" is left out by the "+miss)
		case missing != "":
			if !known {
				misses = append(misses, name+" has not given its "+missing)
			}
		case known && i.lostBestAddress(before):
			degraded[key] = i
		case known || w.devices.Len() < 2*api.MaxDevices:
			w.devices.Saw(key, i.device(w.query))
			live++
			if first := i.addresses[0]; first.Is6() && first.IsLinkLocalUnicast() {
				warnings = append(warnings,
					name+" has only a link-local address: a pod needs hostNetwork, and must add the interface as its zone")
			}
		}
	}
	if !w.lingering { // Nothing was missing at the last list, so the time since then is not absence.
		w.devices.Failed()
	}
	for _, gone := range w.devices.Scanned(now) {
		if i := degraded[gone]; i != nil {
			w.devices.Saw(gone, i.device(w.query))
		}
	}
	w.lookAgain = delayedUntil
	if w.partial {
		w.lookAgain = async.Earlier(w.lookAgain, w.wholeAt)
	}
	w.lingering = w.devices.Len() > live
	if w.lingering {
		w.lookAgain = async.Earlier(w.lookAgain, now.Add(graceTick))
	}
	if slices.ContainsFunc(caches, func(c *cache) bool { return c.full }) {
		warnings = append(warnings, fmt.Sprintf(
			"some records are ignored: an interface keeps %d MiB of them, %d instances of a type and %d addresses of a host",
			maxCacheBytes>>20, limit(dnswire.PTR), maxAddresses))
	}
	if w.devices.Len() == 0 {
		misses = append(misses, unanswered(caches, w.types)...)
	}
	result := discovery.Result{Devices: w.devices.Values(), Partial: w.partial, Pending: !delayedUntil.IsZero()}
	result.Misses, result.Warnings = multicast.Notes(misses), multicast.Notes(warnings)
	slices.SortFunc(result.Devices, func(a, b discovery.Device) int { return strings.Compare(a.ID, b.ID) })
	w.departures.Mark(&result)
	return result
}

// miss names the filter that leaves an instance out. It judges only what is known.
func (w *watcher) miss(i *instance) string {
	var addresses []string
	for _, address := range i.addresses {
		addresses = append(addresses, address.String())
	}
	switch label, _ := i.name.Cut(); {
	case !w.names.Passes(label):
		return "names filter"
	case i.hasTXT && !w.txt.Passes(i.txt...):
		return "txt filter: it has " + cmp.Or(strings.Join(i.txt, ", "), "none")
	case addresses != nil && !w.ips.Passes(addresses...):
		return "ipAddresses filter: it has " + strings.Join(addresses, ", ")
	}
	return ""
}

// missingRecord names what is needed before an instance can be offered.
func (w *watcher) missingRecord(i *instance, known bool, caches []*cache) string {
	var missing, cause string
	switch host := i.location.Target; {
	case host == "":
		missing, cause = "host and port (an SRV record)", leftOut(caches, i.name, dnswire.SRV)
	case i.addresses == nil:
		missing, cause = "address (an A or AAAA record for "+host.String()+")", leftOut(caches, host, dnswire.A, dnswire.AAAA)
	case !i.hasTXT && (w.txt.Active() || i.askingTXT && !known):
		missing, cause = "TXT record", leftOut(caches, i.name, dnswire.TXT)
	}
	if cause != "" {
		return missing + "; an answer is left out: " + cause
	}
	return missing
}
