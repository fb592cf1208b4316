package onvif

import (
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/petiole/petiole/internal/testkit/cameratest"
	"github.com/petiole/petiole/pkg/discovery"
)

const streamProperty = "ONVIF_DEVICE_STREAM_URL"

func shownURL(uri string, with login) string {
	found, _ := parseStream(uri, with)
	properties := map[string]string{}
	addStreams(properties, []stream{found}, netip.MustParseAddr("192.0.2.10"))
	return properties[streamProperty]
}

// An empty result is a URL that is withheld.
var streamURLs = map[string]string{
	"rtsp://192.0.2.10:554/Streaming/Channels/101?transportmode=unicast&profile=Profile_1": "rtsp://192.0.2.10:554/Streaming/Channels/101?transportmode=unicast&profile=Profile_1",

	"RTSP://192.0.2.99/a":                          "rtsp://192.0.2.10/a",
	"rtsps://[2001:db8::1]:322":                    "rtsps://192.0.2.10:322",
	"rtsp://camera/a b?c=d e#f":                    "rtsp://192.0.2.10/a%20b?c=d%20e",
	"rtsp://admin:other@camera/a":                  "rtsp://192.0.2.10/a",
	"rtsp://admin:ot@her@camera/a":                 "rtsp://192.0.2.10/a",
	"rtsp://camera/a?User=admin&channel=1&pwd=x_y": "rtsp://192.0.2.10/a?channel=1",
	"rtsp://camera/a?auth=YTpi":                    "rtsp://192.0.2.10/a",
	"rtsp://camera/a?bypass=1":                     "rtsp://192.0.2.10/a?bypass=1",

	"rtsp://camera/user=admin_password=hashed_channel=1_stream=0.sdp?real_stream": "rtsp://192.0.2.10/channel=1_stream=0.sdp?real_stream",
	"rtsp://camera/user=admin&password=a_b&channel=1":                             "rtsp://192.0.2.10/channel=1",
	"rtsp://camera/live;user=admin;pass=x/main":                                   "rtsp://192.0.2.10/live/main",

	"rtsp://admin:12/34@camera/a":               "",
	"rtsp://admin:12#34@camera/a":               "",
	"rtsp://camera/admin/s3%20cret/main":        "",
	"rtsp://camera/a?key=s3 cret":               "",
	"rtsp://camera/a\nb":                        "",
	"file:///etc/passwd":                        "",
	"-i":                                        "",
	"rtsp://camera/" + strings.Repeat("a", 512): "",
}

func TestStreamURLsLoseTheirLoginAndStayOnTheCamera(t *testing.T) {
	for uri, want := range streamURLs {
		if got := shownURL(uri, login{"admin", "s3 cret"}); got != want {
			t.Errorf("%s: got %q, want %q", uri, got, want)
		}
	}
}

func FuzzStreamURL(f *testing.F) {
	for uri := range streamURLs {
		f.Add(uri)
	}
	f.Fuzz(func(t *testing.T, uri string) {
		shown := shownURL(uri, login{"admin", "secret"})
		if shown == "" {
			return
		}
		parsed, err := url.Parse(shown)
		if err != nil || parsed.Hostname() != "192.0.2.10" || parsed.User != nil || strings.Contains(shown, "secret") ||
			strings.Contains(parsed.EscapedPath(), "/password=") || parsed.Query().Has("password") {
			t.Errorf("%q gives %q, %v", uri, shown, err)
		}
	})
}

func TestStreamsAreReadOnRequest(t *testing.T) {
	onLAN(t, func(r *rig) {
		bystander := r.serve("192.0.2.11/24", cameratest.Camera{UUID: "bystander", Port: 80, Rewrite: func(string) string { return "" }})
		cameras := []cameratest.Camera{
			{UUID: "media1"},
			{UUID: "media2", Media: cameratest.Media2},
			{UUID: "old", Media: cameratest.Media1BeforeGetServices},
			{UUID: "broken-media2", Media: cameratest.Media1AndBrokenMedia2},
			{UUID: "digest", Digest: "MD5"},
			{UUID: "elsewhere", Port: 80, MediaHost: "192.0.2.11"},
			{UUID: "local-as-utc", LocalAsUTC: 8 * time.Hour},
		}
		for i := range cameras {
			cameras[i].Username, cameras[i].Password, cameras[i].Hasty = "viewer", "right", true
			cameras[i].Streams = []string{"rtsp://viewer:right@192.0.2.11:554/main", "http://camera/no-rtsp", "rtsp://camera/sub?a=1&b=2"}
		}
		site := r.serve("192.0.2.10/24", cameras...)
		logins := []string{"username_default", "viewer", "password_default", "right"}
		if got := r.start("", logins...).Count(len(cameras)); strings.Contains(fmt.Sprint(got), "STREAM") {
			t.Errorf("without the request: %+v", got)
		}
		run := r.start("streamUrls: true", logins...)
		got := run.Count(len(cameras))
		for _, device := range got.Devices {
			streams := maps.Clone(device.Properties)
			maps.DeleteFunc(streams, func(name, _ string) bool { return !strings.Contains(name, "STREAM") })
			if !maps.Equal(streams, map[string]string{
				"ONVIF_DEVICE_STREAM_URL": "rtsp://192.0.2.10:554/main", "ONVIF_DEVICE_STREAM_TARGET": "192.0.2.10:554/main",
				"ONVIF_DEVICE_STREAM_3_URL": "rtsp://192.0.2.10/sub?a=1&b=2", "ONVIF_DEVICE_STREAM_3_TARGET": "192.0.2.10/sub?a=1&b=2",
			}) {
				t.Errorf("%s has %v", device.Identity.Serial, streams)
			}
		}
		// The camera with the wrong clock costs one try for each topic, and not one for each call.
		if got.Warnings != nil || site.Counts().FailedLogins != 2 || bystander.Counts().Calls != 0 {
			t.Errorf("got %q, %+v, and %+v for the bystander", got.Warnings, site.Counts(), bystander.Counts())
		}
		site.move("192.0.2.20/24")
		site.Hello()
		run.Until("the new address", func(got discovery.Result) bool {
			return byUUID(got, streamProperty)["media2"] == "rtsp://192.0.2.20:554/main"
		})
	})
}

func TestCamerasWithoutStreamsSayWhy(t *testing.T) {
	onLAN(t, func(r *rig) {
		r.handler.interval = often
		streams := []string{"rtsp://camera/main"}
		site := r.serve("192.0.2.10/24",
			cameratest.Camera{UUID: "locked", Username: "viewer", Password: "right", Streams: streams, Hasty: true},
			cameratest.Camera{UUID: "mistaken", Username: "viewer", Password: "right", Streams: streams, Hasty: true},
			cameratest.Camera{UUID: "telling", Username: "viewer", Password: "right", Streams: []string{"rtsp://camera/right/main"}, Hasty: true},
			cameratest.Camera{UUID: "blind", Hasty: true})
		got := r.start("streamUrls: true",
			"username_mistaken", "viewer", "password_mistaken", "wrong", "username_telling", "viewer", "password_telling", "right").Count(4)
		if shown := fmt.Sprint(got); strings.Contains(shown, "STREAM") || strings.Contains(shown, "right") || len(got.Warnings) != 4 ||
			!mentions(got.Warnings, "locked", "needs a login before it gives its stream URLs") || !mentions(got.Warnings, "mistaken", "refused the login") ||
			!mentions(got.Warnings, "telling", "login cannot be removed") || !mentions(got.Warnings, "blind", "no media service") {
			t.Errorf("got %+v", got)
		}
		r.awaitScans(site, 3)
		if failed := site.Counts().FailedLogins; failed != 1 {
			t.Errorf("the wrong password was tried %d times", failed)
		}
	})
}

func TestStreamsAreAskedForAgainAndOutlastAFailure(t *testing.T) {
	asked, now := newInquiries(nil), time.Now()
	camera := route{routeKey: routeKey{uuid: "a", sender: netip.MustParseAddr("192.0.2.10")}, description: &description{}}
	finish := func(done outcome) {
		asked.waiting = nil
		asked.outcomes <- done
		asked.collect(now)
	}
	inquiry := asked.about(camera, login{}, ofStreams, now)
	finish(outcome{inquiry: inquiry, facts: facts{streams: []stream{{scheme: "rtsp"}}}})
	if asked.about(camera, login{}, ofStreams, now.Add(streamsLast-time.Second)).busy {
		t.Error("it is asked again too soon")
	}
	if !asked.about(camera, login{}, ofStreams, now.Add(streamsLast)).busy {
		t.Error("it is not asked again")
	}
	finish(outcome{inquiry: inquiry, err: errRefused})
	if len(inquiry.facts.streams) != 1 {
		t.Error("a failure has removed the stream")
	}
}
