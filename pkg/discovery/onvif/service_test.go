package onvif

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/petiole/petiole/internal/testkit/cameratest"
	"github.com/petiole/petiole/pkg/discovery"
)

func TestEachWayToLogIn(t *testing.T) {
	onLAN(t, func(r *rig) {
		const username, password, mac = `<"viewer"> & co`, "pass:word", "00:00:5e:00:53:01"
		const halfYear = 180 * 24 * time.Hour
		cameras := []cameratest.Camera{
			{UUID: "token"},
			{UUID: "skewed", Skew: -halfYear},
			{UUID: "clock-needs-login", Skew: halfYear, ClockNeedsLogin: true},
			{UUID: "no-utc", Skew: 20 * time.Second, OmitUTC: true},
			{UUID: "local-as-utc", Skew: time.Minute, LocalAsUTC: 8 * time.Hour},
			{UUID: "md5", Digest: "MD5"},
			{UUID: "sha", Digest: "SHA-256"},
		}
		want := map[string]string{}
		for i := range cameras {
			cameras[i].Username, cameras[i].Password, cameras[i].MAC, want[cameras[i].UUID] = username, password, mac, mac
		}
		site := r.serve("192.0.2.10/24", cameras...)
		anonymous, filtered := r.start(""), r.start("macAddresses: {action: Exclude, items: [00:00:5e:00:53:ff]}")
		run := r.start("macAddresses: {items: [00-00-5E-00-53-01]}", "username_default", username, "password_default", password)
		if got := run.Count(len(cameras)); !maps.Equal(byUUID(got, macProperty), want) || got.Warnings != nil || site.Counts().FailedLogins != 1 {
			t.Errorf("got %+v, with %+v", got, site.Counts())
		}
		if got := anonymous.Count(len(cameras)); got.Warnings != nil {
			t.Errorf("without a login: %+v", got)
		}
		if got := filtered.First(); got.Devices != nil || !mentions(got.Warnings, "needs a login") || !mentions(got.Misses, "MAC address is not known") {
			t.Errorf("a MAC filter without a login: %+v", got)
		}
	})
}

func TestWrongPasswordIsNotRepeated(t *testing.T) {
	onLAN(t, func(r *rig) {
		r.handler.interval = often
		site := r.serve("192.0.2.10/24",
			cameratest.Camera{UUID: "token", Username: "someone", Password: "right", Hasty: true},
			cameratest.Camera{UUID: "digest", Username: "someone", Password: "right", Hasty: true, Digest: "MD5"})
		wrong := []string{"username_default", "someone", "password_default", "mistaken"}
		run := r.start("", wrong...)
		r.start("graceSeconds: 5", wrong...)
		got := run.Until("two warnings", func(got discovery.Result) bool { return len(got.Warnings) == 2 })
		if shown := fmt.Sprint(got); len(got.Devices) != 2 || !mentions(got.Warnings, "refused the login") || strings.Contains(shown, "mistaken") || strings.Contains(shown, "someone") {
			t.Errorf("got %+v", got)
		}
		site.move("192.0.2.20/24")
		site.Hello()
		r.awaitScans(site, 4)
		if failed := site.Counts().FailedLogins; failed != 3 {
			t.Errorf("%d failed logins; want one token, and one Digest and one token", failed)
		}
		if got := r.start("", "username_default", "someone", "password_default", "right").Count(2); got.Warnings != nil || byUUID(got, macProperty)["digest"] == "" {
			t.Errorf("the right password gave %+v", got)
		}
	})
}

func TestBadServicesHarmOnlyThemselves(t *testing.T) {
	onLAN(t, func(r *rig) {
		bystander := r.serve("192.0.2.11/24", cameratest.Camera{UUID: "bystander", Port: 80, Rewrite: func(string) string { return "" }})
		r.serve("192.0.2.10/24",
			cameratest.Camera{UUID: "good"},
			cameratest.Camera{UUID: "bad-mac", MAC: "00:00:5e"},
			cameratest.Camera{UUID: "elsewhere", Port: 80, XAddrs: []string{"http://192.0.2.11/onvif/device_service"}, Username: "u", Password: "p"},
			cameratest.Camera{UUID: "redirect", Service: http.RedirectHandler("http://192.0.2.11/onvif/device_service", http.StatusTemporaryRedirect)},
			cameratest.Camera{UUID: "slow", Service: http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
				_, _ = io.Copy(io.Discard, request.Body)
				<-request.Context().Done()
			})},
			cameratest.Camera{UUID: "long", Service: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, strings.Repeat("x", 1<<20)) })},
			cameratest.Camera{UUID: "basic", Service: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
				if request.Header.Get("Authorization") != "" {
					t.Error("a Basic challenge was answered")
				}
				w.Header().Set("WWW-Authenticate", `Basic realm="Digest nonce=1"`)
				w.WriteHeader(http.StatusUnauthorized)
			})})
		run := r.start("", "username_default", "u", "password_default", "p")
		first := run.Count(6)
		if macs := byUUID(first, macProperty); !first.Pending || macs["good"] == "" || macs["elsewhere"] == "" || macs["bad-mac"] != "" || mentions(first.Warnings, "slow") {
			t.Errorf("got %+v", first)
		}
		got := run.Until("the slow one's warning", func(got discovery.Result) bool { return mentions(got.Warnings, "slow", "no answer in 3s") })
		if len(got.Devices) != 7 || got.Pending || !mentions(got.Warnings, "redirect, which is not followed") || !mentions(got.Warnings, "long", "over 262144 bytes") || bystander.Counts().Calls != 0 {
			t.Errorf("got %q, and %+v", got.Warnings, bystander.Counts())
		}
	})
}
