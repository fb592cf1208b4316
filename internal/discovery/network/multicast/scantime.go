package multicast

import (
	"strconv"
	"strings"
	"time"

	"github.com/petiole/petiole/internal/discovery/details"
)

const maxScanTime = time.Minute

// ScanTime reads the details key discoveryTimeoutSeconds.
func ScanTime(written details.Text, usual time.Duration) (time.Duration, []error, error) {
	word := strings.TrimSpace(written.Value)
	if word == "" {
		return usual, nil, nil
	}
	seconds, err := strconv.ParseInt(word, 10, 32)
	if err != nil || seconds < 0 {
		return 0, nil, written.Errorf("discoveryTimeoutSeconds is %s; it must be a whole number of seconds", details.Quote(written.Value))
	}
	wanted := time.Duration(seconds) * time.Second
	used := min(max(wanted, time.Second), maxScanTime)
	if used != wanted {
		return used, []error{written.Errorf("discoveryTimeoutSeconds is %d; %d is used", seconds, used/time.Second)}, nil
	}
	return used, nil, nil
}
