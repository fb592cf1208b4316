package mdns

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"
)

func TestAMissNamesTheAnswerThatWasLeftOut(t *testing.T) {
	good := func() []dnsmessage.Resource { return service("a", "192.0.2.10", 4500) }
	for want, answer := range map[string]func(*bench){
		"nothing has answered for _ipp._tcp.local": func(*bench) {},
		"192.0.2.10 sent it from UDP port 40000": func(b *bench) {
			b.cache.hear(pack(t, good()...), netip.MustParseAddrPort("192.0.2.10:40000"), b.now)
		},
		"a packet from 192.0.2.10 that cannot be read: a DNS name has a bad label": func(b *bench) { b.hearPacket(pack(t, good()...)[:20]) },
		`"v1.2._ipp._tcp.local" is not one label followed by _ipp._tcp.local`:      func(b *bench) { b.hear(service("v1.2", "192.0.2.10", 120)...) },
		"a pod cannot reach the address 127.0.0.1":                                 func(b *bench) { b.hear(service("a", "127.0.0.1", 120)...) },
		"its SRV record has no host": func(b *bench) {
			records := good()
			records[1].Body = &dnsmessage.SRVResource{Target: dnsmessage.MustNewName(".")}
			b.hear(records...)
		},
	} {
		b := newBench(t, "")
		answer(b)
		b.expect(5*time.Second, "")
		if len(b.result.Misses) != 1 || !strings.Contains(b.result.Misses[0], want) {
			t.Errorf("got %q, want %q", b.result.Misses, want)
		}
		b.hear(good()...)
		b.expect(5*time.Second, "192.0.2.10")
		if len(b.result.Misses) > 0 {
			t.Errorf("beside a good answer: %q", b.result.Misses)
		}
	}
}

func TestACauseIsForgotten(t *testing.T) {
	b := newBench(t, "")
	b.hear(service("v1.2", "192.0.2.10", 120)...)
	b.wait(maxTTL + time.Hour)
	if len(b.result.Misses) != 1 || !strings.HasPrefix(b.result.Misses[0], "nothing has answered") {
		t.Errorf("got %q", b.result.Misses)
	}
}
