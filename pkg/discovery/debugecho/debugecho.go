// Package debugecho reports pretend devices, for trying Petiole without hardware.
package debugecho

import (
	"bytes"
	"cmp"
	"context"
	"path/filepath"
	"strings"
	"time"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/dirwatch"
	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/internal/discovery/fanout"
	"github.com/petiole/petiole/internal/discovery/host/hostfs"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

// Name is the handler's name in a Configuration.
const Name = "debugEcho"

const (
	descriptionProperty = "DEBUG_ECHO_DESCRIPTION"
	offline             = "OFFLINE"
	maxDescriptionBytes = 4096
	maxFileBytes        = 4096
	// backstop covers what inotify cannot see, such as a change behind a link.
	backstop = 10 * time.Second
	// rewrite is how long to wait before trusting a file without OFFLINE: a shell's > empties it before it writes.
	rewrite = 50 * time.Millisecond
)

// Options configure a Handler.
type Options struct {
	// Shared marks the devices as seen from several nodes.
	Shared bool
	// AvailabilityFile hides all devices while it contains OFFLINE. If empty, no file is watched.
	AvailabilityFile string
}

// New returns a handler that reports one device for each description.
func New(options Options) discovery.Handler { return fanout.New(options.parse, options.watch) }

func (o Options) parse(r *details.Reader, request discovery.Request) []discovery.Device {
	settings := details.Read[struct {
		Descriptions []details.Text `yaml:"descriptions"`
	}](r, request.Details)
	if settings.Descriptions == nil {
		r.Failf(details.Position{}, "descriptions is required: a list with one text for each device")
	}
	var devices []discovery.Device
	seen := map[string]bool{}
	for i, description := range r.AtMost("descriptions", settings.Descriptions, api.MaxDevices) {
		id := description.Value
		if id == "" || len(id) > maxDescriptionBytes || strings.ContainsRune(id, 0) {
			r.Failf(description.Position, "descriptions[%d] must have 1 to %d bytes, and no NUL", i, maxDescriptionBytes)
		}
		if seen[id] {
			continue
		}
		seen[id] = true
		device := discovery.Device{
			ID:         id,
			Identity:   api.Identity{Port: id},
			Shared:     o.Shared,
			Properties: map[string]string{descriptionProperty: id},
		}
		if request.Describe {
			device.Attributes = map[string]string{"name": id}
		}
		devices = append(devices, device)
	}
	if repeats := len(settings.Descriptions) - len(devices); repeats > 0 {
		r.Warnf(details.Position{}, "equal descriptions are one device, so %d of them add nothing", repeats)
	}
	return devices
}

func (o Options) watch(ctx context.Context, session *fanout.Session[[]discovery.Device]) error {
	file, changed := o.AvailabilityFile, async.NewSignal()
	var watched []string
	if file != "" {
		watched = []string{filepath.Clean(file)}
	}
	watcher := dirwatch.New(dirwatch.Options{Writes: true, Changed: func(string, string) { changed.Raise() }})
	session.Go(watcher.Run)
	watcher.Set(watched...)
	timer := time.NewTimer(backstop)
	defer timer.Stop()

	members := map[*fanout.Member[[]discovery.Device]]*discovery.Result{}
	hidden := availability(file)
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-session.Changed():
		case <-timer.C:
			watcher.Set(watched...)
		case <-changed:
			session.Pace()
		}
		timer.Reset(backstop)
		before := hidden
		hidden = availability(file)
		if before != nil && hidden == nil && async.Sleep(ctx, rewrite, nil) {
			hidden = availability(file)
		}
		fanout.Track(session, members, func(member *fanout.Member[[]discovery.Device]) *discovery.Result {
			return &discovery.Result{Devices: member.Query}
		})
		for member, online := range members {
			member.Send(*cmp.Or(hidden, online))
		}
	}
}

// availability returns what to report in place of the devices, or nil.
func availability(file string) *discovery.Result {
	content, err := hostfs.Read(file, make([]byte, maxFileBytes))
	switch {
	case err != nil && !hostfs.Absent(err):
		return &discovery.Result{Err: err}
	case bytes.Contains(content, []byte(offline)):
		return &discovery.Result{Misses: []string{file + " contains " + offline}}
	}
	return nil
}
