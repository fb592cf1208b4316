package udevrule

import (
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode/utf8"
)

// pattern is a term's value.
type pattern struct {
	globs []string
	// hexGlobs are the globs in lower case and without 0x, for keys that may hold an id.
	hexGlobs []string
	// expression is the value as Akri's regular expression, where that may differ from the globs.
	expression *regexp.Regexp
}

func (p *pattern) matches(value string) bool {
	for _, glob := range p.globs {
		if glob == value || globMatches(glob, value) {
			return true
		}
	}
	// As a regular expression, the glob "a*" would match what is not set.
	if value == "" {
		return false
	}
	if p.expression != nil && p.expression.MatchString(value) {
		return true
	}
	if p.hexGlobs == nil || strings.Trim(value, "0123456789abcdefABCDEFx:/") != "" {
		return false
	}
	id := bareHex(value)
	return slices.ContainsFunc(p.hexGlobs, func(glob string) bool { return globMatches(glob, id) }) ||
		p.expression != nil && p.expression.MatchString(id)
}

func bareHex(id string) string { return strings.ReplaceAll(strings.ToLower(id), "0x", "") }

// expressionSize estimates the instructions that value compiles to. It is 0 if the globs say it all, or
// if value is no regular expression.
func expressionSize(value string) int {
	if !strings.ContainsAny(value, `.*+?[](){}^$\`) {
		return 0
	}
	tree, err := syntax.Parse(value, syntax.Perl)
	if err != nil {
		return 0
	}
	return treeSize(tree)
}

func treeSize(tree *syntax.Regexp) int {
	size := 1 + len(tree.Rune)
	for _, sub := range tree.Sub {
		size += treeSize(sub)
	}
	return size * max(tree.Min, tree.Max, 1)
}

// globMatches is fnmatch without flags, so * also matches a slash. It takes at most
// len(glob) * len(value) steps.
func globMatches(glob, value string) bool {
	var retryGlob, retryValue string
	starred := false
	for {
		if glob != "" && glob[0] == '*' {
			glob = glob[1:]
			if glob == "" {
				return true
			}
			retryGlob, retryValue, starred = glob, value, true
			continue
		}
		if value == "" {
			return glob == ""
		}
		r, size := utf8.DecodeRuneInString(value)
		if rest, ok := step(glob, r); ok {
			glob, value = rest, value[size:]
			continue
		}
		if !starred {
			return false
		}
		_, size = utf8.DecodeRuneInString(retryValue)
		retryValue = retryValue[size:]
		glob, value = retryGlob, retryValue
	}
}

// step matches r against the glob's first element.
func step(glob string, r rune) (rest string, ok bool) {
	switch {
	case glob == "":
		return "", false
	case glob[0] == '?':
		return glob[1:], true
	case glob[0] == '[':
		if rest, ok, closed := class(glob[1:], r); closed {
			return rest, ok
		}
	// Any other backslash is itself, as in udev's MY\x20DISK.
	case glob[0] == '\\' && len(glob) > 1 && strings.IndexByte(`*?[]\`, glob[1]) >= 0:
		glob = glob[1:]
	}
	first, size := utf8.DecodeRuneInString(glob)
	return glob[size:], first == r
}

func class(set string, r rune) (rest string, ok, closed bool) {
	negated := strings.HasPrefix(set, "!") || strings.HasPrefix(set, "^")
	if negated {
		set = set[1:]
	}
	for first := true; set != ""; first = false {
		if set[0] == ']' && !first {
			return set[1:], ok != negated, true
		}
		if ranges, after := namedClass(set); ranges != "" {
			for ; ranges != ""; ranges = ranges[2:] {
				ok = ok || rune(ranges[0]) <= r && r <= rune(ranges[1])
			}
			set = after
			continue
		}
		low, size := utf8.DecodeRuneInString(set)
		high := low
		set = set[size:]
		if len(set) > 1 && set[0] == '-' && set[1] != ']' {
			high, size = utf8.DecodeRuneInString(set[1:])
			set = set[1+size:]
		}
		ok = ok || low <= r && r <= high
	}
	return "", false, false
}

// namedClass returns the bounds, in pairs, of a class such as [:digit:] at the start of set.
func namedClass(set string) (ranges, rest string) {
	if !strings.HasPrefix(set, "[:") {
		return "", set
	}
	for _, named := range [...][2]string{
		{"[:digit:]", "09"}, {"[:xdigit:]", "09afAF"}, {"[:alpha:]", "azAZ"}, {"[:alnum:]", "09azAZ"},
		{"[:lower:]", "az"}, {"[:upper:]", "AZ"}, {"[:space:]", "  \t\r"},
	} {
		if rest, ok := strings.CutPrefix(set, named[0]); ok {
			return named[1], rest
		}
	}
	return "", set
}
