package migrate

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/pkg/api"
)

// Severity is how much a finding matters.
type Severity string

const (
	// Blocker keeps a node from being moved, unless that is forced.
	Blocker Severity = "blocker"
	// Warning is something that will behave differently.
	Warning Severity = "warning"
	// Note is something to know.
	Note Severity = "note"
)

// Finding is one fact about one object.
type Finding struct {
	Severity Severity `json:"severity"`
	Object   string   `json:"object"`
	Message  string   `json:"message"`
}

// Node is one node's progress.
type Node struct {
	Name  string `json:"name"`
	Agent Agent  `json:"agent"`
	Label Agent  `json:"label,omitempty"`
	// Devices counts the Instances that list the node, and Adopted those of them that Petiole's agent is in.
	Devices int `json:"devices"`
	Adopted int `json:"adopted"`
	Claims  int `json:"claims"`
}

// Report is the state of a migration, after what was Done.
type Report struct {
	Backup   string    `json:"backup,omitempty"`
	Done     []string  `json:"done,omitempty"`
	Findings []Finding `json:"findings"`
	Nodes    []Node    `json:"nodes"`
	// Planned is what Options.Apply would change.
	Planned []string `json:"planned,omitempty"`
	// Restart has, on the way back, the pods whose device Petiole granted.
	Restart []api.Key `json:"restart,omitempty"`
	// Next is empty when nothing is left to do.
	Next string `json:"next,omitempty"`
}

type findings []Finding

func (f *findings) add(severity Severity, object, format string, args ...any) {
	const maxMessageBytes = 1000
	*f = append(*f, Finding{severity, object, text.Cut(fmt.Sprintf(format, args...), maxMessageBytes)})
}

func (f findings) blocked() bool {
	return slices.ContainsFunc(f, func(finding Finding) bool { return finding.Severity == Blocker })
}

func (f findings) sorted() []Finding {
	order := []Severity{Blocker, Warning, Note}
	all := append([]Finding{}, f...)
	slices.SortStableFunc(all, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(slices.Index(order, a.Severity), slices.Index(order, b.Severity)), cmp.Compare(a.Object, b.Object))
	})
	return slices.Compact(all)
}

// some names a few of a list.
func some[T any](names []T) string {
	var words []string
	for _, name := range names {
		words = append(words, fmt.Sprint(name))
	}
	return diagnose.Some(words)
}
