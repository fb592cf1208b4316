package debugecho_test

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/petiole/petiole/internal/testkit/handlertest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
	"github.com/petiole/petiole/pkg/discovery/debugecho"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestDescriptionsAreDevices(t *testing.T) {
	got := handlertest.Start(t, debugecho.New(debugecho.Options{Shared: true}), "descriptions: [007, 007]").First()
	want := discovery.Result{Devices: []discovery.Device{{
		ID: "007", Identity: api.Identity{Port: "007"}, Shared: true, Properties: map[string]string{"DEBUG_ECHO_DESCRIPTION": "007"},
	}}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestValidate(t *testing.T) {
	for source, want := range map[string]string{
		"":                      "descriptions is required",
		"description: [a]":      `did you mean "descriptions"?`,
		"descriptions: [a, '']": "line 1, column 19: descriptions[1]",
		`descriptions: ["\0"]`:  "no NUL",
		"descriptions: [" + strings.Repeat("a,", 2001) + "]": "the limit is 2000",
	} {
		if _, err := debugecho.New(debugecho.Options{}).Validate(source); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", source, err, want)
		}
	}
}

func TestAvailabilityFile(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	file := filepath.Join(t.TempDir(), "late", "availability.txt")
	handler := debugecho.New(debugecho.Options{AvailabilityFile: file})
	one, two := handlertest.Start(t, handler, "descriptions: [a]"), handlertest.Start(t, handler, "descriptions: [a, b]")
	one.Count(1)
	two.Count(2)

	must(os.Mkdir(filepath.Dir(file), 0o700))
	must(os.WriteFile(file, []byte("OFFLINE\r\n"), 0o600))
	one.Count(0)
	two.Count(0)
	if late := handlertest.Start(t, handler, "descriptions: [c]").First(); len(late.Devices) != 0 || len(late.Misses) != 1 {
		t.Errorf("while offline: got %+v", late)
	}

	one.Stop()
	must(os.WriteFile(file, []byte("ONLINE\n"), 0o600))
	two.Count(2)

	must(os.Remove(file))
	must(os.Mkdir(file, 0o700))
	two.Until("an error", func(r discovery.Result) bool { return r.Err != nil })
}

func TestAttributes(t *testing.T) {
	handler := debugecho.New(debugecho.Options{})
	plain := handlertest.Start(t, handler, "descriptions: [a]")
	described := handlertest.StartRequest(t, handler, discovery.Request{Details: "descriptions: [a]", Describe: true})
	if got := described.Count(1).Devices[0].Attributes; !reflect.DeepEqual(got, map[string]string{"name": "a"}) {
		t.Errorf("got %q", got)
	}
	if got := plain.Count(1).Devices[0].Attributes; got != nil {
		t.Errorf("without Describe: got %q", got)
	}
}
