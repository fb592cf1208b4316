package udevrule

import (
	"errors"
	"path"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestFaults(t *testing.T) {
	for _, c := range []struct {
		rule   string
		kind   Kind
		column int
		fix    string
	}{
		{" , ", Syntax, 1, "an empty rule"},
		{`KERNEL=="é", MODE:="0660"`, Assignment, 14, "remove it"},
		{`TAG+="uaccess"`, Assignment, 1, "remove it"},
		{`ATTR{a}="1"`, Assignment, 8, "write =="},
		{`ENV{ACTION}=="add"`, UnsupportedKey, 1, "describes an event"},
		{`PROGRAM=="/bin/x"`, UnsupportedKey, 1, "remove it"},
		{`kernel=="a"`, UnsupportedKey, 1, "did you mean KERNEL?"},
		{`SYSFS{idVendor}=="a"`, UnsupportedKey, 1, "use ATTRS"},
		{`KERNEL==="a"`, Syntax, 7, "== or !="},
		{`KERNEL=='a'`, Syntax, 9, "straight double quotes"},
		{`KERNEL==a`, Syntax, 9, "has no quotes"},
		{`KERNEL==\"a\"`, Syntax, 9, "backslash"},
		{`KERNEL=="a`, Syntax, 9, "no closing quote"},
		{`KERNEL=="a, TAG=="b"`, Syntax, 9, "no closing quote"},
		{`KERNEL=="a”, TAG=="b"`, Syntax, 11, "typographic"},
		{`KERNEL=="a" # stick`, Syntax, 13, "comment"},
		{`KERNEL=="a" && TAG=="b"`, Syntax, 13, "comma"},
		{`/dev/ttyUSB0`, Syntax, 1, `"path"`},
		{`ATTRS=="a"`, Syntax, 1, "needs an attribute's name"},
		{`ATTRS{a=="b"`, Syntax, 8, "add }"},
		{`KERNEL{a}=="b"`, Syntax, 1, "remove the braces"},
		{`ATTR{../../x}=="b"`, Syntax, 1, "within the device's directory"},
		{strings.Repeat(`TAG=="a",`, MaxTerms+1), Syntax, 9*MaxTerms + 1, "at most 32 terms"},
		{`TAG=="` + strings.Repeat("a", MaxValueBytes+1) + `"`, Syntax, 6, "the limit is 4096"},
		{`TAGS=="` + strings.Repeat("a{999}", 20) + `"`, Syntax, 7, "too large"},
	} {
		_, err := Parse(c.rule)
		fault, _ := errors.AsType[*Error](err)
		if fault == nil || fault.Kind != c.kind || fault.Column != c.column || !strings.Contains(fault.Message, c.fix) {
			t.Errorf("%.50s: got %v; want %s, column %d, %q", c.rule, err, c.kind, c.column, c.fix)
		}
	}
}

func TestRuleFromAFileMayContinueOnTheNextLine(t *testing.T) {
	if rule, err := Parse("KERNEL==\"a\", \\\n  ATTRS{serial}==\"YQ==\"\n"); err != nil || len(rule.terms) != 2 {
		t.Errorf("got %+v, %v", rule, err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(`SUBSYSTEM=="tty", ATTRS{idVendor}!="0x1A86|[0-9]*" ENV{A}=="(a|b)+"`)
	f.Add(`KERNEL==”a”\, MODE="1"`)
	f.Fuzz(func(t *testing.T, source string) {
		rule, err := Parse(source)
		if err != nil {
			fault, _ := errors.AsType[*Error](err)
			if fault == nil || fault.Column < 1 || fault.Column > utf8.RuneCountInString(source)+1 || strings.ContainsAny(fault.Message, "\n\x00\x1b") {
				t.Fatalf("bad error %q", err)
			}
			return
		}
		for _, term := range rule.terms {
			if again, err := Parse(term.String()); err != nil || len(again.terms) != 1 {
				t.Fatalf("the term %q does not parse alone: %v", term, err)
			}
			if !term.pattern.matches(term.pattern.globs[0]) {
				t.Fatalf("%q does not match its own text", term)
			}
		}
	})
}

// FuzzGlob compares with the standard library, where the two are meant to agree.
func FuzzGlob(f *testing.F) {
	f.Add("tty[A-Z]*[^3]?", "ttyUSB12")
	f.Add("*a*b", "aaab")
	f.Fuzz(func(t *testing.T, glob, value string) {
		got := globMatches(glob, value)
		want, err := path.Match(glob, value)
		plain := !strings.ContainsFunc(glob+value, func(r rune) bool { return r > '~' || strings.ContainsRune(`/\!:`, r) })
		if _, malformed := path.Match(glob, ""); err == nil && malformed == nil && plain && got != want {
			t.Fatalf("%q on %q: got %v", glob, value, got)
		}
	})
}
