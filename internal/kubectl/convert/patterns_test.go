package convert

import (
	"path"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

const globLetters = `az0*?[]!^-\`

// within replaces each other character by one of these, so that random text often has a meaning.
func within(letters, text string) string {
	return strings.Map(func(r rune) rune {
		if strings.ContainsRune(letters, r) {
			return r
		}
		return rune(letters[int(r)%len(letters)])
	}, text)
}

func FuzzAGlobKeepsItsMeaning(f *testing.F) {
	f.Add(`a\\0\*z**`, `a\0*za`)
	for _, pattern := range []string{`[!0]`, `[!]`, `[!!]`, `[!^a]`, `[!-a]`, `[!a[]`, `[[!]`, `[\*]`, `[a\-z]`, `[\]]`, `[\^a]`} {
		for _, name := range globLetters {
			f.Add(pattern, string(name))
		}
	}
	// The path handler takes a backslash as it is, and the shell's [!a].
	asTheHandler := strings.NewReplacer(`\`, `\\`, "[!", "[^")
	f.Fuzz(func(t *testing.T, pattern, name string) {
		pattern, name = within(globLetters, pattern), within(globLetters, name)
		want, err := path.Match(pattern, name)
		if _, malformed := path.Match(pattern, ""); err != nil || malformed != nil {
			t.Skip()
		}
		own, same := ownGlob(pattern)
		if got, err := path.Match(asTheHandler.Replace(own), name); same && (err != nil || got != want) {
			t.Errorf("%q became %q, which gives %t and %v for %q", pattern, own, got, err, name)
		}
	})
}

// A complete list becomes the Configurations with no warning, so it must lack no file.
func FuzzCompleteExamplesLackNoMatch(f *testing.F) {
	f.Add(`^(kvm|net/tun)$`, "net/tun")
	f.Add(`^tty[AB]?$|^a$`, "tty")
	f.Add(`^ttyUSB[0-9]*$`, "ttyUSB7")
	f.Fuzz(func(t *testing.T, source, file string) {
		pattern, err := regexp.Compile(source)
		if err != nil || len(source) > maxPatternBytes || !utf8.ValidString(file) {
			t.Skip()
		}
		parsed, _ := syntax.Parse(source, syntax.Perl)
		examples, complete := examplesOf(parsed)
		if len(examples) > maxExamples || complete && pattern.MatchString(file) && !slices.Contains(examples, file) {
			t.Errorf("%q gives %q, and matches %q", source, examples, file)
		}
	})
}
