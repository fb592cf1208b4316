package agent

import (
	"net/http"
	"reflect"
	"testing"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/pkg/api"
)

// lagging is a slow link: each event of a watch comes several of the report's delays late.
type lagging struct {
	http.ResponseWriter
	request *http.Request
}

func (l lagging) Write(data []byte) (int, error) {
	async.Sleep(l.request.Context(), 5*reportDelay, nil)
	return l.ResponseWriter.Write(data)
}

func (l lagging) Flush() { _ = http.NewResponseController(l.ResponseWriter).Flush() }

func TestAStatusThatChangesBackBeforeItsEchoIsWritten(t *testing.T) {
	r := newRig(t)
	r.api.Intercept(apitest.Match{Verb: "watch", Resource: apitest.AgentStatuses}, func(w http.ResponseWriter, request *http.Request, next http.Handler) {
		next.ServeHTTP(lagging{w, request}, request)
	})
	devices := func(n int) func(api.AgentReport) bool {
		return func(s api.AgentReport) bool { return len(s.Configurations) == 1 && s.Configurations[0].Devices == n }
	}
	writer := r.serveEcho().cluster.report
	r.eventually("the watch to catch up", func() bool {
		writer.mu.Lock()
		defer writer.mu.Unlock()
		return writer.observed != nil && devices(1)(writer.observed.Status)
	})
	r.bus.plug(stick("foo0", "/dev/ttyUSB0"), stick("foo1", "/dev/ttyUSB1"))
	r.waitStatus("two devices", devices(2))
	r.bus.plug(stick("foo0", "/dev/ttyUSB0"))
	r.waitStatus("one device again", devices(1))
}

func TestEveryFieldOfAReportCountsAsAChange(t *testing.T) {
	of := func(report api.ConfigurationReport) api.AgentReport {
		return api.AgentReport{Configurations: []api.ConfigurationReport{report}}
	}
	empty := of(api.ConfigurationReport{})
	if !sameReport(empty, of(api.ConfigurationReport{Warnings: []string{}})) {
		t.Error("an empty list of warnings differs from none")
	}
	for field := range reflect.TypeFor[api.ConfigurationReport]().Fields() {
		var changed api.ConfigurationReport
		switch value := reflect.ValueOf(&changed).Elem().FieldByIndex(field.Index); {
		case value.CanInt():
			value.SetInt(1)
		case value.Kind() == reflect.String:
			value.SetString("x")
		default:
			value.Set(reflect.MakeSlice(field.Type, 1, 1))
		}
		if sameReport(empty, of(changed)) {
			t.Errorf("a change of %s would not be written", field.Name)
		}
	}
}
