package udevrule

import (
	"cmp"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/discovery/details"
)

const (
	// MaxTerms is how many terms a rule may have.
	MaxTerms = 32
	// MaxValueBytes is the longest value of a term.
	MaxValueBytes = 4096

	maxExpressionSize = 10_000
	maxKeyBytes       = 80
	typographicQuotes = "“”„‟″‘’‚′«»＂"
)

// Kind sorts the faults of a rule.
type Kind string

// The kinds of fault.
const (
	Syntax         Kind = "syntax"
	Assignment     Kind = "assignment"
	UnsupportedKey Kind = "unsupported-key"
)

// Error is a fault in a rule. Its message says how to fix it.
type Error struct {
	Kind Kind
	// Column counts the rule's characters from 1.
	Column  int
	Message string
}

func (e *Error) Error() string {
	return fmt.Sprintf("%s at column %d of the rule: %s", e.Kind, e.Column, e.Message)
}

type parser struct {
	source string
	at     int
}

// Parse reads one rule. The error is an *[Error].
func Parse(source string) (*Rule, error) {
	p, rule := parser{source: source}, &Rule{}
	for p.skip(","); p.rest() != ""; p.skip(",") {
		if len(rule.terms) == MaxTerms {
			return nil, p.fault(p.at, Syntax, "a rule may have at most %d terms", MaxTerms)
		}
		term, size, err := p.term()
		if err != nil {
			return nil, err
		}
		term.position = len(rule.terms)
		rule.terms, rule.size = append(rule.terms, term), rule.size+size
	}
	if len(rule.terms) == 0 {
		return nil, p.fault(0, Syntax, `an empty rule would match every device; write a term such as KERNEL=="ttyUSB*", or remove the rule`)
	}
	slices.SortStableFunc(rule.terms, func(a, b *Term) int { return cmp.Compare(a.source, b.source) })
	return rule, nil
}

func (p *parser) rest() string { return p.source[p.at:] }

func (p *parser) fault(offset int, kind Kind, format string, args ...any) error {
	return &Error{Kind: kind, Column: utf8.RuneCountInString(p.source[:offset]) + 1, Message: text.Printable(fmt.Sprintf(format, args...))}
}

func (p *parser) take(wanted func(rune) bool) string {
	rest := p.rest()
	taken := rest[:len(rest)-len(strings.TrimLeftFunc(rest, wanted))]
	p.at += len(taken)
	return taken
}

// skip passes space, the given separators, and the backslash that continues a line in a rule file.
func (p *parser) skip(separators string) {
	for {
		p.take(func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' || strings.ContainsRune(separators, r) })
		if !strings.HasPrefix(p.rest(), "\\\n") && !strings.HasPrefix(p.rest(), "\\ ") {
			return
		}
		p.at++
	}
}

func (p *parser) term() (*Term, int, error) {
	start := p.at
	key := p.take(func(r rune) bool { return r == '_' || r < utf8.RuneSelf && unicode.IsLetter(r) })
	if key == "" {
		return nil, 0, p.stray()
	}
	var name string
	braces := strings.HasPrefix(p.rest(), "{")
	if braces {
		p.at++
		name = strings.TrimSpace(p.take(func(r rune) bool { return !strings.ContainsRune(`}="`, r) }))
		if !strings.HasPrefix(p.rest(), "}") {
			return nil, 0, p.fault(p.at, Syntax, "the { after %s is not closed; add }", text.Cut(key, maxKeyBytes))
		}
		p.at++
	}
	written := text.Cut(p.source[start:p.at], maxKeyBytes)
	p.skip("")
	operatorAt := p.at
	operator := p.take(func(r rune) bool { return strings.ContainsRune("=!+-:~<>", r) })

	from, parents, known := lookUp(key)
	switch assigns := slices.Contains([]string{"=", "+=", "-=", ":="}, operator); {
	case assigns && known && operator == "=" && from != symlink && from != tag:
		return nil, 0, p.fault(operatorAt, Assignment,
			"%s has = where == was meant; write ==, or remove the term if it sets a value", written)
	case assigns && (known || changesDevice(key)):
		return nil, 0, p.fault(start, Assignment, "%s%s changes a device and selects nothing; remove it", written, operator)
	case !known, from == property && (name == "ACTION" || name == "SEQNUM"):
		return nil, 0, p.fault(start, UnsupportedKey, "%s %s", written, whyUnsupported(key))
	case operator != "==" && operator != "!=":
		return nil, 0, p.fault(operatorAt, Syntax, "%s must be followed by == or !=", written)
	case from == attribute && name == "":
		return nil, 0, p.fault(start, Syntax, "%s needs an attribute's name, as in %s{idVendor}", written, key)
	case from == property && name == "":
		return nil, 0, p.fault(start, Syntax, "%s needs a property's name, as in ENV{ID_SERIAL}", written)
	case from != attribute && from != property && braces:
		return nil, 0, p.fault(start, Syntax, "%s takes no name; remove the braces", key)
	case from == attribute && (!fs.ValidPath(name) || strings.ContainsRune(name, 0)):
		return nil, 0, p.fault(start, Syntax, "%s must name a file within the device's directory; use ATTRS for a parent's", written)
	}

	p.skip("")
	valueAt := p.at
	value, err := p.value(written + operator)
	if err != nil {
		return nil, 0, err
	}
	term := &Term{text: p.source[start:p.at], source: from, name: name, parents: parents, negated: operator == "!="}
	size := term.compile(value)
	if size > maxExpressionSize {
		return nil, 0, p.fault(valueAt, Syntax, "the value of %s is too large as a regular expression; use smaller repeat counts", written)
	}
	return term, size, nil
}

func (p *parser) stray() error {
	r, _ := utf8.DecodeRuneInString(p.rest())
	switch {
	case strings.HasPrefix(p.rest(), `\,`):
		return p.fault(p.at, Syntax, "the backslash before the comma belongs only on the helm command line; remove it")
	case r == '#':
		return p.fault(p.at, Syntax, "a rule cannot hold a comment; move it outside the rule's quotes")
	case r == '&' || r == '|':
		return p.fault(p.at, Syntax, "join terms with a comma; for either of two, write two rules, or put | within a value")
	case r == '/':
		return p.fault(p.at, Syntax, `a rule is not a path; write a term such as KERNEL=="ttyUSB0", or use the handler "path"`)
	}
	return p.fault(p.at, Syntax, `found %q where a key should start; write terms such as KERNEL=="ttyUSB*"`, r)
}

func (p *parser) value(after string) (string, error) {
	start := p.at
	switch r, _ := utf8.DecodeRuneInString(p.rest()); {
	case strings.ContainsRune(typographicQuotes, r):
		return "", p.fault(start, Syntax, "typographic quote after %s; use straight double quotes", after)
	case r == '\'' || r == '`':
		return "", p.fault(start, Syntax, "wrong quote after %s; use straight double quotes", after)
	case strings.HasPrefix(p.rest(), `\"`):
		return "", p.fault(start, Syntax, "the backslash before the quote belongs only on a command line; remove it")
	case r != '"':
		return "", p.fault(start, Syntax, "the value after %s has no quotes; put it in straight double quotes", after)
	}
	value, rest, closed := strings.Cut(p.rest()[1:], `"`)
	// An open value runs on to the quote that opens the next term's.
	next, _ := utf8.DecodeRuneInString(rest)
	if !closed || strings.HasSuffix(value, "=") && rest != "" && next != ',' && !unicode.IsSpace(next) {
		if wrong := strings.IndexAny(value, typographicQuotes); wrong >= 0 {
			return "", p.fault(start+1+wrong, Syntax,
				"typographic quote at the end of the value after %s; use straight double quotes", after)
		}
		return "", p.fault(start, Syntax,
			`the value after %s has no closing quote; add one, and put a rule that has " #" in single quotes`, after)
	}
	if len(value) > MaxValueBytes {
		return "", p.fault(start, Syntax, "the value after %s has %d bytes; the limit is %d", after, len(value), MaxValueBytes)
	}
	p.at += len(value) + 2
	return value, nil
}

func changesDevice(key string) bool {
	return slices.Contains([]string{"NAME", "OWNER", "GROUP", "MODE", "SECLABEL", "RUN", "LABEL",
		"GOTO", "IMPORT", "OPTIONS", "SYSCTL", "WAIT_FOR"}, key)
}

func whyUnsupported(key string) string {
	switch key {
	case "ACTION", "ENV":
		return "describes an event and not a device; remove it"
	case "PROGRAM", "RESULT", "IMPORT", "RUN":
		return "needs a program to run, which discovery never does; remove it"
	case "CONST", "SYSCTL":
		return "describes the machine and not a device; remove it, and choose nodes with spec.nodeSelector"
	case "TEST":
		return `is not supported; test for an attribute with ATTR{name}=="*"`
	case "NAME":
		return "is not supported; use KERNEL"
	case "SYSFS":
		return "is from old udev releases; use ATTRS"
	case "BUS":
		return "is from old udev releases; use SUBSYSTEMS"
	}
	if changesDevice(key) {
		return "selects nothing; remove it"
	}
	keys := []string{"KERNEL", "KERNELS", "SUBSYSTEM", "SUBSYSTEMS", "DRIVER", "DRIVERS", "ATTR", "ATTRS",
		"TAG", "TAGS", "ENV", "DEVPATH", "SYMLINK"}
	if nearest := details.Nearest(key, keys); nearest != "" {
		return "is not a key; did you mean " + nearest + "?"
	}
	return "is not a key; use one of " + strings.Join(keys, ", ")
}
