package external

import (
	"context"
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
)

// Run serves the registration socket until ctx ends. No fault ends it. Only while it runs is
// handlers.json written, and are NETWORK handlers connected.
func (r *Registry) Run(ctx context.Context) {
	var serving sync.WaitGroup
	defer r.save()
	defer serving.Wait()
	connect := func(to target) *link {
		linked, hangUp := context.WithCancel(ctx)
		l := &link{dialled: make(chan struct{}), users: 1, hangUp: hangUp}
		serving.Go(func() { l.run(linked, to) })
		return l
	}
	var turn sync.Mutex
	socket := &protocol.Socket{
		Path: r.socketPath(),
		Server: protocol.NewAgentServer(func(registration *protocol.RegisterDiscoveryHandlerRequest) error {
			turn.Lock()
			defer turn.Unlock()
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

	var told error
	for delay := time.Duration(0); async.Sleep(ctx, delay, r.chores); {
		if err := async.GuardFunc(func() { delay = r.tell(&told) }); err != nil {
			r.options.Log.Error("Cannot announce external handlers", "error", err)
			delay = saveRetry
		}
	}
}

// tell passes on what has changed, and returns how long until it is due again.
func (r *Registry) tell(told *error) time.Duration {
	r.save()
	r.mu.Lock()
	news := r.news
	r.news = nil
	delay, fault := r.faults.current()
	r.mu.Unlock()
	for _, name := range news {
		if r.options.OnChange != nil {
			r.options.OnChange(name)
		}
	}
	if fmt.Sprint(fault) != fmt.Sprint(*told) {
		*told = fault
		if fault != nil {
			r.options.Log.Warn("External handlers have a fault", "error", fault)
		}
		if r.options.OnFault != nil {
			r.options.OnFault(fault)
		}
	}
	return delay
}

func (r *Registry) register(registration *protocol.RegisterDiscoveryHandlerRequest, connect func(target) *link) error {
	defer r.chores.Raise()
	name, network := registration.Name, registration.EndpointType == protocol.EndpointType_NETWORK
	var changed bool
	var err error
	switch {
	case r.reserved(name):
		// Akri's own handlers exit if they are refused, and would restart for ever.
		r.refuse(name, fmt.Errorf("external handler %q is ignored, as the built-in one has its name: remove it, or let the agent replace the built-in one", name))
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
		r.save() // Before the answer: a stock handler that has no stream never registers again.
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.faults.recent, "handler "+name)
	return nil
}

func (r *Registry) refuse(name string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.faults.passing("handler "+name, err, r.timing.refusal)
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
	if (*fault == nil) != (err == nil) || err != nil && err.Error() != (*fault).Error() {
		*fault = err
		r.chores.Raise()
	}
}
