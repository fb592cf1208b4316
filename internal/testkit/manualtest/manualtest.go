// Package manualtest holds the manual to the code. Its own tests check the fields, YAML blocks and
// links; the programs' tests use it for their flags and metrics.
package manualtest

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
)

// root returns the project's directory.
func root(tb testing.TB) string {
	tb.Helper()
	dir, err := os.Getwd()
	for ; err == nil && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	tb.Fatalf("no go.mod above the test: %v", err)
	return ""
}

func read(tb testing.TB, name string) string {
	tb.Helper()
	content, err := os.ReadFile(filepath.Join(root(tb), name))
	if err != nil {
		tb.Fatal(err)
	}
	return strings.ReplaceAll(string(content), "\r\n", "\n")
}

// pages returns the paths of all Markdown pages, from the project's directory.
func pages(tb testing.TB) []string {
	tb.Helper()
	var names []string
	for _, directory := range []string{".", "docs"} {
		found, _ := filepath.Glob(filepath.Join(root(tb), directory, "*.md")) // The pattern is well-formed.
		for _, path := range found {
			names = append(names, filepath.Join(directory, filepath.Base(path)))
		}
	}
	return names
}

// Block is a fenced block of YAML.
type Block struct {
	Page string
	Line int
	Text string
}

// Blocks returns every YAML block of the manual.
func Blocks(tb testing.TB) []Block {
	tb.Helper()
	var blocks []Block
	for _, page := range pages(tb) {
		text := read(tb, page)
		for _, at := range regexp.MustCompile("(?ms)^( *)```ya?ml\n(.*?)^ *```$").FindAllStringSubmatchIndex(text, -1) {
			indent, body := text[at[2]:at[3]], text[at[4]:at[5]]
			body = strings.ReplaceAll("\n"+body, "\n"+indent, "\n")[1:]
			blocks = append(blocks, Block{page, strings.Count(text[:at[0]], "\n") + 1, body})
		}
	}
	return blocks
}

func quoted(cell string) []string {
	var words []string
	for _, match := range regexp.MustCompile("`([^`]+)`").FindAllStringSubmatch(cell, -1) {
		words = append(words, match[1])
	}
	return words
}

// table reads the first table under a heading of the reference. It gives the second cell of each row
// under each name in the first.
func table(tb testing.TB, heading string) map[string]string {
	tb.Helper()
	_, section, _ := strings.Cut(read(tb, "docs/reference.md"), "# "+heading+"\n")
	_, section, _ = strings.Cut(section, "\n|---")
	section, _, _ = strings.Cut(section, "\n\n")
	rows := map[string]string{}
	for _, line := range strings.Split(section, "\n")[1:] {
		if cells := strings.Split(line, "|"); len(cells) > 2 {
			for _, name := range quoted(cells[1]) {
				rows[name] = cells[2]
			}
		}
	}
	return rows
}

// compare checks that the table under heading has just the given names. It returns the second cells.
func compare(tb testing.TB, heading string, names []string) map[string]string {
	tb.Helper()
	if len(names) == 0 {
		tb.Fatalf("the code has nothing to compare %q with", heading)
	}
	rows := table(tb, heading)
	for _, name := range names {
		if _, listed := rows[name]; !listed {
			tb.Errorf("docs/reference.md lacks %s under %q", name, heading)
		}
	}
	for name := range rows {
		if !slices.Contains(names, name) {
			tb.Errorf("docs/reference.md has %s under %q, and the code does not", name, heading)
		}
	}
	return rows
}

// CheckFlags compares a table with the flags and defaults in a program's help.
func CheckFlags(tb testing.TB, heading, help string) {
	tb.Helper()
	defaults := map[string]string{}
	for _, match := range regexp.MustCompile(`(?m)^  -(\S+).*\n.*?(?:\(default "?([^"\n]*)"?\))?$`).FindAllStringSubmatch(help, -1) {
		defaults["--"+match[1]] = match[2]
	}
	for name, cell := range compare(tb, heading, slices.Collect(maps.Keys(defaults))) {
		if value := defaults[name]; value != "" && !slices.Contains(quoted(cell), value) {
			tb.Errorf("docs/reference.md gives %s the default%s, and the code %s", name, cell, value)
		}
	}
}

// CheckMetrics compares a table with the names and labels of a registry's own metrics.
func CheckMetrics(tb testing.TB, heading string, registry prometheus.Collector) {
	tb.Helper()
	described := make(chan *prometheus.Desc)
	go func() {
		defer close(described)
		registry.Describe(described)
	}()
	form := regexp.MustCompile(`fqName: "((?:akri|petiole)_\w+)".*constLabels: \{(?:(\w+)=.*)?\}, variableLabels: \{(.*)\}\}`)
	labels := map[string][]string{}
	for desc := range described {
		if match := form.FindStringSubmatch(desc.String()); match != nil {
			labels[match[1]] = strings.Fields(match[2] + " " + strings.ReplaceAll(match[3], ",", " "))
		}
	}
	for name, cell := range compare(tb, heading, slices.Collect(maps.Keys(labels))) {
		if want, exists := labels[name]; exists && !slices.Equal(quoted(cell), want) {
			tb.Errorf("docs/reference.md gives %s the labels%s, and the code %v", name, cell, want)
		}
	}
}
