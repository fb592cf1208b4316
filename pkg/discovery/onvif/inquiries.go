package onvif

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/petiole/petiole/internal/base/async"
)

const (
	maxRunning = 32
	// Cameras count failed logins and lock the account, commonly for half an hour.
	afterRefusal = time.Hour
	firstRetry   = 10 * time.Second
	lastRetry    = 10 * time.Minute
	// streamsLast is how long stream URLs are believed. A camera does not announce a change of its profiles.
	streamsLast = 10 * time.Minute
)

// topic is what an inquiry asks for.
type topic int

const (
	ofInterfaces topic = iota
	ofStreams
)

// inquiryKey has no address, so that a camera that moves does not see a wrong password again.
type inquiryKey struct {
	uuid  string
	login login
	topic topic
}

// inquiry is the state of the calls to one camera, with one login and on one topic.
type inquiry struct {
	inquiryKey
	facts facts
	err   error
	// url is where it was last asked.
	url             string
	began, needed   time.Time
	busy            bool
	tried, answered bool
	retryAt         time.Time
	retry           async.Backoff
}

type outcome struct {
	inquiry *inquiry
	facts   facts
	err     error
}

// inquiries are shared by all Configurations. Only the calls themselves run outside the engine's goroutine.
type inquiries struct {
	spawn    func(func(context.Context) error)
	ready    async.Signal
	outcomes chan outcome
	all      map[inquiryKey]*inquiry
	waiting  []*inquiry
	running  int
}

func newInquiries(spawn func(func(context.Context) error)) *inquiries {
	return &inquiries{spawn: spawn, ready: async.NewSignal(), outcomes: make(chan outcome, maxRunning), all: map[inquiryKey]*inquiry{}}
}

// about returns what is known, and queues a call if one is due.
func (s *inquiries) about(r route, with login, topic topic, now time.Time) *inquiry {
	key, url := inquiryKey{r.uuid, with, topic}, r.urlAt(r.sender)
	i := s.all[key]
	if i == nil {
		i = &inquiry{inquiryKey: key, began: now, retry: async.Backoff{Min: firstRetry, Max: lastRetry}}
		if len(s.all) >= maxRoutes {
			i.tried, i.err = true, errors.New("too many cameras have been asked")
			return i
		}
		s.all[key] = i
	}
	i.needed = now
	var due bool
	switch {
	case !i.tried:
		due = true
	case i.err == nil && topic == ofStreams:
		due = url != i.url || !now.Before(i.retryAt)
	case i.err == nil: // Ask again only if the camera has moved to an address that it did not report.
		due = url != i.url && r.sender.Is4() && !slices.Contains(i.facts.ips, r.sender.String())
	default:
		due = !now.Before(i.retryAt) || url != i.url && !errors.Is(i.err, errRefused)
	}
	if due && !i.busy {
		i.busy, i.url = true, url
		s.waiting = append(s.waiting, i)
	}
	return i
}

func (s *inquiries) start() {
	for ; s.running < maxRunning && len(s.waiting) > 0; s.running++ {
		i := s.waiting[0]
		s.waiting = s.waiting[1:]
		camera := &client{url: i.url, login: i.login}
		call := camera.networkInterfaces
		if i.topic == ofStreams {
			call = camera.streams
		}
		s.spawn(func(ctx context.Context) error {
			done := outcome{inquiry: i}
			done.err = async.Guard(func() (err error) {
				done.facts, err = call(ctx)
				return err
			})
			s.outcomes <- done
			s.ready.Raise()
			return nil
		})
	}
}

// collect takes in finished calls, and reports whether there were any.
func (s *inquiries) collect(now time.Time) bool {
	count := len(s.outcomes)
	for range count {
		done := <-s.outcomes
		s.running--
		i := done.inquiry
		i.busy, i.tried, i.err = false, true, done.err
		switch {
		case done.err == nil:
			i.facts, i.answered, i.retryAt = done.facts, true, now.Add(streamsLast)
			i.retry.Reset()
		case errors.Is(done.err, errRefused):
			i.retryAt = now.Add(afterRefusal)
		default:
			i.retryAt = now.Add(i.retry.Next())
		}
	}
	return count > 0
}

// prune forgets cameras that have gone, but not before a refused login may be tried again.
func (s *inquiries) prune(now time.Time) {
	var latest time.Time
	for _, i := range s.all {
		if i.needed.After(latest) {
			latest = i.needed
		}
	}
	for key, i := range s.all {
		// Measured from the latest use, as scans may be far apart.
		if !i.busy && latest.Sub(i.needed) > lastRetry && now.After(i.retryAt) {
			delete(s.all, key)
		}
	}
}

// problem completes "camera X ...", or is empty. A camera may keep to itself what is not needed.
func (i *inquiry) problem(needed bool) string {
	subject := "MAC address"
	if i.topic == ofStreams {
		subject = "stream URLs"
	}
	switch {
	case i.err == nil:
		return ""
	case errors.Is(i.err, errRefused):
		return "refused the login: check the user name and password in discoveryProperties; " +
			"it is tried again when they change, or in an hour"
	case !errors.Is(i.err, errNeedsLogin):
		return "did not give its " + subject + ": " + i.err.Error()
	case needed:
		return "needs a login before it gives its " + subject + ": add one to discoveryProperties"
	}
	return ""
}
