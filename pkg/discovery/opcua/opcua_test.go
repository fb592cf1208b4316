package opcua

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gopcua/opcua/ua"
	"sigs.k8s.io/yaml"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/testkit/handlertest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

func asking(hosts ...string) string {
	return "opcuaDiscoveryMethod: {standard: {discoveryUrls: ['opc.tcp://" + strings.Join(hosts, "', 'opc.tcp://") + "']}}\n"
}

// describe gives "URL=identity" for each device, and then all messages.
func describe(result discovery.Result) (devices, messages string) {
	var words []string
	for _, d := range result.Devices {
		word := strings.TrimPrefix(d.Properties["OPCUA_DISCOVERY_URL"], scheme) + "=" + d.Identity.Serial
		if !d.Shared {
			word += " local"
		}
		if d.ID != d.Properties["OPCUA_DISCOVERY_URL"] || d.Identity.Port != d.Identity.Serial {
			word += " inconsistent"
		}
		words = append(words, word)
	}
	if result.Err != nil {
		return "error", result.Err.Error()
	}
	return strings.Join(words, ", "), strings.Join(slices.Concat(result.Warnings, result.Misses), "\n")
}

func expect(t *testing.T, run *handlertest.Run, after time.Duration, wantDevices, wantMessage string) {
	t.Helper()
	time.Sleep(after)
	devices, messages := describe(run.Until("a result", func(discovery.Result) bool { return true }))
	if devices != wantDevices || !strings.Contains(messages, wantMessage) {
		t.Fatalf("got %q with %q\nwant %q with %q", devices, messages, wantDevices, wantMessage)
	}
}

func TestWhichURLAndIdentity(t *testing.T) {
	type servers = map[string][]*ua.ApplicationDescription
	plc := func(hosts ...string) *ua.ApplicationDescription {
		for i := range hosts {
			hosts[i] = scheme + hosts[i]
		}
		return app("plc", append([]string{"opc.https://192.0.2.1:443"}, hosts...)...)
	}
	const one, two, lds = "192.0.2.1:4840", "192.0.2.2:4840", "192.0.2.9:4840"
	for name, c := range map[string]struct {
		details          string
		servers          servers
		devices, message string
	}{
		"a name that resolves is kept": {asking(one), servers{one: {plc("Known:4840/UA")}}, "Known:4840/UA=" + one + "/UA", ""},
		"a name that does not":         {asking(one + "/"), servers{one: {plc("f00:4840/UA")}}, one + "/UA=" + one + "/UA", ""},
		"a name of another machine":    {asking(two), servers{two: {plc("known:4840")}}, two + "=" + two, ""},
		"a forwarded port":             {asking("192.0.2.1:50000/x"), servers{"192.0.2.1:50000": {plc(one + "/UA")}}, "192.0.2.1:50000/x=192.0.2.1:50000/UA", ""},
		"no URL at all":                {asking("192.0.2.1"), servers{one: {plc()}}, "192.0.2.1=" + one, ""},
		"IPv6":                         {asking("[2001:DB8::0:1]:1"), servers{"[2001:db8::1]:1": {plc("[::]:1/a")}}, "[2001:db8::1]:1/a=[2001:db8::1]:1/a", ""},
		"clones that say localhost": {asking(two, one), servers{one: {plc("localhost:4840")}, two: {plc("localhost:4840")}},
			one + "=" + one + ", " + two + "=" + two, ""},
		"two URLs of one server":      {asking("known:4840", one), servers{one: {plc(one)}}, one + "=" + one, ""},
		"the default":                 {"opcuaDiscoveryMethod:\n  standard:", servers{"127.0.0.1:4840": {plc("localhost:4840")}}, "localhost:4840/=localhost:4840 local", "hostNetwork"},
		"localhost with an address":   {asking("localhost"), servers{"127.0.0.1:4840": {plc(one)}, one: {plc(one)}}, one + "=localhost:4840 local", ""},
		"listed":                      {asking(lds), servers{lds: directory(plc(two, one)), one: {plc()}}, one + "=" + two, ""},
		"listed on localhost":         {asking("localhost"), servers{"127.0.0.1:4840": directory(plc(one)), one: {plc()}}, one + "=" + one, ""},
		"listed as localhost":         {asking(lds), servers{lds: directory(plc("localhost:1")), "192.0.2.9:1": {plc()}, "127.0.0.1:1": {plc()}}, "192.0.2.9:1=192.0.2.9:1", ""},
		"listed by a loopback name":   {asking(lds), servers{lds: directory(plc("self:1")), "127.0.1.1:1": {plc()}}, "", "leads back to this node"},
		"listed by an unknown name":   {asking(lds), servers{lds: directory(plc("f00:1")), "192.0.2.9:1": {plc()}}, "192.0.2.9:1=f00:1 via 192.0.2.9", ""},
		"listed and named":            {asking(lds, one), servers{lds: directory(plc("known:4840")), one: {plc()}}, one + "=" + one, ""},
		"listed on the list's port":   {asking(lds), servers{lds: directory(plc("f00:4840"))}, "", "another application answers there"},
		"its own discovery server":    {asking(lds), servers{lds: directory(plc("lds:4840/UA"))}, lds + "/UA=" + lds + "/UA", ""},
		"it names a discovery server": {asking("192.0.2.1:1"), servers{"192.0.2.1:1": directory(plc("f00:1"))}, "192.0.2.1:1=192.0.2.1:1", ""},
		"listed and replaced":         {asking(lds), servers{lds: directory(plc("192.0.2.1:1")), "192.0.2.1:1": {app("other")}}, "", "another application"},
		"listed without a URL":        {asking(lds), servers{lds: directory(plc())}, "", "has no opc.tcp URL"},
		"filtered":                    {asking(one) + "applicationNames: {items: [PLC]}", servers{one: {plc()}}, "", `"plc", which applicationNames leaves out`},
		"a client too":                {asking(one), servers{one: {typed(ua.ApplicationTypeClientAndServer, plc())}}, "", "set includeClientAndServer"},
		"a client too, if wanted":     {asking(one) + "includeClientAndServer: true", servers{one: {typed(ua.ApplicationTypeClientAndServer, plc())}}, one + "=" + one, ""},
		"an unknown host":             {asking("f00"), nil, "error", "opc.tcp://f00: the name f00 does not resolve"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFake()
				f.names["known"], f.names["self"], f.servers = "192.0.2.1", "127.0.1.1", c.servers
				run := handlertest.Start(t, f.handler(), c.details)
				expect(t, run, time.Minute/2, c.devices, c.message)
				if results := run.Results(); len(results) != 1 {
					t.Errorf("nothing changed, yet there are %d results", len(results))
				}
			})
		})
	}
}

func TestOnlyServerSwitchedOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const at, device = "192.0.2.1:1", "192.0.2.1:1=192.0.2.1:1"
		f := newFake()
		run := handlertest.Start(t, f.handler(), asking(at))
		expect(t, run, 55*time.Second, "error", "connection refused") // It may be known from before a restart.
		expect(t, run, 10*time.Second, "", "connection refused")
		f.serve(at, app("plc"))
		expect(t, run, 10*time.Second, device, "")
		f.serve(at)
		expect(t, run, 50*time.Second, "error", "connection refused")
		expect(t, run, 10*time.Second, "", "opc.tcp://192.0.2.1:1: connection refused")
	})
}

func TestOneOfSeveralStalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake()
		f.serve("192.0.2.1:1", app("a"))
		f.serve("192.0.2.2:1", app("b"))
		run := handlertest.Start(t, f.handler(), asking("192.0.2.1:1", "192.0.2.2:1", "192.0.2.3:1")+"graceSeconds: 30")
		run.Count(2)
		f.locked(func() { f.stalled["192.0.2.1:1"] = true })
		f.serve("192.0.2.3:1", app("c"))
		const a, others = "192.0.2.1:1=192.0.2.1:1, ", "192.0.2.2:1=192.0.2.2:1, 192.0.2.3:1=192.0.2.3:1"
		expect(t, run, 10*time.Second+100*time.Millisecond, a+others, "")
		expect(t, run, 19*time.Second, a+others, "192.0.2.1:1: no answer within 3s")
		expect(t, run, 15*time.Second, others, "192.0.2.1:1: no answer within 3s")
	})
}

func TestListsArePartialUntilAllHaveAnsweredOrHadTheirGrace(t *testing.T) {
	const quick, slow, lds = "192.0.2.1:1", "192.0.2.2:1", "192.0.2.9:4840"
	for name, details := range map[string]string{"named": asking(quick, slow), "listed": asking(lds)} {
		for _, returns := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " ", returns), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					f := newFake()
					f.serve(lds, directory(app("a", scheme+quick), app("b", scheme+slow))...)
					f.serve(quick, app("a"))
					f.stalled[slow] = true
					run := handlertest.Start(t, f.handler(), details)
					want := func(after time.Duration, devices int, partial, pending bool) {
						t.Helper()
						time.Sleep(after)
						results := run.Results()
						if got := results[len(results)-1]; len(got.Devices) != devices || got.Partial != partial || got.Pending != pending {
							t.Fatalf("got %+v", got)
						}
					}
					want(firstWait+2*gather, 1, true, true)
					want(30*time.Second, 1, true, false)
					if !returns {
						want(45*time.Second, 1, false, false)
						return
					}
					f.serve(slow, app("b"))
					f.locked(func() { f.stalled[slow] = false })
					want(15*time.Second, 2, false, false)
				})
			})
		}
	}
}

func TestAServerGoesWhileAnotherCannotBeLookedUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake()
		f.dnsDown = true
		f.serve("192.0.2.1:1", app("a"))
		f.serve("192.0.2.2:1", app("b"))
		run := handlertest.Start(t, f.handler(), asking("192.0.2.1:1", "192.0.2.2:1", "plc"))
		before := run.Count(2)
		f.serve("192.0.2.1:1")
		time.Sleep(2 * time.Minute)
		if got := run.Count(1); !got.Partial || !slices.Equal(got.Gone, []api.Identity{before.Devices[0].Identity}) {
			t.Errorf("got %+v", got)
		}
	})
}

func TestNameServerOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake()
		f.names["plc"], f.dnsDown = "192.0.2.1", true
		f.serve("192.0.2.1:1", app("plc"))
		run := handlertest.Start(t, f.handler(), asking("plc:1"))
		expect(t, run, time.Hour, "error", "the name server fails")
		f.locked(func() { f.dnsDown = false })
		expect(t, run, time.Minute, "plc:1=plc:1", "")
		f.locked(func() { f.dnsDown = true })
		expect(t, run, 5*time.Minute, "plc:1=plc:1", "")
	})
}

func TestConfigurationsShareCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake()
		var listed []*ua.ApplicationDescription
		for i := range 500 {
			listed = append(listed, app(fmt.Sprint(i), fmt.Sprint("opc.tcp://192.0.2.1:", i+1)))
			f.serve(fmt.Sprint("192.0.2.1:", i+1), listed[i])
		}
		f.serve("192.0.2.9:4840", directory(listed...)...)
		h := f.handler()
		for range 3 {
			if first := handlertest.Start(t, h, asking("192.0.2.9")+"applicationNames: {action: Exclude, items: [0]}").First(); len(first.Devices) != 499 {
				t.Fatalf("the first list has %d devices", len(first.Devices))
			}
			time.Sleep(time.Second)
		}
		time.Sleep(12 * time.Second)
		f.locked(func() {
			if f.dials["192.0.2.9:4840"] != 2 || f.dials["192.0.2.1:2"] != 2 || f.dials["192.0.2.1:1"] != 0 || f.goodbyes != 1000 {
				t.Errorf("in two rounds: %d closed channels, and dials %v", f.goodbyes, f.dials)
			}
		})
	})
}

func TestValidate(t *testing.T) {
	h := newFake().handler()
	data, err := os.ReadFile("../../../testdata/inputs/configurations/11-helm-opcua-broker.yaml")
	var helm api.Configuration
	if err != nil || yaml.Unmarshal(data, &helm) != nil {
		t.Fatal("cannot read the input", err)
	}
	if warnings, err := h.Validate(helm.Spec.DiscoveryHandler.DiscoveryDetails); err != nil || warnings != nil {
		t.Errorf("Helm's output: %v, %v", warnings, err)
	}
	for source, want := range map[string]string{
		"":                                     "opcuaDiscoveryMethod.standard is required",
		"opcuaDiscoveryMethod: {standart: {}}": `did you mean "standard"`,
		"opcuaDiscoveryMethod: {standard: {urls: [a]}}":                 `did you mean "discoveryUrls"`,
		"opcuaDiscoveryMethod: {standard: {}}\ninclude: [a]":            `unknown key "include"`,
		asking("me:hunter2@plc"):                                        "discoveryUrls[0] must have no user name",
		asking("a", "plc:70000"):                                        "discoveryUrls[1] must have a port from",
		asking(":4840"):                                                 "must have a host",
		asking("2001:db8::1"):                                           "must have a host",
		asking("a") + "graceSeconds: -1":                                "graceSeconds is",
		asking("a") + "scanIntervalSeconds: 0":                          "scanIntervalSeconds is",
		asking("a") + "applicationNames: {}":                            "applicationNames.items is required",
		asking(make([]string, maxURLs+1)...):                            "the limit is 1000",
		"opcuaDiscoveryMethod: {standard: {discoveryUrls: 'http://a'}}": "must start with opc.tcp://",
	} {
		if _, err := h.Validate(source); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.60s: got %v, want %s", source, err, want)
		}
	}
}

func TestScannersEndWhenTheReceiverPanics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const plc = "192.0.2.1:4840"
		network := newFake()
		network.serve(plc, app("plc"))
		err := async.Guard(func() error {
			return network.handler().Discover(t.Context(), discovery.Request{Details: asking(plc)}, func(discovery.Result) { panic("boom") })
		})
		time.Sleep(time.Minute)
		network.locked(func() {
			if async.Panicked(err) == nil || network.dials[plc] != 1 {
				t.Errorf("got %v, and %d calls", err, network.dials[plc])
			}
		})
	})
}
