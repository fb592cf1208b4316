package uevent

import (
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	for message, want := range map[string]Event{
		"add@/devices/virtual/block/loop7\x00ACTION=add\x00":                {Action: "add", Devpath: "/devices/virtual/block/loop7"},
		"move@/devices/soc@0/net/a\x00DEVPATH_OLD=/devices/soc@0/net/b\x00": {Action: "move", Devpath: "/devices/soc@0/net/a", OldDevpath: "/devices/soc@0/net/b"},
		"add@/module/loop\x00":        {},
		"add@/devices/../../etc\x00":  {},
		"libudev\x00\xfe\xed\xca\xfe": {},
		"":                            {},
	} {
		if got, ok := Parse([]byte(message)); got != want || ok != (want != Event{}) {
			t.Errorf("%q: got %+v, %v", message, got, ok)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte("move@/devices/a\x00DEVPATH_OLD=/devices/b\x00"))
	f.Fuzz(func(t *testing.T, message []byte) {
		event, _ := Parse(message)
		for _, devpath := range []string{event.Devpath, event.OldDevpath} {
			if devpath != "" && (!strings.HasPrefix(devpath, "/devices/") || strings.Contains(devpath+"/", "/../") || strings.Contains(devpath, "\x00")) {
				t.Fatalf("accepted %q", devpath)
			}
		}
	})
}
