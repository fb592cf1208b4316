package opcua

import (
	"maps"
	"testing"
	"testing/synctest"

	"github.com/petiole/petiole/internal/testkit/handlertest"
	"github.com/petiole/petiole/pkg/discovery"
)

func TestAttributes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := newFake()
		network.names["known"] = "192.0.2.1"
		network.serve("192.0.2.1:4840", app("plc", scheme+"known:4840/UA"))
		network.serve("[2001:db8::1]:1", app("plc"))
		network.serve("192.0.2.9:4840", directory(app("plc", scheme+"f00:2"))...)
		network.serve("192.0.2.9:2", app("plc"))
		handler := network.handler()
		for asked, at := range map[string][2]string{
			"192.0.2.1":         {"192.0.2.1", "4840"}, // A node that cannot resolve the advertised name must agree.
			"[2001:DB8::0:1]:1": {"2001:db8::1", "1"},
			"192.0.2.9":         {"f00", "2"},
		} {
			plain := handlertest.Start(t, handler, asking(asked))
			run := handlertest.StartRequest(t, handler, discovery.Request{Details: asking(asked), Describe: true})
			want := map[string]string{"name": "plc", "address": at[0], "servicePort": at[1]}
			if got := run.Count(1).Devices[0].Attributes; !maps.Equal(got, want) {
				t.Errorf("%s: got %q, want %q", asked, got, want)
			}
			if got := plain.Count(1).Devices[0].Attributes; got != nil {
				t.Errorf("%s without Describe: got %q", asked, got)
			}
		}
	})
}
