package details

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/petiole/petiole/pkg/discovery"
)

// Reader checks a handler's settings one after another. It keeps the first error and the warnings before
// it, so a caller need not stop at each. The zero value is Strict.
type Reader struct {
	Mode     Mode
	Warnings []error
	Err      error
}

// Read is [Decode] for a Reader. After an error the T may be partly filled.
func Read[T any](r *Reader, source string) T {
	value, warnings, err := Decode[T](source, r.Mode)
	r.Warnings = append(r.Warnings, warnings...)
	r.Err = cmp.Or(r.Err, err)
	return value
}

// Failf notes an error. The zero Position is for what has no place, such as an absent key.
func (r *Reader) Failf(at Position, format string, args ...any) {
	r.Err = cmp.Or(r.Err, at.Errorf(format, args...))
}

// Warnf notes a warning.
func (r *Reader) Warnf(at Position, format string, args ...any) {
	if r.Err == nil {
		r.Warnings = append(r.Warnings, at.Errorf(format, args...))
	}
}

// AtMost returns the list under key, or nil if that has more than limit items.
func (r *Reader) AtMost(key string, list []Text, limit int) []Text {
	if len(list) > limit {
		r.Failf(list[limit].Position, "there are %d %s; the limit is %d", len(list), key, limit)
		return nil
	}
	return list
}

// Seconds reads the value of key as whole seconds, from least to most. It returns fallback if nothing was written.
func (r *Reader) Seconds(key string, written Text, fallback time.Duration, least, most int) time.Duration {
	word := written.Word()
	if word == "" {
		return fallback
	}
	seconds, err := strconv.Atoi(word)
	if err != nil || seconds < least || seconds > most {
		r.Failf(written.Position, "%s is %s; it must be a whole number from %d to %d", key, Quote(word), least, most)
		return 0
	}
	return time.Duration(seconds) * time.Second
}

// Grace reads graceSeconds: how long a network device stays listed without answering.
func (r *Reader) Grace(written Text) time.Duration {
	const year = 365 * 24 * 60 * 60
	return r.Seconds("graceSeconds", written, time.Minute, 0, year)
}

// ScanTime reads discoveryTimeoutSeconds. A value outside its range is only a warning.
func (r *Reader) ScanTime(written Text, fallback time.Duration) time.Duration {
	if written.Word() == "" {
		return fallback
	}
	seconds, err := strconv.ParseInt(written.Word(), 10, 32)
	if err != nil || seconds < 0 {
		r.Failf(written.Position, "discoveryTimeoutSeconds is %s; it must be a whole number of seconds", Quote(written.Value))
	}
	used := min(max(seconds, 1), 60)
	if used != seconds {
		r.Warnf(written.Position, "discoveryTimeoutSeconds is %d; %d is used", seconds, used)
	}
	return time.Duration(used) * time.Second
}

// Permissions reads access to a device file: a choice of the letters r, w and m, in any order. It is
// all three if nothing was written.
func (r *Reader) Permissions(written Text) string {
	const all = "rwm"
	letters := cmp.Or(strings.ToLower(written.Word()), all)
	chosen := slices.DeleteFunc([]rune(all), func(letter rune) bool { return !strings.ContainsRune(letters, letter) })
	if len(chosen) != len(letters) {
		r.Failf(written.Position, "permissions is %s; it must be a choice of r (read), w (write) and m (mknod), such as rw",
			Quote(written.Value))
		return ""
	}
	return string(chosen)
}

// Checker is a handler whose warnings keep their positions, so that a file's line can be shown for each.
type Checker interface {
	// Check is the handler's Validate, with warnings as errors. One that has a position is an *Error.
	Check(details string) (warnings []error, err error)
}

// Parser turns a request into a query of type Q, which is not to be used if the Reader has an error.
type Parser[Q any] func(*Reader, discovery.Request) Q

// Check implements [Checker]. The request has no properties.
func (p Parser[Q]) Check(source string) ([]error, error) {
	var r Reader
	p(&r, discovery.Request{Details: source})
	return r.Warnings, r.Err
}

// Validate implements that method of [discovery.Handler].
func (p Parser[Q]) Validate(source string) (texts []string, err error) {
	warnings, err := p.Check(source)
	for _, warning := range warnings {
		texts = append(texts, warning.Error())
	}
	return texts, err
}

// Parse reads a request for Discover.
func (p Parser[Q]) Parse(request discovery.Request) (Q, error) {
	r := Reader{Mode: Lenient}
	query := p(&r, request)
	return query, r.Err
}
