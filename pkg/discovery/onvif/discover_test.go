package onvif

import (
	"maps"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/petiole/petiole/internal/testkit/cameratest"
	"github.com/petiole/petiole/internal/testkit/handlertest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

func TestHelmDefaultsGiveAkrisDevice(t *testing.T) {
	onLAN(t, func(r *rig) {
		const uuid, url = "3fa1fe68-b915-4053-a3e1-ac15a21f5f91", "http://192.0.2.10/onvif/device_service"
		r.serve("192.0.2.10/24 2001:db8::10/64 169.254.3.4/16", cameratest.Camera{UUID: strings.ToUpper(uuid), Port: 80, MAC: "00:00:5E:00:53:01", Hasty: true})
		want := discovery.Result{Partial: true, Devices: []discovery.Device{{
			ID: url + "-" + uuid, Identity: api.Identity{Serial: uuid, Port: uuid}, Shared: true,
			Properties: map[string]string{
				"ONVIF_DEVICE_SERVICE_URL": url, "ONVIF_DEVICE_UUID": uuid,
				"ONVIF_DEVICE_IP_ADDRESS": "192.0.2.10", "ONVIF_DEVICE_MAC_ADDRESS": "00:00:5E:00:53:01",
				"ONVIF_DEVICE_NAME": "Mock", "ONVIF_DEVICE_LOCATION": "", "ONVIF_DEVICE_HARDWARE": "Mock",
			},
		}}}
		if got := handlertest.StartRequest(t, r.handler, input(t, "08-helm-onvif-defaults.yaml")).First(); !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v\nwant %+v", got, want)
		}
	})
}

func TestWarehouseAndSubnetConfigurations(t *testing.T) {
	onLAN(t, func(r *rig) {
		warehouse := []string{"onvif://www.onvif.org/location/warehouse"}
		r.serve("192.0.2.10/24",
			cameratest.Camera{UUID: "own", MAC: "00:00:5e:00:53:01", Scopes: warehouse, Username: "dock", Password: "first"},
			cameratest.Camera{UUID: "usual", MAC: "00:00:5e:00:53:02", Scopes: warehouse, Username: "viewer", Password: "second"},
			cameratest.Camera{UUID: "office", Scopes: []string{"onvif://www.onvif.org/location/warehouse2"}})
		hidden := r.serve("192.0.2.14/24", cameratest.Camera{UUID: "hidden", Scopes: warehouse})

		request := input(t, "09-onvif-filters-credentials.yaml")
		maps.Copy(request.Properties, pairs("dock_logins", `{"own": {"username": "dock", "password": "first"}}`, "password_default", "second\n"))
		got := handlertest.StartRequest(t, r.handler, request).Count(2)
		if want := map[string]string{"own": "00:00:5e:00:53:01", "usual": "00:00:5e:00:53:02"}; !maps.Equal(byUUID(got, macProperty), want) ||
			got.Warnings != nil || !mentions(got.Misses, "hidden", "ipAddresses") || !mentions(got.Misses, "office", "scopes") {
			t.Errorf("got %+v", got)
		}
		if calls := hidden.Counts().Calls; calls != 0 {
			t.Errorf("a camera that is filtered out was called %d times", calls)
		}

		subnet := input(t, "10-onvif-cidr-empty-include.yaml").Details
		warnings, err := r.handler.Validate(subnet)
		if err != nil || len(warnings) != 2 || !mentions(warnings, "macAddresses", "Exclude") || !mentions(warnings, "scopes", "Exclude") {
			t.Errorf("got %q, %v", warnings, err)
		}
		subnet = strings.Replace(subnet, "Seconds: 5", "Seconds: 1", 1)
		asWritten := r.start(subnet)
		r.start(strings.ReplaceAll(subnet, "Include\n  items: []", "Exclude\n  items: []")).Count(4)
		if got := asWritten.First(); got.Devices != nil || !mentions(got.Misses, "scopes filter") {
			t.Errorf("an empty Include gave %+v", got)
		}
	})
}

func replace(pattern, with string) func(string) string {
	compiled := regexp.MustCompile(pattern)
	return func(message string) string { return compiled.ReplaceAllString(message, with) }
}

func TestOddReplies(t *testing.T) {
	onLAN(t, func(r *rig) {
		const path = "/onvif/device_service"
		cameras := []cameratest.Camera{
			{UUID: "prefixes", Port: 2020, Rewrite: strings.NewReplacer("<d:", "<wsdd:", "</d:", "</wsdd:", "xmlns:d=", "xmlns:wsdd=", "dn:", "x:", ":dn=", ":x=").Replace},
			{UUID: "axis", Port: 8001, XAddrs: []string{"http://169.254.1.1:PORT" + path, "http://192.0.2.10:PORT" + path}},
			{UUID: "bosch", Port: 8002, XAddrs: []string{"https://192.0.2.10" + path, "http://192.0.2.10:PORT" + path}},
			{UUID: "stale", Port: 8899, XAddrs: []string{"http://198.51.100.64:PORT" + path}},
			{UUID: "loopback", Port: 8003, XAddrs: []string{"http://admin:secret@127.0.0.1:PORT" + path}},
			{UUID: "headless", Port: 8004, Rewrite: replace(`<s:Header>.*</s:Header>`, "")},
			{UUID: "00:00:5E:00:53:01", Port: 8005, Scopes: []string{"onvif://www.onvif.org/location/Hong Kong"}},
			{UUID: "sloppy", Port: 8006, Rewrite: func(m string) string {
				return "\ufeff" + strings.NewReplacer("UTF-8", "GB2312", "name/Mock", "name/R&D\xb5").Replace(m) + "\x00\x00"
			}},
			{UUID: "no-xaddrs", Port: 80, XAddrs: []string{}},
			{UUID: "newer-type", Port: 8007, Rewrite: replace(`dn:NetworkVideoTransmitter `, "")},
		}
		want := map[string]string{}
		for i, camera := range cameras {
			cameras[i].Hasty = true
			want[strings.ToLower(camera.UUID)] = "http://192.0.2.10" + strings.TrimSuffix(":"+strconv.Itoa(camera.Port), ":80") + path
		}
		r.serve("192.0.2.10/24", cameras...)
		r.serve("192.0.2.11/24", cameratest.Camera{UUID: "printer", Rewrite: replace(`xmlns:(dn|tds)="[^"]*"`, `xmlns:$1="urn:print"`)})
		r.serve("192.0.2.12/24", cameratest.Camera{UUID: "cut", Rewrite: replace(`<d:XAddrs>.*`, "")})
		r.serve("192.0.2.13/24", cameratest.Camera{UUID: "fussy", Rewrite: replace(`<d:ProbeMatches>.*</d:ProbeMatches>`, "<s:Fault><s:Reason><s:Text>No</s:Text></s:Reason></s:Fault>")})

		all, spaced := r.start(""), r.start("scopes: {items: ['onvif://www.onvif.org/location/Hong Kong']}")
		got := all.First()
		if !maps.Equal(byUUID(got, urlProperty), want) || got.Warnings != nil {
			t.Errorf("got %v, %q\nwant %v", byUUID(got, urlProperty), got.Warnings, want)
		}
		if !mentions(got.Misses, ".11 is not an ONVIF camera") || !mentions(got.Misses, ".12 sent") || !mentions(got.Misses, `.13 answered with the fault "No"`) {
			t.Errorf("misses are %q", got.Misses)
		}
		spaced.Count(1)
	})
}

func TestIPv6Only(t *testing.T) {
	onLAN(t, func(r *rig) {
		r.serve("2001:db8::10/64", cameratest.Camera{UUID: "global", Port: 80, MAC: "00:00:5e:00:53:01"})
		r.serve("", cameratest.Camera{UUID: "local", Port: 80, MAC: "00:00:5e:00:53:02"})
		got := r.start("").Count(2)
		urls, macs := byUUID(got, urlProperty), byUUID(got, macProperty)
		if urls["global"] != "http://[2001:db8::10]/onvif/device_service" || !strings.HasPrefix(urls["local"], "http://[fe80:") || strings.Contains(urls["local"], "%") ||
			macs["global"] == "" || macs["local"] == "" || len(got.Warnings) != 1 || !mentions(got.Warnings, "local", "%eth0") {
			t.Errorf("got %+v", got)
		}
	})
}

func TestHelloMoveAndBye(t *testing.T) {
	onLAN(t, func(r *rig) {
		run := r.start("")
		if got := run.First(); !reflect.DeepEqual(got, discovery.Result{Partial: true}) {
			t.Fatalf("an empty network gave %+v", got)
		}
		camera := r.serve("192.0.2.10/24", cameratest.Camera{UUID: "a"})
		camera.Hello()
		before := run.Count(1).Devices[0]
		camera.move("192.0.2.20/24")
		camera.Hello()
		after := run.Until("the new address", func(got discovery.Result) bool { return byUUID(got, ipProperty)["a"] == "192.0.2.20" })
		if len(after.Devices) != 1 || after.Devices[0].Identity != before.Identity || before.Properties[macProperty] == "" || camera.Counts().Probes != 0 {
			t.Errorf("%+v became %+v, with %+v", before, after, camera.Counts())
		}
		camera.Bye()
		camera.stop()
		run.Count(0)
	})
}

func TestLostRepliesSilentMoveAndGrace(t *testing.T) {
	onLAN(t, func(r *rig) {
		r.handler.interval = often
		var listenErr atomic.Bool
		camera := r.serve("192.0.2.10/24", cameratest.Camera{UUID: "a", Hasty: true, Rewrite: func(message string) string {
			if listenErr.Load() {
				return ""
			}
			return message
		}})
		patient, hasty := r.start(""), r.start("graceSeconds: 0")
		patient.Count(1)
		hasty.Count(1)
		listenErr.Store(true)
		hasty.Count(0)
		listenErr.Store(false)
		hasty.Count(1)
		if results := patient.Results(); len(results) != 1 {
			t.Errorf("lost replies caused results: %+v", results)
		}
		camera.move("192.0.2.20/24")
		patient.Until("the new address", func(got discovery.Result) bool { return byUUID(got, ipProperty)["a"] == "192.0.2.20" })
	})
}

func TestInterfacesAreFollowed(t *testing.T) {
	onLAN(t, func(r *rig) {
		r.serve("192.0.2.10/24", cameratest.Camera{UUID: "first"})
		r.lan = r.node.NewLAN()
		r.serve("198.51.100.10/24", cameratest.Camera{UUID: "second"})
		all, chosen := r.start(""), r.start("interfaces: cni*")
		if got := chosen.First(); got.Err == nil || !strings.Contains(got.Err.Error(), `"cni*"`) {
			t.Fatalf("no interface gave %+v", got)
		}
		only := func(uuid, address string) func(discovery.Result) bool {
			return func(got discovery.Result) bool {
				return maps.Equal(byUUID(got, ipProperty), map[string]string{uuid: address})
			}
		}
		r.lan.Attach(r.node, "cni0")
		chosen.Count(1) // By IPv6, which needs no address from us.
		r.node.IP("address add 198.51.100.1/24 dev cni0")
		chosen.Until("the second camera", only("second", "198.51.100.10"))
		all.Until("only the first camera", only("first", "192.0.2.10"))
		r.node.IP("link delete cni0")
		chosen.Until("an error", func(got discovery.Result) bool { return got.Err != nil })
		r.lan.Attach(r.node, "cni0", "198.51.100.2/24")
		chosen.Until("the second camera again", only("second", "198.51.100.10"))
	})
}

func TestListedAddressesNeedNoMulticast(t *testing.T) {
	onLAN(t, func(r *rig) {
		r.serve("192.0.2.250/24", cameratest.Camera{UUID: "listed"})
		other := r.serve("192.0.2.251/24", cameratest.Camera{UUID: "other"})
		addresses := []string{"203.0.113.1"} // No route leads there.
		for i := 2; i <= 250; i++ {          // Absent hosts fill a send buffer.
			addresses = append(addresses, "192.0.2."+strconv.Itoa(i))
		}
		got := r.start("multicast: false\naddresses: [" + strings.Join(addresses, ", ") + "]").First()
		if !maps.Equal(byUUID(got, ipProperty), map[string]string{"listed": "192.0.2.250"}) || len(got.Warnings) != 1 ||
			!mentions(got.Warnings, "203.0.113.1", "unreachable") || other.Counts().Probes != 0 {
			t.Errorf("got %+v, and %+v", got, other.Counts())
		}
		if got := r.start("multicast: false\naddresses: 203.0.113.1").First(); got.Err == nil {
			t.Errorf("a scan that asked nobody gave %+v", got)
		}
	})
}

func TestConfigurationsShareScansAndCalls(t *testing.T) {
	onLAN(t, func(r *rig) {
		camera := r.serve("192.0.2.10/24", cameratest.Camera{UUID: "a"})
		var runs []*handlertest.Run
		for range 20 {
			runs = append(runs, r.start(""))
		}
		for _, run := range runs {
			run.Count(1)
		}
		if got := camera.Counts(); got.Calls != 1 || got.Probes > 12 {
			t.Errorf("20 Configurations caused %+v", got)
		}
	})
}

func TestSharedUUIDIsSteadyAndReported(t *testing.T) {
	onLAN(t, func(r *rig) {
		r.handler.interval = often
		first := r.serve("192.0.2.10/24", cameratest.Camera{UUID: "a"})
		r.serve("192.0.2.11/24", cameratest.Camera{UUID: "a"})
		run := r.start("")
		run.Until("a warning", func(got discovery.Result) bool {
			return mentions(got.Warnings, "192.0.2.10", "same UUID", "192.0.2.11")
		})
		r.awaitScans(first, 4)
		for _, got := range run.Results() {
			if !maps.Equal(byUUID(got, ipProperty), map[string]string{"a": "192.0.2.10"}) {
				t.Errorf("got %+v", got)
			}
		}
	})
}
