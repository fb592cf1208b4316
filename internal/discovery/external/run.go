package external

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/internal/discovery/external/protocol"
)

const (
	saveRetry = 5 * time.Second
	// registrationGap bounds the writes that a handler in a loop can cause.
	registrationGap = 10 * time.Millisecond
	maxRecentFaults = 10
)

// Run serves the registration socket until ctx ends. No fault ends it. Only while it runs is
// handlers.json written, and are NETWORK handlers connected.
func (r *Registry) Run(ctx context.Context) {
	var serving sync.WaitGroup
	defer r.save()
	defer serving.Wait()
	connect := func(to target) *connection {
		connected, hangUp := context.WithCancel(ctx)
		c := &connection{dialled: make(chan struct{}), users: 1, hangUp: hangUp}
		serving.Go(func() { c.run(connected, to) })
		return c
	}
	var registering sync.Mutex
	socket := &protocol.Socket{
		Path: r.socketPath(),
		Server: protocol.NewAgentServer(func(registration *protocol.RegisterDiscoveryHandlerRequest) error {
			registering.Lock()
			defer registering.Unlock()
			defer async.Sleep(ctx, registrationGap, nil)
			return r.register(registration, connect)
		}),
		Prepare: func() error { return secureDir(r.options.Dir) },
		OnCheck: func(err error) {
			if err != nil {
				err = fmt.Errorf("external handlers cannot register: %w", err)
			}
			r.setFault(&r.faults.socket, err)
		},
	}
	serving.Go(func() { socket.Serve(ctx) })

	var reported error
	for delay := time.Duration(0); async.Sleep(ctx, delay, r.wake); {
		if err := async.GuardFunc(func() { delay = r.announce(&reported) }); err != nil {
			r.options.Log.Error("Cannot announce external handlers", "error", err)
			delay = saveRetry
		}
	}
}

// announce saves the endpoints and calls OnChange and OnFault. It returns the time until it is due again.
func (r *Registry) announce(reported *error) time.Duration {
	r.save()
	r.mu.Lock()
	newNames := r.newNames
	r.newNames = nil
	delay, fault := r.faults.current()
	r.mu.Unlock()
	for _, name := range newNames {
		if r.options.OnChange != nil {
			r.options.OnChange(name)
		}
	}
	if fmt.Sprint(fault) != fmt.Sprint(*reported) {
		*reported = fault
		if fault != nil {
			r.options.Log.Warn("External handlers have a fault", "error", fault)
		}
		if r.options.OnFault != nil {
			r.options.OnFault(fault)
		}
	}
	return delay
}

func (r *Registry) register(registration *protocol.RegisterDiscoveryHandlerRequest, connect func(target) *connection) error {
	defer r.wake.Raise()
	name, network := registration.Name, registration.EndpointType == protocol.EndpointType_NETWORK
	var changed bool
	var err error
	switch {
	case r.reserved(name):
		// Akri's own handlers exit if they are refused, and would restart for ever.
		r.refuse(name, fmt.Errorf("external handler %q is ignored, as the built-in one has its name: "+
			"remove it, or let the agent replace the built-in one", name))
		return nil
	case !network && registration.EndpointType != protocol.EndpointType_UDS:
		err = fmt.Errorf("its endpoint type is %d, and must be 0 (UDS) or 1 (NETWORK)", registration.EndpointType)
	default:
		changed, err = r.add(record{Name: name, Endpoint: registration.Endpoint, Network: network, Shared: registration.Shared}, connect)
	}
	if err != nil {
		err = fmt.Errorf("external handler %s is refused: %w", details.Quote(name), err)
		r.refuse(name, err)
		return status.Error(codes.InvalidArgument, err.Error())
	}
	if changed {
		r.options.Log.Info("An external handler registered", "name", name, "endpoint", registration.Endpoint, "shared", registration.Shared)
		r.save() // Before the answer, since Akri's handlers register again only when a stream drops.
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.faults.recent, "handler "+name)
	return nil
}

func (r *Registry) refuse(name string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.faults.addExpiring("handler "+name, err, r.timing.refusal)
}

func (r *Registry) save() {
	r.saving.Lock()
	defer r.saving.Unlock()
	var records []record
	r.mu.Lock()
	for _, name := range slices.Sorted(maps.Keys(r.handlers)) {
		for _, e := range r.handlers[name].endpoints {
			records = append(records, e.record)
		}
	}
	r.mu.Unlock()
	err := saveRecords(r.file, records)
	if err != nil {
		err = fmt.Errorf("external handlers will be forgotten when the agent restarts: %w", err)
	}
	r.setFault(&r.faults.save, err)
}

func (r *Registry) setFault(fault *error, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if fmt.Sprint(err) != fmt.Sprint(*fault) {
		*fault = err
		r.wake.Raise()
	}
}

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
