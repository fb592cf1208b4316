package udev

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/internal/discovery/host/sysfs"
	"github.com/petiole/petiole/internal/discovery/host/udevrule"
)

const (
	// More are kept than shown, so that some remain when devices leave.
	keptMisses    = 6
	shownMisses   = 3
	mostFailed    = 3
	leastLikeness = 4
	maxShownBytes = 200
)

// miss is an entry that came near to matching.
type miss struct {
	entry    *sysfs.Entry
	selector *selector
	term     *udevrule.Term
	actual   string
	present  bool
	failed   int
	score    int
	// advice is set if the entry would match a rule that looked at its ancestors.
	advice string
}

func newMiss(reader *sysfs.Reader, e *sysfs.Entry, from *selector, verdict udevrule.Verdict) (miss, bool) {
	if verdict.First == nil {
		return miss{}, false
	}
	actual, likeness := verdict.First.Actual(reader, e)
	near := verdict.Evidence > 0 || likeness >= leastLikeness || likeness > 0 && verdict.First.Distinctive()
	m := miss{
		entry: e, selector: from, term: verdict.First, actual: actual, present: likeness > 0,
		failed: verdict.Failed, score: verdict.Evidence + likeness,
	}
	if verdict.OnParents != nil {
		var keys []string
		for _, term := range verdict.OnParents {
			keys = append(keys, term.ParentKey())
		}
		m.failed = 0
		m.advice = fmt.Sprintf("its parent %s matches, so write %s", show(m.term.Parent(reader, e).Name()), show(strings.Join(keys, " and ")))
	}
	return m, near
}

// compare puts the nearer first.
func (m miss) compare(other miss) int {
	if order := cmp.Or(m.failed-other.failed, other.score-m.score, interest(other.entry)-interest(m.entry)); order != 0 {
		return order
	}
	return byPath(m.entry, other.entry)
}

// interest ranks entries by how likely it is that someone meant them.
func interest(e *sysfs.Entry) int {
	switch {
	case !hasDeviceFile(e), strings.HasPrefix(e.Name(), "usb"):
		return 0
	case e.USB != nil:
		return 1
	}
	return 2
}

func (m miss) String() string {
	actual := "it is not set"
	if m.present {
		actual = "it is " + details.Quote(m.actual)
	}
	line := fmt.Sprintf("%s fails %s of %s: %s", show(cmp.Or(m.entry.DeviceFile, m.entry.Path)), showTerm(m.term), m.selector.name, actual)
	if m.advice != "" {
		line += "; " + m.advice
	}
	if m.failed > 1 {
		line += fmt.Sprintf(" (%d terms fail in all)", m.failed)
	}
	return line
}

func show(s string) string { return text.Printable(text.Cut(s, maxShownBytes)) }

func showTerm(term *udevrule.Term) string { return show(term.String()) }

// misses are the nearest so far, in order. They are kept up as entries are judged, so that explaining
// an empty list never takes a scan.
type misses []miss

// tolerance is the most failed terms with which an entry could still get in.
func (ms *misses) tolerance() int {
	if len(*ms) == keptMisses {
		return max((*ms)[keptMisses-1].failed, 1)
	}
	return mostFailed
}

func (ms *misses) add(m miss) bool {
	if len(*ms) == keptMisses && m.compare((*ms)[keptMisses-1]) >= 0 {
		return false
	}
	// Keep only the nearest of entries that fail alike, such as the parts of one unit, or all terminals.
	if i := slices.IndexFunc(*ms, func(kept miss) bool { return kept.term == m.term && kept.actual == m.actual }); i >= 0 {
		if m.compare((*ms)[i]) >= 0 {
			return false
		}
		*ms = slices.Delete(*ms, i, i+1)
	}
	at, _ := slices.BinarySearchFunc(*ms, m, miss.compare)
	*ms = slices.Insert((*ms)[:min(len(*ms), keptMisses-1)], at, m)
	return true
}

func (ms *misses) forget(e *sysfs.Entry) bool {
	at := slices.IndexFunc(*ms, func(m miss) bool { return m.entry == e })
	if at >= 0 {
		*ms = slices.Delete(*ms, at, at+1)
	}
	return at >= 0
}

// notInSysfs explains a rule whose name fits only device files that no rule can match.
func notInSysfs(reader *sysfs.Reader, selectors []selector) []string {
	for _, from := range selectors {
		if !from.rule.HasName() {
			continue
		}
		files := slices.DeleteFunc(slices.Clone(reader.DevFiles()), func(file string) bool { return !from.rule.NamesFile(file) })
		if len(files) > 0 && !slices.ContainsFunc(files, reader.Listed) {
			first := slices.MinFunc(files, func(a, b string) int { return cmp.Or(len(a)-len(b), sysfs.Compare(a, b)) })
			return []string{show(first) + " exists but is not in sysfs; use the path handler"}
		}
	}
	return nil
}

func (ms *misses) lines(reader *sysfs.Reader, selectors []selector) []string {
	lines := notInSysfs(reader, selectors)
	for _, m := range (*ms)[:min(len(*ms), shownMisses-len(lines))] {
		lines = append(lines, m.String())
	}
	if lines == nil && len(selectors) > 0 {
		return []string{"no device on this host comes near to matching"}
	}
	return lines
}
