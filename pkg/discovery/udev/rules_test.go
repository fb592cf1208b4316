package udev

import (
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/petiole/petiole/internal/details"
	"github.com/petiole/petiole/internal/handlertest"
	"github.com/petiole/petiole/internal/sysfstest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func newHandler(tb testing.TB, options Options) *Handler {
	tb.Helper()
	options.Log = slog.New(slog.DiscardHandler)
	handler, err := New(options)
	must(tb, err)
	return handler
}

func newHost(tb testing.TB, entries sysfstest.Entries) (*sysfstest.Host, *Handler) {
	tb.Helper()
	host := sysfstest.New(tb, sysfstest.Options{}, entries)
	return host, newHandler(tb, Options{HostRoot: host.Root})
}

func rules(rules ...string) string {
	source := "udevRules:\n"
	for _, rule := range rules {
		source += "- '" + strings.ReplaceAll(rule, "'", "''") + "'\n"
	}
	return source
}

func TestRulesThatUsersWrote(t *testing.T) {
	var cases []struct {
		ID, Rule, Error string
		Devnodes        []string
	}
	content, err := os.ReadFile(sysfstest.Input(t, "udev-rules.json"))
	must(t, err)
	must(t, json.Unmarshal(content, &cases))
	if len(cases) != 41 {
		t.Fatalf("there are %d rules", len(cases))
	}
	_, handler := newHost(t, sysfstest.Sample(t))
	for _, c := range cases {
		if c.Error != "" {
			kind, gist, _ := strings.Cut(c.Error, ": ")
			_, err := handler.Validate(rules(c.Rule))
			fault, _ := errors.AsType[*details.Error](err)
			if fault == nil || fault.Line != 2 || !strings.Contains(fault.Message, kind+" at column") || !strings.Contains(fault.Message, gist) {
				t.Errorf("%s: got %v, want %s", c.ID, err, c.Error)
			}
			continue
		}
		for _, grouping := range []string{"", "groupRecursive: true"} {
			result := handlertest.Start(t, handler, rules(c.Rule)+grouping).First()
			if got := slices.Sorted(slices.Values(handlertest.Paths(result.Devices...))); result.Err != nil || !slices.Equal(got, c.Devnodes) {
				t.Errorf("%s %s: got %v, %v; want %v", c.ID, grouping, got, result.Err, c.Devnodes)
			}
		}
	}
}
