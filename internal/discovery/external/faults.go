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
	// recent expire after a time, since no event says that they are fixed.
	recent map[string]expiringFault
}

type expiringFault struct {
	err   error
	until time.Time
}

func (f *faults) addExpiring(key string, err error, life time.Duration) {
	if f.recent == nil {
		f.recent = map[string]expiringFault{}
	}
	if _, known := f.recent[key]; known || len(f.recent) < maxRecentFaults {
		f.recent[key] = expiringFault{err, time.Now().Add(life)}
	}
}

// current returns the time until the next expiry or retry, and all faults.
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
