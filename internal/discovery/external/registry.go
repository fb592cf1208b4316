// Package external is the agent's side of discovery handlers that run as programs of their own.
package external

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/durable"
	"github.com/petiole/petiole/internal/discovery/external/protocol"
	"github.com/petiole/petiole/pkg/discovery"
)

const (
	maxNames     = 256
	maxEndpoints = 16
)

// Options configure a Registry.
type Options struct {
	// Dir holds the registration socket, and the handlers' own.
	Dir string
	// StateDir holds handlers.json.
	StateDir string
	Log      *slog.Logger
	BuiltIn  []string
	// Replace lists the built-in names that an external handler may take.
	Replace []string
	// OnChange gets each name that becomes known. Run's goroutine calls it. It may be nil.
	OnChange func(name string)
	// OnFault gets all that is wrong with registration, or nil once all is well again. Run's
	// goroutine calls it, on change only. It may be nil.
	OnFault func(error)
}

type timing struct {
	// silence is how long a new stream may say nothing before that is reported.
	silence time.Duration
	// replaced is how long an endpoint is waited for while another of its name is there.
	replaced time.Duration
	// abandoned is how long the last endpoint of a name is waited for.
	abandoned time.Duration
	// refusal is how long a refused registration stays a fault.
	refusal time.Duration
}

// Registry knows the external handlers.
type Registry struct {
	options Options
	timing  timing
	// wake tells Run to save and announce what has changed.
	wake async.Signal

	// saving is taken before mu, and guards file.
	saving sync.Mutex
	file   *durable.File

	mu       sync.Mutex
	handlers map[string]*handler
	newNames []string
	faults   faults
}

// New returns a Registry that knows the endpoints which the last agent remembered.
func New(options Options) (*Registry, error) {
	if options.Dir == "" || options.StateDir == "" || options.Log == nil {
		return nil, errors.New("external handlers need a directory, a state directory and a logger")
	}
	for _, name := range options.Replace {
		if !slices.Contains(options.BuiltIn, name) {
			return nil, fmt.Errorf("handler %q cannot be replaced: the built-in ones are %q", name, options.BuiltIn)
		}
	}
	var err error
	options.Dir, err = filepath.Abs(options.Dir)
	if err != nil {
		return nil, err
	}
	r := &Registry{
		options:  options,
		timing:   timing{silence: 2 * time.Second, replaced: 30 * time.Second, abandoned: 5 * time.Minute, refusal: 10 * time.Minute},
		wake:     async.NewSignal(),
		file:     &durable.File{Path: filepath.Join(options.StateDir, fileName)},
		handlers: map[string]*handler{},
		faults:   faults{recent: map[string]expiringFault{}},
	}
	records, err := loadRecords(r.file)
	if err != nil {
		options.Log.Warn("External handlers must register again", "error", err)
		r.faults.addExpiring(fileName, err, r.timing.refusal)
	}
	for _, saved := range records {
		if r.reserved(saved.Name) {
			continue
		}
		if _, err := r.add(saved, nil); err != nil {
			options.Log.Warn("A remembered handler is left out", "error", err)
		}
	}
	r.newNames = nil
	return r, nil
}

// Handler returns nil if name has never registered and is not remembered. A name stays known for
// the Registry's life, with the same Handler.
func (r *Registry) Handler(name string) discovery.Handler {
	r.mu.Lock()
	defer r.mu.Unlock()
	if h := r.handlers[name]; h != nil {
		return h
	}
	return nil
}

// Names returns the known names, sorted.
func (r *Registry) Names() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Sorted(maps.Keys(r.handlers))
}

func (r *Registry) reserved(name string) bool {
	return slices.Contains(r.options.BuiltIn, name) && !slices.Contains(r.options.Replace, name)
}

// add records a registration, and reports whether anything changed. connect is nil for one from
// handlers.json, whose address must not be dialled.
func (r *Registry) add(registered record, connect func(target) *connection) (changed bool, err error) {
	if !isPlain(registered.Name, maxNameBytes) {
		return false, fmt.Errorf("its name must be 1 to %d bytes of printable text", maxNameBytes)
	}
	target, err := locate(registered, r.options.Dir)
	if err != nil {
		return false, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	h := r.handlers[registered.Name]
	if h == nil {
		if len(r.handlers) >= maxNames {
			return false, fmt.Errorf("%d names are known already, which is the limit", maxNames)
		}
		h = &handler{registry: r, name: registered.Name, watchers: map[async.Signal]bool{}}
		r.handlers[h.name] = h
		r.newNames = append(r.newNames, h.name)
	}
	defer h.notify()
	e, isNew, err := h.endpointAt(target, registered)
	if err != nil {
		return false, err
	}
	changed = isNew || e.Shared != registered.Shared
	e.Shared, e.downSince = registered.Shared, time.Time{}
	e.registrations++
	if e.Network && connect != nil {
		// The previous connection may lead to a dead pod. It is closed once its last stream ends.
		e.conn.release()
		e.conn = connect(target)
	}
	return changed, nil
}

func (r *Registry) socketPath() string {
	return filepath.Join(r.options.Dir, protocol.RegistrationSocket)
}
