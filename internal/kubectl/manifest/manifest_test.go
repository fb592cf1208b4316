package manifest_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"strings"
	"testing"

	kubeyaml "k8s.io/apimachinery/pkg/util/yaml"

	"github.com/petiole/petiole/internal/kubectl/manifest"
)

// summary has a line for each document and each problem.
func summary(documents manifest.Documents) (lines []string) {
	for d, problem := range documents {
		if problem != nil {
			lines = append(lines, problem.String())
		} else {
			lines = append(lines, fmt.Sprintf("%s:%d %s %s", d.File, d.Root.Line, d.Kind(), manifest.Text(d.Root, "metadata", "name")))
		}
	}
	return lines
}

func expect(t *testing.T, got []string, want ...string) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("got %.300q, want %q", got[:min(len(got), 10)], want)
	}
	for i := range got {
		if !strings.HasPrefix(got[i], want[i]) {
			t.Errorf("got %q, want %q", got[i], want[i])
		}
	}
}

func object(name string) string { return `{"kind": "A", "metadata": {"name": "` + name + `"}}` }

func TestRead(t *testing.T) {
	escapes, err := os.ReadFile("testdata/escapes.json")
	if err != nil {
		t.Fatal(err)
	}
	a, b := object("a"), object("b")
	for name, c := range map[string]struct {
		source string
		want   []string
	}{
		"surrogates":           {string(escapes), []string{"f:1 Configuration fuse"}},
		"escapes":              {object(`\/\ud83d\udd0c\u0041`), []string{"f:1 A /\U0001F50CA"}},
		"in a row":             {"\n" + a + b + "\r\n\t" + a, []string{"f:2 A a", "f:2 A b", "f:3 A a"}},
		"JSON list":            {`{"items": [` + "\n" + a + ",\n" + `{"metadata": {"name": "b"}}], "kind": "BList"}`, []string{"f:2 A a", "f:3 B b"}},
		"JSON, then YAML":      {a + "\n---\nkind: B\n", []string{"f:1 A a", "f:3 B"}},
		"flow YAML":            {"{kind: A}\n---\n" + b, []string{"f:1 A", "f:3 A b"}},
		"a trailing comma":     {`{"kind": "A",}`, []string{"f:1 A"}},
		"broken JSON":          {"{\n\"kind\": \"A\"\n\"b\": 1}", []string{"f:3: error: not valid JSON: invalid character"}},
		"cut JSON":             {a + b + "\n{\"kind\":\n", []string{"f:1 A a", "f:1 A b", "f:2: error: not valid JSON: unexpected end"}},
		"JSON after comments":  {"# x\n" + string(escapes), []string{"f:2: error: not valid YAML: found invalid Unicode character escape code; kubectl reads JSON"}},
		"repeated key":         {"{\"kind\": \"A\",\n\"kind\": \"B\"}", []string{`f:2: error: not valid JSON: mapping key "kind" already defined at line 1`}},
		"directives":           {"%YAML 1.1\n---#x\nkind: A\n...\n", []string{"f:3 A"}},
		"keys":                 {"a:\n" + repeat(" k%d: 1\n", 5001), []string{"f:1: error: the mapping at line 2 has 5001 keys; the limit is 5000"}},
		"depth":                {`{"a":` + strings.Repeat("[", 200) + strings.Repeat("]", 200) + "}", []string{"f:1: error: the document is nested more than 100"}},
		"text with commas":     {"kind: A\ndata: |\n  " + strings.Repeat("1,", 500_000), []string{"f:1 A"}},
		"a string with commas": {"{\n\"kind\": \"A\",\n\"data\": \"" + strings.Repeat("1,", 500_000) + "\"\n}", []string{"f:1 A"}},
		"a flow mapping":       {"kind: A\ndata: {" + strings.Repeat("1,", 500_000) + "}", []string{"f:1: error: the document is too large: it has more"}},
		"a long bare list":     {strings.Repeat("- a\n", 300_000), []string{"f:1: error: this is no Kubernetes object, but a bare list"}},
		"many values":          {"kind: A\nx:\n" + strings.Repeat("- a\n", 300_000), []string{"f:1: error: the document is too large: it has more than 200000 values"}},
		"many nulls":           {"kind: List\nitems: [" + strings.Repeat("~,", 99_998) + "]\n---\n~\n---\n~", []string{"f:6: error: the file has more than 100000 objects"}},
		"an alias bomb":        {"kind: A\n" + aliases(5), []string{"f:1: error: the file's aliases stand for too much"}},
		"a few aliases":        {"kind: A\n" + aliases(2), []string{"f:1 A"}},
		"after a block":        {"x:\n- a: |\n  b: [" + strings.Repeat("1,", 500_000) + "]", []string{"f:1: error: the document is too large: it has more"}},
		"after a comment":      {"x: [ # a: |\n  " + strings.Repeat("1,", 500_000) + "]", []string{"f:1: error: the document is too large: it has more"}},
		"after a string":       {"x: [\na: 'b'," + strings.Repeat("1,", 500_000) + "'c']", []string{"f:1: error: the document is too large: it has more"}},
		"a block in quotes":    {"x: [\"\na: |\n  \"," + strings.Repeat("1,", 500_000) + "\"\n\"]", []string{"f:3: error: not valid YAML"}},
		"in single quotes":     {"x: ['\na: |\n  '," + strings.Repeat("1,", 500_000) + "'\n']", []string{"f:3: error: not valid YAML"}},
		"a string in quotes":   {"x: [\"\na: \"," + strings.Repeat("1,", 500_000) + "\"\n\"]", []string{"f:2: error: not valid YAML"}},
		"a block in braces":    {"x: {a\n- |\n  ," + strings.Repeat("1,", 500_000) + "\n}", []string{"f:3: error: not valid YAML"}},
		"a Unicode line end":   {"x: |\n  a\u2028y: {" + strings.Repeat("1,", 500_000) + "}", []string{"f:1: error: the document is too large: it has more"}},
		"values and length":    {"x: " + strings.Repeat("a", 12<<20) + "\ny: [" + strings.Repeat("1,", 100_000) + "]", []string{"f:1: error: the document is too large: it has more"}},
		"text, then a comment": {"kind: A\ndata:\n  a: |\n    " + strings.Repeat("1,", 500_000) + "\n   # note\n  b: c", []string{"f:1 A"}},
		"text, then a typo":    {"kind: A\na: |\n  " + strings.Repeat("1,", 500_000) + "\nb: c: d\n---\nkind: B", []string{"f:4: error: not valid YAML", "f:6 B"}},
		"quoted commas":        {"kind: A\ndata: '" + strings.Repeat("1,", 500_000) + "'", []string{"f:1 A"}},
		"many items":           {"kind: List\nitems:\n" + strings.Repeat("- a\n", 300_000), []string{"f:1: error: the list has 300000 items; the limit is 100000"}},
	} {
		t.Run(name, func(t *testing.T) { expect(t, summary(manifest.Read("f", strings.NewReader(c.source))), c.want...) })
	}
}

// aliases stand for eight times as much with each level.
func aliases(levels int) string {
	text := "a0: &a0 x\n"
	for level := range levels {
		text += fmt.Sprintf("a%d: &a%[1]d [%s]\n", level+1, strings.Repeat(fmt.Sprintf("*a%d,", level), 8))
	}
	return text
}

func repeat(format string, count int) string {
	var all strings.Builder
	for i := range count {
		fmt.Fprintf(&all, format, i)
	}
	return all.String()
}

// Each item has so many commas that the List cannot be parsed whole.
func TestALargeListIsReadItemByItem(t *testing.T) {
	commas := strings.Repeat("1,", 100_000)
	item := "- kind: A\n  metadata:\n    name: n%d\n# between\n  text:\n    - " + commas + "\n"
	for name, source := range map[string]string{
		"as kubectl prints": "apiVersion: v1\nitems:\n" + repeat(item, 6) + "kind: List\nmetadata: {}\n",
		"indented":          "kind: 'List' # all\nitems:\n  " + strings.ReplaceAll(repeat(item, 6), "\n", "\n  "),
		"JSON":              "{\n\"items\": [\n" + repeat(object("n%d")+",\n\n\n\n\n\n", 5) + object("n5") + `], "x": "` + strings.Repeat(commas, 6) + `", "kind": "List"}`,
	} {
		t.Run(name, func(t *testing.T) {
			expect(t, summary(manifest.Read("f", strings.NewReader(source))), "f:3 A n0", "f:9 A n1", "f:15 A n2", "f:21 A n3", "f:27 A n4", "f:33 A n5")
		})
	}
}

// FuzzJSON holds the reader to kubectl's own decoder, for whatever that takes as JSON.
func FuzzJSON(f *testing.F) {
	for _, seed := range []string{object(`\ud83d\udd0c\/`) + "\n" + object("b"), `{"a": [1, 2.5e3, true, null, {"<<": {}}, "1", "no"]} {}`, "{a: 1}\n---\n- b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, source string) {
		var got []any
		for d, problem := range manifest.Read("f", strings.NewReader(source)) {
			var value any
			if problem != nil || d.Root.Decode(&value) != nil { // A repeated key, or a limit.
				return
			}
			got = append(got, value)
		}
		var want []any
		kubectl, plain := kubeyaml.NewYAMLOrJSONDecoder(strings.NewReader(source), 4096), json.NewDecoder(strings.NewReader(source))
		for {
			var value map[string]any
			err := plain.Decode(&value)
			if errors.Is(err, io.EOF) {
				break
			}
			if err != nil || value == nil || value["items"] != nil || strings.Contains(source, "List") || kubectl.Decode(&value) != nil {
				return
			}
			want = append(want, value)
		}
		// The two libraries have other types for numbers.
		content, err := json.Marshal(got)
		if err != nil || json.Unmarshal(content, &got) != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %v, and kubectl %v", got, want)
		}
	})
}
