package onvif

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/internal/testkit/cameratest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

func TestALostReplyAtTheStartRemovesNothing(t *testing.T) {
	onLAN(t, func(r *rig) {
		var hears atomic.Bool
		r.serve("192.0.2.10/24", cameratest.Camera{UUID: "a", Hasty: true, Rewrite: func(message string) string {
			if hears.Load() {
				return message
			}
			return ""
		}})
		run := r.start("graceSeconds: 3")
		if got := run.First(); !got.Partial || got.Devices != nil {
			t.Fatalf("got %+v", got)
		}
		hears.Store(true)
		run.Until("a whole list", func(got discovery.Result) bool { return !got.Partial })
		if slices.ContainsFunc(run.Results(), func(got discovery.Result) bool { return !got.Partial && len(got.Devices) != 1 || got.Gone != nil }) {
			t.Errorf("got %+v", run.Results())
		}
	})
}

func TestByeAndFiltersActOnPartialLists(t *testing.T) {
	onLAN(t, func(r *rig) {
		heard := r.serve("192.0.2.10/24", cameratest.Camera{UUID: "heard"})
		r.serve("192.0.2.11/24", cameratest.Camera{UUID: "excluded"})
		unheard := r.serve("192.0.2.12/24", cameratest.Camera{UUID: "unheard", Rewrite: replace(`(?s)^.*ProbeMatches.*$`, "")})
		run := r.start("uuids: {action: Exclude, items: [excluded]}")
		run.Count(1)
		heard.Bye()
		heard.stop()
		unheard.Bye()
		run.Until("all three to be gone", func(got discovery.Result) bool {
			return got.Partial && slices.Equal(got.Gone, []api.Identity{identity("excluded"), identity("heard"), identity("unheard")})
		})
	})
}

func TestLostRepliesAtTheStartChangeNoProperty(t *testing.T) {
	onLAN(t, func(r *rig) {
		const mac = "00:00:5e:00:53:01"
		var calls atomic.Int32
		r.serve("192.0.2.10/24", cameratest.Camera{UUID: "call", Service: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if calls.Add(1) == 1 {
				panic(http.ErrAbortHandler)
			}
			fmt.Fprint(w, `<Envelope xmlns="http://www.w3.org/2003/05/soap-envelope"><Body><GetNetworkInterfacesResponse><NetworkInterfaces>`+
				`<Info><HwAddress>`+mac+`</HwAddress></Info></NetworkInterfaces></GetNetworkInterfacesResponse></Body></Envelope>`)
		})})
		dual := r.serve("2001:db8::11/64", cameratest.Camera{UUID: "dual", MAC: mac, Hasty: true})
		run := r.start("")
		r.await("the first scan", func() bool { return dual.Counts().Probes >= 2 })
		dual.move("192.0.2.11/24") // As if its IPv4 replies to that scan were lost.
		run.Count(2)
		for _, got := range run.Results() {
			for _, d := range got.Devices {
				if d.Properties[macProperty] != mac || !strings.HasPrefix(d.Properties[ipProperty], "192.0.2.") {
					t.Errorf("got %+v", d)
				}
			}
		}
	})
}

func TestACameraThatIsLeftOutIsWaitedForOnce(t *testing.T) {
	var reader details.Reader
	q := parse(&reader, discovery.Request{Details: "macAddresses: {items: [00:00:5e:00:53:01]}"})
	if reader.Err != nil {
		t.Fatal(reader.Err)
	}
	w, asked, now := newWatcher(q), newInquiries(nil), time.Unix(1e9, 0)
	asked.all[inquiryKey{uuid: "a"}] = &inquiry{tried: true, answered: true, facts: facts{macs: []string{"00:00:5e:00:53:02"}}}
	w.saw(route{routeKey: routeKey{uuid: "a", sender: netip.MustParseAddr("2001:db8::10")}, description: &description{}}, false)
	for scan := range 6 {
		w.beginScan(now, nil, nil)
		w.advance(now, asked)
		now = now.Add(time.Second)
		if got, _ := w.advance(now, asked); got.Pending != (scan == 0) || w.wantsScan != got.Pending {
			t.Errorf("scan %d gave %+v", scan, got)
		}
		now = now.Add(time.Second)
	}
}

func TestAnIPv6ReplyAloneDoesNotRuleACameraOut(t *testing.T) {
	var reader details.Reader
	q := parse(&reader, discovery.Request{Details: "ipAddresses: {items: [192.0.2.0/24]}"})
	if reader.Err != nil {
		t.Fatal(reader.Err)
	}
	w, now := newWatcher(q), time.Unix(1e9, 0)
	w.beginScan(now, nil, nil)
	for uuid, sender := range map[string]string{"half-heard": "2001:db8::10", "elsewhere": "198.51.100.10"} {
		w.saw(route{routeKey: routeKey{uuid: uuid, sender: netip.MustParseAddr(sender)}, description: &description{}}, false)
	}
	if got, _ := w.advance(now.Add(time.Second), newInquiries(nil)); !slices.Equal(got.Gone, []api.Identity{identity("elsewhere")}) {
		t.Errorf("got %+v", got)
	}
}
