package details

import (
	"strconv"
	"strings"
	"time"
)

// Seconds reads the value of key as whole seconds, from least to most. It returns fallback if nothing was written.
func Seconds(key string, written Text, fallback time.Duration, least, most int) (time.Duration, error) {
	word := strings.TrimSpace(written.Value)
	if word == "" {
		return fallback, nil
	}
	seconds, err := strconv.Atoi(word)
	if err != nil || seconds < least || seconds > most {
		return 0, written.Errorf("%s is %s; it must be a whole number from %d to %d", key, Quote(word), least, most)
	}
	return time.Duration(seconds) * time.Second, nil
}
