package details_test

import (
	"strings"
	"testing"

	"github.com/petiole/petiole/internal/discovery/details"
)

func compile(t *testing.T, source string, compare details.Comparison) (details.Filter, []error, error) {
	t.Helper()
	settings, _, err := details.Decode[struct {
		F *details.FilterSpec `yaml:"f"`
	}]("f: "+source, details.Strict)
	if err != nil {
		t.Fatal(err)
	}
	var r details.Reader
	filter := r.Filter("f", settings.F, compare)
	return filter, r.Warnings, r.Err
}

func TestFilterPasses(t *testing.T) {
	for _, c := range []struct {
		source       string
		compare      details.Comparison
		pass, refuse string
		warnings     int
	}{
		{"", details.CompareExact, "a", "", 0},
		{"{action: Exclude, items: []}", details.CompareExact, "a", "", 0},
		{"{items: []}", details.CompareExact, "", "a", 1},
		{"{items: [ab]}", details.CompareExact, "ab x,ab", "a abc AB", 0},
		{"{action: Exclude, items: [ab]}", details.CompareExact, "a abc AB", "ab x,ab", 0},
		{"{items: [192.0.2.9/25, 'FE80::0:1']}", details.CompareAddress, "192.0.2.1 ::ffff:192.0.2.1 fe80::1%eth0", "192.0.2.128 fe80::2 x", 0},
	} {
		f, warnings, err := compile(t, c.source, c.compare)
		if err != nil || len(warnings) != c.warnings || f.Active() != (c.refuse != "") {
			t.Errorf("%s: %v, %v, active %v", c.source, warnings, err, f.Active())
		}
		for want, devices := range map[bool]string{true: c.pass, false: c.refuse} {
			for device := range strings.FieldsSeq(devices) {
				if f.Passes(strings.Split(device, ",")...) != want {
					t.Errorf("%s: passing %s should be %v", c.source, device, want)
				}
			}
		}
	}
}

func TestFilterRefuses(t *testing.T) {
	for source, want := range map[string]string{
		"{action: Drop, items: []}": `column 13: f.action is "Drop"`,
		"{action: Include}":         "f.items is required",
		"{items: [192.0.2.300]}":    `f.items[0] is "192.0.2.300"; it must be an IP address`,
	} {
		if _, _, err := compile(t, source, details.CompareAddress); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", source, err, want)
		}
	}
}
