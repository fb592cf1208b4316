package details_test

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/pkg/discovery"
)

type unit struct {
	Vendor  string `yaml:"vendor"`
	Product string `yaml:"product"`
}

type settings struct {
	Rules  []string          `yaml:"udevRules,commas"`
	Group  bool              `yaml:"groupRecursive"`
	Units  []unit            `yaml:"usb"`
	Main   *unit             `yaml:"main"`
	Port   int16             `yaml:"port"`
	Count  int               `yaml:"count"`
	Labels map[string]string `yaml:"labels"`
	Note   details.Text      `yaml:"note,harmless"`
}

func TestDecodeValues(t *testing.T) {
	plain := settings{Rules: []string{"a", "b"}, Group: true}
	for source, want := range map[string]settings{
		"":                 {},
		"# nothing\n---\n": {},
		"udevRules:\n- a\n- b\ngroupRecursive: true\n":                      plain,
		"\ufeffudevRules:\r\n- a\r\n- b\r\ngroupRecursive: True\r\n":        plain,
		"udevRules:\r- a\r- b\rgroupRecursive: yes":                         plain,
		"---\nudevRules:\n- a\n-\n- b\ngroupRecursive: 'true'\nusb:\n---\n": plain,
		"udevRules:\n\u00a0 - a\n \u00a0- b\ngroupRecursive: true\n\x00":    plain,
		`{"udevRules":["a","b"],"groupRecursive":true,"main":null}`:         plain,
		"udevRules:\n-\u00a0a\u00a0b\ncount:\u00a01":                        {Rules: []string{"a\u00a0b"}, Count: 1},
		"udevRules: a":                         {Rules: []string{"a"}},
		"udevRules: []":                        {Rules: []string{}},
		"usb: [{vendor: 0403, product: 1e10}]": {Units: []unit{{"0403", "1e10"}}},
		"usb: {vendor: 0x10, product: no}":     {Units: []unit{{"0x10", "no"}}},
		"port: 080\ncount: -2":                 {Port: 80, Count: -2},
		"labels: {a: 1.0, b: ~}":               {Labels: map[string]string{"a": "1.0"}},
		"main: &m {vendor: a, product: b}\nusb: [*m, {<<: *m, product: c}]": {Main: &unit{"a", "b"}, Units: []unit{{"a", "b"}, {"a", "c"}}},
	} {
		got, warnings, err := details.Decode[settings](source, details.Strict)
		if err != nil || len(warnings) > 0 || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %+v, %q, %v; want %+v", source, got, warnings, err, want)
		}
	}
}

func TestDecodeErrors(t *testing.T) {
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 10; i++ {
		bomb += fmt.Sprintf("a%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9))
	}
	for _, c := range []struct{ source, want string }{
		{"count: 1\ngroupRecursive: maybe", `line 2, column 17: groupRecursive is "maybe"; it must be true or false`},
		{"usb:\n- vendr: a", `line 2, column 3: unknown key "vendr" in usb[0]; did you mean "vendor"?`},
		{"main: {<<: {colour: a}}", `unknown key "colour" in main; the keys are vendor, product`},
		{"noteworthy: a", `unknown key "noteworthy"; did you mean "note"?`},
		{"udevRules: ['a', b, c]", `line 1, column 21: udevRules: within [ ] a comma starts a new item, so "c"`},
		{"port: 70000", "fits in 16 bits"},
		{"usb:\n- vendor: [a]", "line 2, column 11: usb[0].vendor must be a single value"},
		{"udevRules:\n- A==\"b: c\"", "line 2, column 3: udevRules[0] must be a single value, not a mapping; put text"},
		{"udevRules:\n  -a\n  -b", "put a space after each -"},
		{"udevRules:\n- !a b", "starts with !"},
		{"udevRules:\n\t- a", "line 2, column 1: not valid YAML"},
		{"count: 1\nport: 'x\n", "line 2: not valid YAML"},
		{"count: 1\ncount: 2", `line 2, column 1: key "count" is already set on line 1`},
		{"count: 1\n---\ncount: 2", "line 3, column 1: a second YAML document"},
		{"```yaml\ncount: 1\n```", "remove the Markdown fences"},
		{"- a", "the details must be written as key: value"},
		{"{{ .Values.x }}: 1", "template"},
		{"x: " + strings.Repeat("[", 40) + strings.Repeat("]", 40), "nested more than 32"},
		{"x: " + strings.Repeat("[", 200_000), "not valid YAML"},
		{"x: &x [*x]", "nested more than 32"},
		{bomb, "aliases expand"},
		{strings.Repeat("#", 300_000), "the limit is 262144"},
	} {
		_, _, err := details.Decode[settings](c.source, details.Strict)
		if _, typed := errors.AsType[*details.Error](err); !typed || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.60q: got %v, want %q", c.source, err, c.want)
		}
	}
}

func TestOnlyAHarmlessKeyMayBeMisspelt(t *testing.T) {
	_, warnings, err := details.Decode[settings]("nte: a", details.Strict)
	if err != nil || len(warnings) != 1 || !strings.Contains(warnings[0].Error(), `is ignored; did you mean "note"?`) {
		t.Errorf("got %q, %v", warnings, err)
	}
}

func TestUnknownKeysReadLeniently(t *testing.T) {
	lenient := details.Parser[settings](func(r *details.Reader, request discovery.Request) settings {
		r.Mode = details.Lenient
		return details.Read[settings](r, request.Details)
	})
	texts, err := lenient.Validate("group_recursive: true\nrules: []\nusb:\n- vendr: a\n  \"colour\\e\": b\n")
	want := []string{
		`line 1, column 1: unknown key "group_recursive" is ignored; did you mean "groupRecursive"?`,
		`line 2, column 1: unknown key "rules" is ignored; did you mean "udevRules"?`,
		`line 4, column 3: unknown key "vendr" in usb[0] is ignored; did you mean "vendor"?`,
		`line 5, column 3: unknown key "colour\x1b" in usb[0] is ignored; the keys are vendor, product`,
	}
	if err != nil || !reflect.DeepEqual(texts, want) {
		t.Errorf("got %q, %v", texts, err)
	}
	var many strings.Builder
	for i := range 100 {
		fmt.Fprintf(&many, "k%d: 1\n", i)
	}
	_, warnings, _ := details.Decode[settings](many.String(), details.Lenient)
	if len(warnings) != 21 || warnings[20].Error() != "and 80 more unknown keys" {
		t.Errorf("got %q", warnings)
	}
}

func TestTextKnowsItsColumns(t *testing.T) {
	for source, want := range map[string]details.Position{
		"\nnote: abcd":   {Line: 2, Column: 9},
		"note: 'abcd'":   {Line: 1, Column: 10},
		`note: "a\"cd"`:  {Line: 1, Column: 7},
		"note: |\n abcd": {Line: 1, Column: 7},
	} {
		got, _, err := details.Decode[settings](source, details.Strict)
		if err != nil || got.Note.Within(3) != want {
			t.Errorf("%q: got %v, %v; want %v", source, got.Note.Within(3), err, want)
		}
	}
}

func TestPermissions(t *testing.T) {
	for written, want := range map[string]string{"": "rwm", "WR": "rw", "mrw": "rwm", "m": "m", "rr": "", "rx": ""} {
		var r details.Reader
		if got := r.Permissions(details.Text{Value: written}); got != want || (r.Err != nil) != (want == "") {
			t.Errorf("%q: got %q, %v", written, got, r.Err)
		}
	}
}

func TestSeconds(t *testing.T) {
	const refused = 0
	for written, want := range map[string]time.Duration{
		"": time.Hour, "1": time.Second, "60": time.Minute, "0": refused, "61": refused, "1.5": refused, "5s": refused,
	} {
		var r details.Reader
		got := r.Seconds("wait", details.Text{Value: written}, time.Hour, 1, 60)
		if got != want || (r.Err != nil) != (want == refused) {
			t.Errorf("%q: got %v, %v", written, got, r.Err)
		}
	}
}

func TestGrace(t *testing.T) {
	for written, want := range map[string]time.Duration{"": time.Minute, "0": 0, "  5  ": 5 * time.Second, "-1": -1, "5s": -1, "99999999999": -1} {
		var r details.Reader
		got := r.Grace(details.Text{Value: written})
		if (r.Err != nil) != (want < 0) || r.Err == nil && got != want {
			t.Errorf("%q: got %v, %v", written, got, r.Err)
		}
	}
}

func TestReaderKeepsTheFirstErrorAndTheWarningsBeforeIt(t *testing.T) {
	var r details.Reader
	r.Warnf(details.Position{}, "before")
	r.Failf(details.Position{Line: 2}, "first")
	r.Failf(details.Position{Line: 1}, "second")
	r.Warnf(details.Position{}, "after")
	if got := fmt.Sprint(r.Warnings, r.Err); got != "[before] line 2: first" {
		t.Errorf("got %s", got)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add("udevRules: [a]\nmain: &m {vendor: 1}\nusb: [{<<: [*m]}]\nnote: 'x'\nlabels: {a: b}\nport: 1")
	f.Fuzz(func(t *testing.T, source string) {
		_, _, err := details.Decode[settings](source, details.Strict)
		if _, typed := errors.AsType[*details.Error](err); err != nil && (!typed || strings.ContainsAny(err.Error(), "\n\x1b")) {
			t.Fatalf("untyped or unsafe error %q", err)
		}
	})
}
