package external

import (
	"errors"
	"maps"
	"slices"
	"time"
)

const maxRecentFaults = 10

// faults are what is wrong with registration. The Registry's lock guards them.
type faults struct {
	socket, save error
	// recent are those whose end cannot be seen, so they lapse.
	recent map[string]lapsing
}

type lapsing struct {
	err   error
	until time.Time
}

func (f *faults) passing(key string, err error, life time.Duration) {
	if f.recent == nil {
		f.recent = map[string]lapsing{}
	}
	if _, known := f.recent[key]; known || len(f.recent) < maxRecentFaults {
		f.recent[key] = lapsing{err, time.Now().Add(life)}
	}
}

// current returns how long the faults may stay as they are, and the faults.
func (f *faults) current() (time.Duration, error) {
	all, delay := []error{f.socket, f.save}, time.Hour
	if f.save != nil {
		delay = saveRetry
	}
	for _, key := range slices.Sorted(maps.Keys(f.recent)) {
		if left := time.Until(f.recent[key].until); left > 0 {
			all, delay = append(all, f.recent[key].err), min(delay, left)
		} else {
			delete(f.recent, key)
		}
	}
	return delay, errors.Join(all...)
}
