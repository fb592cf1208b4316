package onvif

import (
	"maps"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/petiole/petiole/internal/testkit/cameratest"
	"github.com/petiole/petiole/internal/testkit/handlertest"
	"github.com/petiole/petiole/pkg/discovery"
)

func TestLocation(t *testing.T) {
	// An @ stands for the start of ONVIF's scopes.
	for scopes, want := range map[string]string{
		"":                                                   "",
		"@name/hall @locations/hall":                         "",
		"@location/country/china @location/hall":             "hall",
		"@location/hall @location/country/china":             "hall",
		"@location/yard @location/hall":                      "hall",
		"@location/ @Location/hall/":                         "hall",
		"@location/hall odm:name:Door":                       "hall",
		"@location/country/china @location/city/Hong%20Kong": "city/Hong Kong",
		"@location/Hong Kong @name/a":                        "Hong Kong",
		"@location/K%C3%BCche+1":                             "Küche+1",
		"@location/100%":                                     "100%",
		"@location/a%0Ab":                                    `a\nb`,
	} {
		if got := scopeValue(splitScopes(strings.ReplaceAll(scopes, "@", scopePrefix)), "location"); got != want {
			t.Errorf("%s: got %q, want %q", scopes, got, want)
		}
	}
}

func TestAttributesFollowTheScopes(t *testing.T) {
	onLAN(t, func(r *rig) {
		var moved atomic.Bool
		rewrite := func(message string) string {
			if moved.Load() {
				return strings.ReplaceAll(message, "location/hall", "location/yard")
			}
			return message
		}
		site := r.serve("192.0.2.10/24", cameratest.Camera{
			UUID: "a", Scopes: []string{scopePrefix + "location/hall"}, Hasty: true, Rewrite: rewrite,
			XAddrs: []string{"http://admin:secret@192.0.2.10:PORT/onvif/device_service"},
		})
		plain, run := r.start(""), handlertest.StartRequest(t, r.handler, discovery.Request{Describe: true})
		want := map[string]string{"name": "Mock", "location": "hall", "hardware": "Mock", "address": "192.0.2.10"}
		if got := run.Count(1).Devices[0].Attributes; !maps.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
		if got := plain.Count(1).Devices[0].Attributes; got != nil {
			t.Errorf("without Describe: got %q", got)
		}
		moved.Store(true)
		site.Hello()
		run.Until("the new location", func(got discovery.Result) bool { return got.Devices[0].Attributes["location"] == "yard" })
		plain.Until("the new location", func(got discovery.Result) bool { return got.Devices[0].Properties[LocationProperty] == "yard" })
	})
}
