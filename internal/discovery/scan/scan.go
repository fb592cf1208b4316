// Package scan answers one question about a host: what it has, which rule finds a device, or what a rule finds.
// An agent runs it for a user at another machine, and the kubectl plugin for its own.
package scan

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/petiole/petiole/internal/discovery/scan/suggest"
	"github.com/petiole/petiole/internal/discovery/scan/unit"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

// Question has one of List, Suggest and Try.
type Question struct {
	List *List `json:"list,omitempty"`
	// Suggest is a device file, or a unit's ids, serial, port or address.
	Suggest string  `json:"suggest,omitempty"`
	Try     []Query `json:"try,omitempty"`
}

// List asks for the physical units.
type List struct {
	// All adds the virtual ones, and Network the cameras and mDNS services.
	All     bool `json:"all,omitempty"`
	Network bool `json:"network,omitempty"`
}

// Answer has what its Question asked for, or else Error.
type Answer struct {
	Error      string              `json:"error,omitempty"`
	Units      []unit.Unit         `json:"units,omitempty"`
	Warnings   []string            `json:"warnings,omitempty"`
	Suggestion *suggest.Suggestion `json:"suggestion,omitempty"`
	// Outcomes are in the order of the queries.
	Outcomes []Outcome `json:"outcomes,omitempty"`
}

// Host is what is scanned.
type Host struct {
	// Root is the directory that holds its sys, dev and run/udev.
	Root string
	// Handlers must serve nothing else, since a handler's Configurations share what it learns with their logins.
	Handlers discovery.Handlers
	// Offered are the devices that Configurations have.
	Offered []Offered
}

// Offered is one Configuration's device.
type Offered struct {
	Configuration api.Key
	Device        discovery.Device
}

// Answer leaves nothing running.
func (h Host) Answer(ctx context.Context, question Question) (answer Answer, err error) {
	switch {
	case question.List != nil:
		return h.list(ctx, *question.List)
	case len(question.Try) > 0:
		answer.Outcomes, err = h.try(ctx, question.Try)
		return answer, err
	case question.Suggest == "":
		return answer, errors.New("the question is empty")
	}
	// A local device's serial number may look like a camera's UUID.
	suggestion, err := suggest.For(h.Root, question.Suggest)
	if err != nil && isOnNetwork(question.Suggest) {
		var units []unit.Unit
		units, answer.Warnings = h.network(ctx)
		suggestion, err = suggest.ForNetwork(units, question.Suggest)
		if err != nil && len(answer.Warnings) > 0 {
			err = fmt.Errorf("%w (%s)", err, answer.Warnings[0])
		}
	}
	answer.Suggestion = &suggestion
	return answer, err
}

// isOnNetwork knows an address, a service's name and a camera's UUID.
func isOnNetwork(word string) bool {
	_, err := netip.ParseAddr(word)
	isUUID := len(word) == 36 && strings.Count(word, "-") == 4 && strings.Trim(word, "0123456789abcdefABCDEF-") == ""
	return err == nil || isUUID || strings.Contains(word, "._tcp") || strings.Contains(word, "._udp")
}

func (h Host) list(ctx context.Context, list List) (answer Answer, err error) {
	host, err := unit.Read(h.Root)
	if err != nil {
		return answer, err
	}
	units := host.Units()
	h.markLocal(host, units)
	for _, u := range units {
		if list.All || !u.Hidden {
			answer.Units = append(answer.Units, u.Unit)
		}
	}
	if err := host.Err(); err != nil || !list.Network {
		return answer, err
	}
	shared, warnings := h.network(ctx)
	answer.Units, answer.Warnings = append(answer.Units, shared...), warnings
	return answer, context.Cause(ctx)
}

// markLocal tells each unit which Configurations have it, by its entry in sysfs or by a device file.
func (h Host) markLocal(host *unit.Host, units []*unit.Local) {
	byPath := map[string][]*unit.Local{}
	for _, u := range units {
		byPath[u.Top.Path] = append(byPath[u.Top.Path], u)
		for _, file := range u.Files {
			// A whole directory, such as /dev/dri, can be given too.
			for ; len(file) > len("/dev"); file = file[:strings.LastIndexByte(file, '/')] {
				byPath[file] = append(byPath[file], u)
			}
		}
	}
	for _, e := range host.All {
		if e.Subsystem == "net" {
			byPath[e.Path] = byPath[host.Top(e).Path]
		}
	}
	for _, offered := range h.Offered {
		paths := []string{offered.Device.ID}
		for _, mount := range offered.Device.Mounts {
			paths = append(paths, mount.HostPath)
		}
		for _, file := range offered.Device.Nodes {
			if !file.Common {
				resolved, _, _ := host.Root.Resolve(file.Path, nil) // One that has just gone marks nothing.
				paths = append(paths, resolved)
			}
		}
		for _, path := range paths {
			for _, u := range byPath[path] {
				mark(&u.Unit, offered.Configuration)
			}
		}
	}
}

func mark(u *unit.Unit, configuration api.Key) {
	if !slices.Contains(u.Configurations, configuration) {
		u.Configurations = append(u.Configurations, configuration)
	}
}
