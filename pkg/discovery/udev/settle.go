package udev

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/petiole/petiole/internal/discovery/host/sysfs"
)

// maxQuietPeriods is the longest that a device is delayed, in quiet periods: 3 s by default. USB
// storage alone waits a second before it makes its disk.
const maxQuietPeriods = 30

// settler remembers where entries have lately come and gone, to tell a half-built device from a whole one.
type settler struct {
	quiet    time.Duration
	activity map[*sysfs.Entry]activity
	prunedAt time.Time
}

// activity is a burst of changes at or below an entry.
type activity struct {
	first, last time.Time
	// arrived is true if the burst began with the entry itself.
	arrived bool
}

func (s *settler) maxDelay() time.Duration { return maxQuietPeriods * s.quiet }

func (s *settler) note(changes sysfs.Changes, now time.Time) {
	if now.Sub(s.prunedAt) > s.maxDelay() {
		s.prunedAt = now
		maps.DeleteFunc(s.activity, func(_ *sysfs.Entry, a activity) bool { return now.Sub(a.last) > s.maxDelay() })
	}
	if len(s.activity) == 0 {
		s.activity = map[*sysfs.Entry]activity{} // An emptied map keeps its size.
	}
	for _, e := range changes.Added {
		s.activity[e] = activity{first: now, last: now, arrived: true}
	}
	for _, entries := range [...][]*sysfs.Entry{changes.Added, changes.Removed} {
		for _, e := range entries {
			for above := range e.Lineage() {
				a := s.activity[above]
				if now.Sub(a.last) > s.quiet && !s.fresh(above, now) {
					a = activity{first: now}
				}
				a.last = now
				s.activity[above] = a
				if above.Gone() {
					delete(s.activity, above)
				}
			}
		}
	}
}

func (s *settler) fresh(e *sysfs.Entry, now time.Time) bool {
	a := s.activity[e]
	return a.arrived && now.Sub(a.first) < s.maxDelay()
}

// busyUntil returns when to ask again about a device that may be half-built, or zero if it is whole.
func (s *settler) busyUntil(reader *sysfs.Reader, top *sysfs.Entry, now time.Time) time.Time {
	scope := cmp.Or(top.Unit(), top)
	a, active := s.activity[scope]
	if !active || now.Sub(a.first) >= s.maxDelay() {
		return time.Time{}
	}
	quiet := s.quiet
	if a.arrived && scope.USB != nil {
		if reader.Unfinished(scope) || reader.UdevBusy() {
			return now.Add(quiet / 4)
		}
		if isSimple(scope) {
			quiet /= 10
		}
	}
	if until := a.last.Add(quiet); until.After(now) {
		return until
	}
	return time.Time{}
}

// isSimple is true of a unit whose shape shows that it is whole: a serial stick, or one without a driver.
func isSimple(unit *sysfs.Entry) bool {
	files := slices.DeleteFunc(unit.DeviceFiles(), func(e *sysfs.Entry) bool { return e == unit })
	return len(files) == 0 || len(files) == 1 && files[0].Subsystem == "tty" && len(unit.Interfaces()) == 1
}
