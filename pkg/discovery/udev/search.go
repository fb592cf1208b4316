package udev

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/discovery/fanout"
	"github.com/petiole/petiole/internal/discovery/host/sysfs"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

// search is one Configuration's standing query over the index.
type search struct {
	*query
	member *fanout.Member[*query]

	// matches is true for a unit that is wanted whole.
	matches map[*sysfs.Entry]bool
	misses  misses
	// offers are the devices last reported, by their top entries.
	offers map[*sysfs.Entry]*offer
	// tops are the top entries of the last groups, in order.
	tops []*sysfs.Entry

	// ready is false until all entries have been judged.
	ready, dirty, ended bool
	// hadDatabase tells a host that has lost its udev database from one that never had any.
	hadDatabase bool
	// retryAt is when to look again at a device that is still being built.
	retryAt time.Time
}

// view is what a search needs from the engine to make a result.
type view struct {
	*sysfs.Reader
	settler *settler
	now     time.Time
}

func newSearch(member *fanout.Member[*query]) *search {
	return &search{query: member.Query, member: member, matches: map[*sysfs.Entry]bool{}}
}

func (s *search) update(reader *sysfs.Reader, changes sysfs.Changes) {
	for _, e := range changes.Removed {
		s.dirty = s.dirty || s.concerns(e)
		delete(s.matches, e)
		s.forgetMiss(e)
	}
	for _, e := range changes.Touched {
		s.judge(reader, e)
		s.dirty = s.dirty || s.concerns(e)
	}
}

// concerns reports whether e is a match, or may be a device file that one stands for.
func (s *search) concerns(e *sysfs.Entry) bool {
	return len(s.matches) > 0 && e.Nearest(s.matched) != nil
}

func (s *search) matched(e *sysfs.Entry) bool {
	_, ok := s.matches[e]
	return ok
}

func (s *search) forgetMiss(e *sysfs.Entry) {
	if s.misses.forget(e) && len(s.offers) == 0 {
		s.dirty = true
	}
}

// sweep calls judge, except where that would only rank the misses of a search that has devices.
func (s *search) sweep(reader *sysfs.Reader, e *sysfs.Entry) {
	matches := func(from selector) bool { return from.rule.Matches(reader, e) }
	if !s.ready || len(s.offers) == 0 || s.matched(e) || slices.ContainsFunc(s.selectors, matches) {
		s.judge(reader, e)
	}
}

func (s *search) judge(reader *sysfs.Reader, e *sysfs.Entry) {
	s.forgetMiss(e)
	wasWhole, wasMatch := s.matches[e]
	var nearest miss
	for i := range s.selectors {
		selector := &s.selectors[i]
		verdict := selector.rule.Judge(reader, e, s.misses.tolerance())
		if verdict.Failed == 0 {
			s.matches[e] = selector.wholeUnit
			s.dirty = s.dirty || !wasMatch || wasWhole != selector.wholeUnit
			return
		}
		if m, ok := newMiss(reader, e, selector, verdict); ok && (nearest.entry == nil || m.compare(nearest) < 0) {
			nearest = m
		}
	}
	if wasMatch {
		delete(s.matches, e)
		s.dirty = true
	}
	if nearest.entry != nil && s.misses.add(nearest) && len(s.offers) == 0 {
		s.dirty = true
	}
}

// swept ends a sweep. No event tells of a device file's new group, so all offers are made afresh.
func (s *search) swept() {
	s.ready, s.dirty = true, true
	for _, o := range s.offers {
		o.version = 0
	}
}

func (s *search) result(v view) discovery.Result {
	s.dirty, s.retryAt = false, time.Time{}
	var result discovery.Result
	s.hadDatabase = s.hadDatabase || v.HasDatabase()
	if s.databaseTerm != "" && !v.HasDatabase() {
		lack := s.databaseTerm + " needs the udev database, and the host's " + sysfs.DatabasePath +
			" is missing; run udevd and mount /run/udev, or match with ATTRS in its place"
		if s.hadDatabase {
			return discovery.Result{Err: errors.New(lack)}
		}
		result.Warnings = append(result.Warnings, lack)
	}
	groups, splits := s.groups()
	if len(groups) > api.MaxDevices {
		return discovery.Result{Err: fmt.Errorf("%d devices match; the limit is %d, so narrow the rules", len(groups), api.MaxDevices)}
	}

	offers := make(map[*sysfs.Entry]*offer, len(groups))
	ports := make(map[string]bool, len(groups))
	result.Devices = slices.Grow(result.Devices, len(groups))
	var absentFiles, oversized, unusable []string
	for _, g := range groups {
		if len(g.files) > maxDeviceFiles {
			oversized = append(oversized, g.top.Path)
			continue
		}
		o := s.offer(v, g)
		if o == nil {
			continue
		}
		offers[g.top] = o
		if ports[o.device.Identity.Port] {
			o.device.Identity.Port = o.device.ID
		}
		ports[o.device.Identity.Port] = true
		result.Devices = append(result.Devices, o.device)
		absentFiles = append(absentFiles, o.absentFiles...)
		if why := s.unusable(v.Reader, o); why != "" {
			unusable = append(unusable, why)
		}
	}
	s.offers = offers

	if len(groups) == 0 {
		result.Misses = slices.Concat(result.Warnings, s.misses.lines(v.Reader, s.selectors))
	}
	result.Warnings = append(result.Warnings, splits...)
	result.Warnings = append(result.Warnings, unusable[:min(len(unusable), maxUnitWarnings)]...)
	if more := len(unusable) - maxUnitWarnings; more > 0 {
		result.Warnings = append(result.Warnings, fmt.Sprintf("%d more devices give a pod nothing that it can use", more))
	}
	if len(absentFiles) > 0 {
		result.Warnings = append(result.Warnings, "the host's /dev lacks "+some(absentFiles)+", so a pod that gets it cannot start")
	}
	if len(oversized) > 0 {
		result.Warnings = append(result.Warnings,
			fmt.Sprintf("not offered, for having more than %d device files: %s", maxDeviceFiles, some(oversized)))
	}
	return result
}

// offer returns g as a device, or nil while it is being built.
func (s *search) offer(v view, g group) *offer {
	previous := s.offers[g.top]
	if until := s.delayedUntil(v, g); !until.IsZero() {
		s.retryAt = async.Earlier(s.retryAt, until)
		if previous == nil || previous.main != nil && !slices.Contains(g.files, previous.main) {
			return nil
		}
		// What was offered stays so, without the device files that have left, and as yet without new ones.
		g.files = slices.DeleteFunc(g.files, func(e *sysfs.Entry) bool { return !slices.Contains(previous.files, e) })
	}
	if previous != nil && previous.version == g.version() && previous.equal(g) {
		return previous
	}
	return s.newOffer(v.Reader, g)
}

func (s *search) delayedUntil(v view, g group) time.Time {
	// Until udevd has written its record, a term with != may match by mistake.
	if s.databaseTerm != "" && v.settler.fresh(g.top, v.now) && g.top.DeviceFile != "" && v.UdevRuns() && v.Record(g.top) == nil {
		return v.now.Add(v.settler.quiet)
	}
	// A USB unit may yet turn out to be several serial ports, or to have more files for the same device.
	alone := g.top.USB == nil || g.kind == single && !slices.ContainsFunc(s.selectors, reachesParts)
	if len(g.files) == 1 && g.files[0] == g.top && s.matched(g.top) && alone {
		return time.Time{}
	}
	return v.settler.busyUntil(v.Reader, g.top, v.now)
}

func reachesParts(from selector) bool { return from.rule.ReachesParts() }

// some names the first path, and counts the rest.
func some(paths []string) string {
	paths[0] = show(paths[0])
	return strings.Join(text.First(paths, 1), " ")
}
