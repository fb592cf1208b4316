package mdns

import (
	"maps"
	"strings"
	"testing"

	"github.com/petiole/petiole/internal/testkit/handlertest"
	"github.com/petiole/petiole/internal/testkit/netnstest"
	"github.com/petiole/petiole/pkg/discovery"
)

func TestValidateAttributes(t *testing.T) {
	for list, want := range map[string]string{
		"['']":                               "must be a TXT key",
		"[ty=Laser]":                         "without a value",
		"[usb-id, USB_id]":                   `attributes[1] is "USB_id", which would be the attribute txt_usb_id, as "usb-id" is`,
		strings.Repeat("a", 29):              "of 33 characters; the limit is 32",
		"[" + strings.Repeat("a,", 17) + "]": "the limit is 16",
	} {
		if _, err := newHandler(t).Validate(printers + "attributes: " + list); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", list, err, want)
		}
	}
	if warnings, err := newHandler(t).Validate(printers + "attributes: " + strings.Repeat("a", 28)); err != nil || len(warnings) > 0 {
		t.Errorf("got %q, %v", warnings, err)
	}
}

func TestAttributesHaveOnlyTheChosenKeys(t *testing.T) {
	t.Parallel()
	netnstest.Run(t, func(node *netnstest.Host) {
		node.NeedMulticast()
		lan, h := node.NewLAN(), newHandler(t)
		lan.Attach(node, "eth0", "192.0.2.1/24")
		peer := respond(t, node, lan, service("Dock Left", "192.0.2.10", 120, "TY=Laser 9", "usb_id=other", "usb-id=7", "key=private")...)
		const source = printers + "attributes: [ty, USB-id, note]"
		plain := handlertest.Start(t, h, source)
		run := handlertest.StartRequest(t, h, discovery.Request{Details: source, Describe: true})
		want := map[string]string{
			"name": "Dock Left", "address": "192.0.2.10", "servicePort": "631", "txt_ty": "Laser 9", "txt_usb_id": "7", "txt_note": "",
		}
		if got := run.Count(1).Devices[0].Attributes; !maps.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
		if got := plain.Count(1).Devices[0].Attributes; got != nil {
			t.Errorf("without Describe: got %q", got)
		}
		peer.announce(service("Dock Left", "192.0.2.10", 120, "note=hall")...)
		run.Until("the new note", func(got discovery.Result) bool { return got.Devices[0].Attributes["txt_note"] == "hall" })
	})
}
