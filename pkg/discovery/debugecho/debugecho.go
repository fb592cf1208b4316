// Package debugecho reports pretend devices, for trying Petiole without hardware.
package debugecho

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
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

func (o Options) parse(request discovery.Request, mode details.Mode) ([]discovery.Device, []error, error) {
	settings, warnings, err := details.Decode[struct {
		Descriptions []details.Text `yaml:"descriptions"`
	}](request.Details, mode)
	switch count := len(settings.Descriptions); {
	case err != nil:
		return nil, warnings, err
	case settings.Descriptions == nil:
		return nil, warnings, details.Missing("descriptions is required: a list with one text for each device")
	case count > api.MaxDevices:
		excess := settings.Descriptions[api.MaxDevices]
		return nil, warnings, excess.Errorf("there are %d descriptions; the limit is %d", count, api.MaxDevices)
	}
	var devices []discovery.Device
	seen := map[string]bool{}
	for i, description := range settings.Descriptions {
		id := description.Value
		if id == "" || len(id) > maxDescriptionBytes || strings.ContainsRune(id, 0) {
			return nil, warnings, description.Errorf("descriptions[%d] must have 1 to %d bytes, and no NUL", i, maxDescriptionBytes)
		}
		if seen[id] {
			continue
		}
		seen[id] = true
		devices = append(devices, discovery.Device{
			ID:         id,
			Identity:   api.Identity{Port: id},
			Shared:     o.Shared,
			Properties: map[string]string{descriptionProperty: id},
		})
	}
	if repeats := len(settings.Descriptions) - len(devices); repeats > 0 {
		warnings = append(warnings, fmt.Errorf("equal descriptions are one device, so %d of them add nothing", repeats))
	}
	return devices, warnings, nil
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

	members := map[*fanout.Member[[]discovery.Device]]bool{}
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
		joined, left := session.Changes()
		for _, member := range left {
			delete(members, member)
		}
		for _, member := range joined {
			members[member] = true
		}
		if !reflect.DeepEqual(before, hidden) {
			joined = slices.Collect(maps.Keys(members))
		}
		for _, member := range joined {
			member.Send(*cmp.Or(hidden, &discovery.Result{Devices: member.Query}))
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
