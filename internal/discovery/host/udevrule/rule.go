// Package udevrule parses the matching half of udev's rule language, and judges devices by it.
package udevrule

import (
	"path"
	"slices"
	"strings"

	"github.com/petiole/petiole/internal/discovery/host/sysfs"
)

// Rule is terms that must all hold.
type Rule struct {
	terms     []*Term // The cheapest first.
	unitsOnly bool
	size      int
}

// Verdict is how near an entry came to a rule.
type Verdict struct {
	// Failed counts the terms that did not hold. It is 0 for a match.
	Failed int
	// First is the failed term that was written first. It is nil if judging stopped early.
	First *Term
	// Evidence weighs the terms that held.
	Evidence int
	// OnParents has the terms that failed, if each of them holds for an ancestor.
	OnParents []*Term
}

// Unit describes physical USB units. An empty value matches any.
type Unit struct {
	// Vendor and Product are four lower-case digits.
	Vendor, Product string
	Serial          string
	// Port is the kernel's name for the socket or, if it has a slash, the one in the unit's identity.
	Port string
}

// USB returns the rule for units with these very values.
func USB(unit Unit) *Rule {
	rule := &Rule{unitsOnly: true}
	require := func(key, value string, from source, name string) {
		if value != "" {
			rule.terms = append(rule.terms, &Term{
				text: key + ": " + value, position: len(rule.terms), source: from, name: name,
				pattern: pattern{globs: []string{quoteGlob(value)}},
			})
		}
	}
	require("vendor", unit.Vendor, attribute, "idVendor")
	require("product", unit.Product, attribute, "idProduct")
	require("serial", unit.Serial, attribute, "serial")
	if strings.Contains(unit.Port, "/") {
		require("port", unit.Port, place, "")
	} else {
		require("port", unit.Port, kernel, "")
	}
	return rule
}

func quoteGlob(s string) string {
	return strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`).Replace(s)
}

// Size estimates the rule's memory, in instructions of its regular expressions.
func (r *Rule) Size() int { return r.size }

// DatabaseTerm returns a term that needs the udev database, or nil.
func (r *Rule) DatabaseTerm() *Term {
	for _, term := range r.terms {
		if term.database {
			return term
		}
	}
	return nil
}

// Matches reports whether all terms hold for e.
func (r *Rule) Matches(reader *sysfs.Reader, e *sysfs.Entry) bool {
	return r.Judge(reader, e, 0).Failed == 0
}

// Judge stops early once more than tolerance terms have failed.
func (r *Rule) Judge(reader *sysfs.Reader, e *sysfs.Entry, tolerance int) Verdict {
	far := Verdict{Failed: len(r.terms)}
	if e.Subsystem == "" || r.unitsOnly && e.USB == nil {
		return far
	}
	var verdict Verdict
	// hopeless is set once a term has failed on the ancestors too.
	hopeless := tolerance == 0 || r.unitsOnly
	for _, term := range r.terms {
		// Most of sysfs has no device file. Do not read its attributes only to explain a miss.
		if verdict.Failed > 0 && hopeless && term.readsFiles() && e.DeviceFile == "" {
			return far
		}
		if term.holds(reader, e) {
			verdict.Evidence += term.weight()
			continue
		}
		verdict.Failed++
		hopeless = hopeless || verdict.Evidence == 0 && e.DeviceFile == "" || term.Parent(reader, e) == nil
		if hopeless && verdict.Failed > tolerance {
			return far
		}
		if !hopeless {
			verdict.OnParents = append(verdict.OnParents, term)
		}
		if verdict.First == nil || term.position < verdict.First.position {
			verdict.First = term
		}
	}
	if hopeless || verdict.Evidence == 0 {
		verdict.OnParents = nil
	}
	return verdict
}

// ReachesParts reports whether a rule that matches a USB unit may match its parts too, as one with ATTRS alone does.
func (r *Rule) ReachesParts() bool {
	return !slices.ContainsFunc(r.terms, func(t *Term) bool {
		return !t.parents && !t.negated && (t.source == subsystem || t.source == attribute)
	})
}

// NamesFile reports whether the rule asks for device files by name, and file is one that it means.
func (r *Rule) NamesFile(file string) bool {
	return r.HasName() && !slices.ContainsFunc(r.terms, func(t *Term) bool {
		return t.isName() && !t.pattern.matches(file) && !t.pattern.matches(path.Base(file))
	})
}

// HasName reports whether NamesFile can be true of any file.
func (r *Rule) HasName() bool {
	return !r.unitsOnly && slices.ContainsFunc(r.terms, (*Term).isName)
}

func (t *Term) isName() bool {
	return !t.negated && !t.parents && (t.source == kernel || t.source == property && t.name == "DEVNAME")
}

// weight is how much it says about a device that the term holds.
func (t *Term) weight() int {
	switch {
	case t.negated:
		return 0
	case t.source == subsystem:
		return 3
	}
	return 8
}

// Distinctive reports whether having any value for the term at all sets a device apart.
func (t *Term) Distinctive() bool { return t.readsFiles() }
