package onvif

import (
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/petiole/petiole/internal/discovery/network/wsdiscovery"
)

func TestValidate(t *testing.T) {
	if _, err := New(Options{}); err == nil {
		t.Error("New needs no logger")
	}
	for source, want := range map[string]string{
		"ipAddresses: {items: [192.0.2]}":        "ipAddresses.items[0]",
		"macAddresses: {items: [00:11]}":         "must be a MAC address",
		"ipAdresses: {items: [192.0.2.1]}":       `did you mean "ipAddresses"?`,
		"scope: {items: [a]}":                    `did you mean "scopes"?`,
		"uuids: {action: Exclude, item: [a]}":    `unknown key "item" in uuids`,
		"uuids: {acton: Exclude, items: [a]}":    `did you mean "action"?`,
		"scanIntervalSeconds: 0":                 "from 1 to",
		"discoveryTimeoutSeconds: soon":          "whole number",
		"graceSeconds: -1":                       "graceSeconds",
		"interfaces: 'eth0, eth1'":               "one name",
		"multicast: false":                       "addresses is required",
		"addresses: 'http://u:secret@192.0.2.1'": "IP address",
		"addresses: 'fe80::1'":                   "fe80::1%eth0",
		"addresses: 239.255.255.250":             "one camera's",
	} {
		if _, err := newHandler(t).Validate(source); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v, want %s", source, err, want)
		}
	}
	if warnings, err := newHandler(t).Validate("discoveryTimeoutSeconds: 600\ngrace_second: 5"); err != nil || !mentions(warnings, "60 is used") || !mentions(warnings, "graceSeconds") {
		t.Errorf("got %q, %v", warnings, err)
	}
}

func TestLoginsOverrideInAkrisOrder(t *testing.T) {
	got, warnings := readLogins(pairs(
		"device_credential_list", "\ufeff[\"list\", \"broken\", \"secret\"]\r\n",
		"list", `{"A-1": {"username": "a", "password": "cHc=", "base64encoded": true}, "b": {"username": "old"}, "c-1": {"username": "old"},
			"default": {"username": "d"}, "e": {"username": "e", "password": "secret!", "base64encoded": true}}`,
		"broken", `{"x": {"password": secret}}`,
		"device_credential_ref_list", `["refs"]`,
		"refs", `{"b": {"username_ref": "name", "password_ref": "word"}, "c-1": {"username_ref": "name"}, "f": {"username_ref": "absent"}}`,
		"name", "b\n", "word", " spaced ", "username_c_1", "c", "password_c_1", "last"))
	if want := (logins{"a-1": {"a", "pw"}, "b": {"b", " spaced "}, "c-1": {"c", "last"}, "default": {"d", ""}}); !maps.Equal(got, want) || got.of("z") != want["default"] {
		t.Errorf("got %v", got)
	}
	if len(warnings) != 4 || mentions(warnings, "secret") {
		t.Errorf("warnings are %q", warnings)
	}
}

func TestRefusedLoginIsTriedAgainAfterAnHour(t *testing.T) {
	s, now := newInquiries(nil), time.Now()
	camera := route{routeKey: routeKey{uuid: "a", sender: netip.MustParseAddr("192.0.2.10")}, description: &description{}}
	s.outcomes <- outcome{inquiry: s.about(camera, login{}, ofInterfaces, now), err: errRefused}
	s.collect(now)
	if s.about(camera, login{}, ofInterfaces, now.Add(59*time.Minute)).busy || !s.about(camera, login{}, ofInterfaces, now.Add(time.Hour)).busy {
		t.Error("the second try is not at one hour")
	}
}

func FuzzDigestChallenge(f *testing.F) {
	f.Add(`Basic realm="x", Digest realm="a\"b", nonce=1, qop="auth-int, auth", algorithm=MD5-sess, opaque=""`)
	f.Fuzz(func(t *testing.T, line string) {
		if c := digestChallenge(http.Header{"Www-Authenticate": {line}}); c != nil {
			if answer := c.answer(login{"u", "p"}, usualService); strings.ContainsAny(answer, "\r\n") {
				t.Errorf("the answer has a line break: %q", answer)
			}
		}
	})
}

func FuzzCallsGoOnlyToTheSender(f *testing.F) {
	for _, seed := range []string{"http://u:p@192.0.2.9:81/a?b", "https://[fe80::1%eth0]/", "http://name:/", "ftp://x"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, xaddr string) {
		for _, sender := range []string{"192.0.2.10", "fe80::1%eth1"} {
			got := describe(wsdiscovery.Target{XAddrs: []string{xaddr}}).urlAt(netip.MustParseAddr(sender))
			if parsed, err := url.Parse(got); err != nil || parsed.Hostname() != sender || parsed.User != nil {
				t.Errorf("%q gave %q", xaddr, got)
			}
		}
	})
}
