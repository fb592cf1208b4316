package onvif

import (
	"time"

	"github.com/petiole/petiole/internal/discovery/presence"
	"github.com/petiole/petiole/pkg/api"
)

const (
	// enoughScans is how many it takes before one lost reply no longer matters.
	enoughScans = 2
	// inquiryTime covers a call that is lost, and its repetition.
	inquiryTime = 2*callTimeout + time.Second
)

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

func (d *startGrace) markGone(uuid string) {
	if d.active {
		d.departures.Add(identity(uuid))
	}
}

func (d *startGrace) timeIsUp(now time.Time) bool {
	return d.active && !d.ends.IsZero() && !now.Before(d.ends)
}
