package mdns

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/petiole/petiole/internal/testkit/handlertest"
	"github.com/petiole/petiole/internal/testkit/netnstest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

const printers = "serviceTypes: _ipp._tcp\ndiscoveryTimeoutSeconds: 1\n"

func TestValidate(t *testing.T) {
	if _, err := New(Options{}); err == nil {
		t.Error("New needs no logger")
	}
	for source, want := range map[string]string{
		"serviceType: _ipp._tcp":                  `did you mean "serviceTypes"?`,
		"":                                        "serviceTypes is required",
		printers + "name: {items: [a]}":           `did you mean "names"?`,
		"serviceTypes: ipp":                       "like _ipp._tcp",
		"serviceTypes: _ipp._tcp.example.com":     "like _ipp._tcp",
		printers + "txt: {items: ['=a']}":         "key=value",
		printers + "ipAddresses: {items: [host]}": "IP address",
		printers + "graceSeconds: long":           "graceSeconds",
		printers + "interfaces: '['":              "one name",
	} {
		if _, err := newHandler(t).Validate(source); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", source, err, want)
		}
	}
	if warnings, err := newHandler(t).Validate("serviceTypes: [_IPP._tcp.local., _color._sub._ipp._tcp]"); err != nil || len(warnings) > 0 {
		t.Errorf("got %q, %v", warnings, err)
	}
}

func TestResolvesAndFilters(t *testing.T) {
	t.Parallel()
	netnstest.Run(t, func(node *netnstest.Host) {
		node.NeedMulticast()
		lan, h := node.NewLAN(), newHandler(t)
		lan.Attach(node, "eth0", "192.0.2.1/24")
		respond(t, node, lan, slices.Concat(
			service("Dock Left", "192.0.2.10", 120, "ty=Laser 9", "TY=second", "usb-id=\x00\xff", "Color"),
			service("Office", "198.51.100.7", 120, "ty=Inkjet"))...)
		filters := map[string]*handlertest.Run{}
		for key, spec := range map[string]string{
			"names": "{items: [dock*]}", "txt": "{action: Exclude, items: [TY=Ink*t, other]}", "ipAddresses": "{items: [192.0.2.0/24]}",
		} {
			filters[key] = handlertest.Start(t, h, printers+key+": "+spec)
		}
		const name = "Dock Left._ipp._tcp.local"
		want := []discovery.Device{{ID: name, Identity: api.Identity{Serial: name, Port: name}, Shared: true, Properties: map[string]string{
			"MDNS_NAME": "Dock Left", "MDNS_SERVICE_TYPE": "_ipp._tcp", "MDNS_HOST": "dock-left.local", "MDNS_PORT": "631",
			"MDNS_IP_ADDRESS": "192.0.2.10", "MDNS_IP_ADDRESSES": "192.0.2.10",
			"MDNS_TXT_TY": "Laser 9", "MDNS_TXT_USB_ID": `\x00\xff`, "MDNS_TXT_COLOR": "",
		}}}
		for key, run := range filters {
			if got := run.First(); !reflect.DeepEqual(got.Devices, want) || len(got.Misses) != 1 || !strings.Contains(got.Misses[0], `Office._ipp._tcp.local" is left out by the `+key) {
				t.Errorf("%s gave %+v", key, got)
			}
		}
	})
}

func TestInterfacesAnnouncementsAndGoodbyes(t *testing.T) {
	t.Parallel()
	netnstest.Run(t, func(node *netnstest.Host) {
		node.NeedMulticast()
		lan := node.NewLAN()
		peer := respond(t, node, lan)
		run := handlertest.Start(t, newHandler(t), printers)
		if got := run.First(); got.Err == nil {
			t.Fatalf("no interface gave %+v", got)
		}
		lan.Attach(node, "eth0", "192.0.2.1/24")
		run.Count(0)
		peer.announce(service("a", "192.0.2.10", 120, "v=1")...)
		run.Count(1)
		peer.announce(service("a", "192.0.2.10", 120, "v=2")...)
		run.Until("the new TXT", func(got discovery.Result) bool { return got.Devices[0].Properties["MDNS_TXT_V"] == "2" })
		peer.announce(service("a", "192.0.2.10", 0, "v=2")...)
		run.Count(0)
		node.IP("link set eth0 down")
		run.Until("an error", func(got discovery.Result) bool { return got.Err != nil })
	})
}
