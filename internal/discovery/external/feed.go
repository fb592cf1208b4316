package external

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/discovery/external/protocol"
	"github.com/petiole/petiole/pkg/discovery"
)

const (
	firstRetry  = 100 * time.Millisecond
	lastRetry   = 5 * time.Second
	steadyAfter = 30 * time.Second
	// A stream is read at up to 1,000 lists and 4 MB a second.
	listCost = time.Millisecond
	byteCost = 250 * time.Nanosecond
	// Hiding shorter secrets in an error would also hide ordinary words.
	minSecretBytes = 4
)

// ErrSilent marks a handler that is connected and has sent no list. That is normal while it has no devices.
var ErrSilent = errors.New("it is connected and has sent no list yet; many handlers send none until they find a device")

// localAddress matches our own address in a network error. Its random port would make each failure a new message.
var localAddress = regexp.MustCompile(`\S+->`)

// feed is one endpoint's stream for one Configuration.
type feed struct {
	handler  *handler
	endpoint *endpoint
	request  discovery.Request
	changed  async.Signal
	redial   async.Signal
	stop     context.CancelFunc

	// The Registry's lock guards the rest.
	registrations int
	// list is the last one received. It is current while err is nil.
	list *list
	err  error
}

func (f *feed) update(change func()) {
	f.handler.registry.mu.Lock()
	defer f.handler.registry.mu.Unlock()
	change()
	f.changed.Raise()
}

func (f *feed) run(ctx context.Context) {
	var awaitsRegistration bool
	f.handler.locked(func() { awaitsRegistration = f.endpoint.awaitsRegistration() })
	if awaitsRegistration { // A handler that is quick to register again causes no error.
		async.Sleep(ctx, f.handler.registry.timing.silence, f.redial)
	}
	retry := async.Backoff{Min: firstRetry, Max: lastRetry}
	for {
		began, reached := time.Now(), false
		err := async.Guard(func() (err error) { reached, err = f.stream(ctx); return err })
		if ctx.Err() != nil {
			return
		}
		f.update(func() {
			f.err = err
			f.handler.attempted(f.endpoint, reached)
		})
		if time.Since(began) > steadyAfter {
			retry.Reset()
		}
		if !async.Sleep(ctx, firstRetry, nil) || !async.Sleep(ctx, retry.Next(), f.redial) {
			return
		}
	}
}

// connect returns a connection to the handler, and what to call when done with it.
func (f *feed) connect(ctx context.Context) (client *protocol.Client, done func(), err error) {
	if f.endpoint.Network {
		return f.borrowConnection(ctx)
	}
	if err := checkDir(f.handler.registry.options.Dir); err != nil {
		return nil, nil, err
	}
	client, err = f.endpoint.target.dial(ctx)
	if err != nil {
		return nil, nil, err
	}
	return client, client.Close, nil
}

func (f *feed) borrowConnection(ctx context.Context) (client *protocol.Client, done func(), err error) {
	var c *connection
	f.handler.locked(func() {
		c = f.endpoint.conn
		if c != nil {
			c.users++
		}
	})
	if c == nil {
		return nil, nil, errNotRegisteredAgain
	}
	done = func() { f.handler.locked(c.release) }
	client, err = c.await(ctx)
	if err != nil {
		done()
		return nil, nil, err
	}
	return client, done, nil
}

// stream follows one call to its end. reached tells whether a handler was there at all.
func (f *feed) stream(ctx context.Context) (reached bool, err error) {
	registry := f.handler.registry
	client, done, err := f.connect(ctx)
	if err != nil {
		return false, err
	}
	defer done()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := client.Discover(ctx, f.request)
	if f.endpoint.Network && status.Code(err) == codes.Unavailable {
		return false, errHungUp
	}
	if err != nil {
		return false, f.explain(err)
	}
	// The Registry's lock guards these two. A stream is counted once it sends a list, or stays open without one.
	waiting, counted := true, false
	confirm := func() {
		if waiting {
			waiting, counted = false, true
			f.endpoint.streams++
			f.endpoint.downSince = time.Time{}
		}
	}
	defer f.update(func() {
		waiting = false
		if counted {
			f.endpoint.streams--
		}
	})
	defer time.AfterFunc(registry.timing.silence, func() {
		f.update(func() {
			if waiting {
				f.err = ErrSilent
				confirm()
			}
		})
	}).Stop()
	for heard := false; ; heard = true {
		devices, size, err := stream.Next()
		switch {
		case errors.Is(err, io.EOF) && heard: // Its list stays valid until the next call.
			return true, nil
		case errors.Is(err, io.EOF):
			return true, errors.New("it ended the call without a list")
		case err != nil:
			return status.Code(err) != codes.Unimplemented, f.explain(err)
		}
		checked := checkList(devices)
		f.update(func() {
			f.list, f.err = checked, nil
			confirm()
			if len(checked.devices) > 0 && !f.endpoint.HadDevices {
				f.endpoint.HadDevices = true
				registry.wake.Raise()
			}
		})
		async.Sleep(ctx, max(listCost, time.Duration(size)*byteCost), nil)
	}
}

// explain hides secrets in a handler's error, since more people may read a status than a Secret.
func (f *feed) explain(err error) error {
	failure := status.Convert(err)
	message := failure.Message()
	var secrets []string
	for _, value := range f.request.Properties {
		if secret := strings.TrimSpace(string(value)); len(secret) >= minSecretBytes {
			secrets = append(secrets, secret)
		}
	}
	// The longest first: a user name may be part of a password.
	slices.SortFunc(secrets, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })
	for _, secret := range secrets {
		message = strings.ReplaceAll(message, secret, "[hidden]")
	}
	message = text.Printable(text.Cut(message, maxMessageBytes))
	if failure.Code() == codes.InvalidArgument {
		return fmt.Errorf("it rejects spec.discoveryHandler.discoveryDetails: %s", message)
	}
	return fmt.Errorf("the call failed (%s): %s", failure.Code(), localAddress.ReplaceAllString(message, ""))
}
