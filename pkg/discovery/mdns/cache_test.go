package mdns

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/internal/discovery/network/dnswire"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

// bench drives a cache and a watcher as the engine does, on a clock of its own.
type bench struct {
	tb      testing.TB
	cache   *cache
	watcher *watcher
	now     time.Time
	result  discovery.Result
	asked   []dnsmessage.Message
	// times are when each kind of record was asked for.
	times map[dnsmessage.Type][]time.Time
}

func newBench(tb testing.TB, more string) *bench {
	q, err := details.Parser[*query](parse).Parse(discovery.Request{Details: printers + more})
	if err != nil {
		tb.Fatal(err)
	}
	b := &bench{tb: tb, cache: newCache(), watcher: newWatcher(q), now: time.Unix(1e9, 0), times: map[dnsmessage.Type][]time.Time{}}
	b.cache.restart(q.types, b.now)
	b.wait(2 * time.Second)
	return b
}

func (b *bench) hear(records ...dnsmessage.Resource) { b.hearPacket(pack(b.tb, records...)) }

func (b *bench) hearPacket(packet []byte) {
	b.cache.hear(packet, netip.MustParseAddrPort("192.0.2.10:5353"), b.now)
}

func (b *bench) wait(span time.Duration) {
	c, w := b.cache, b.watcher
	for end := b.now.Add(span); b.now.Before(end); b.now = b.now.Add(100 * time.Millisecond) {
		if !b.now.Before(c.due) {
			c.sweep(w.types, b.now)
			for _, packed := range c.queries(b.now) {
				var message dnsmessage.Message
				_ = message.Unpack(packed) // It refuses some names that are allowed.
				b.asked = append(b.asked, message)
				for _, question := range message.Questions {
					b.times[question.Type] = append(b.times[question.Type], b.now)
				}
			}
		}
		w.dirty, w.departed, c.changed, c.departed = w.dirty || c.changed, c.departed, false, nil
		if result, ok := w.advance(b.now, []*cache{c}, nil, nil); ok {
			b.result = result
		}
	}
}

func (b *bench) expect(after time.Duration, addresses string) {
	b.tb.Helper()
	b.wait(after)
	var got []string
	for _, device := range b.result.Devices {
		got = append(got, device.Properties["MDNS_IP_ADDRESSES"])
	}
	if strings.Join(got, " ") != addresses {
		b.tb.Fatalf("got %+v, want %q", b.result, addresses)
	}
}

func (b *bench) questions(kind dnsmessage.Type) (count int) {
	for _, message := range b.asked {
		if slices.ContainsFunc(message.Questions, func(q dnsmessage.Question) bool { return q.Type == kind }) {
			count++
		}
	}
	return count
}

func TestTTLThenGrace(t *testing.T) {
	b := newBench(t, "graceSeconds: 20")
	b.hear(service("a", "192.0.2.10", 100)...)
	b.expect(75*time.Second, "192.0.2.10")
	early := b.questions(dnsmessage.TypeSRV)
	b.expect(24*time.Second, "192.0.2.10")
	if late := b.questions(dnsmessage.TypeSRV); early != 0 || late != 4 {
		t.Errorf("%d questions in the first 75%% of the TTL, and %d after", early, late)
	}
	b.expect(19*time.Second, "192.0.2.10")
	b.expect(4*time.Second, "")
}

func TestGoodbyeSkipsGraceUnlessTakenBack(t *testing.T) {
	b := newBench(t, "")
	alive, goodbye := service("a", "192.0.2.10", 120), service("a", "192.0.2.10", 0)
	b.hear(alive...)
	b.hear(goodbye...)
	b.expect(time.Second/2, "192.0.2.10")
	b.hear(alive...)
	b.expect(5*time.Second, "192.0.2.10")
	b.hear(goodbye[0])
	b.expect(1200*time.Millisecond, "")
}

func TestAddressesMoveAtOnceAndFadeSlowly(t *testing.T) {
	b := newBench(t, "graceSeconds: 20")
	records := service("a", "192.0.2.10", 1000)
	for _, address := range []string{"fe80::1", "2001:db8::10"} {
		records = append(records, dnsmessage.Resource{Header: records[3].Header, Body: &dnsmessage.AAAAResource{AAAA: netip.MustParseAddr(address).As16()}})
	}
	slices.Reverse(records)
	b.hear(records...)
	b.expect(2*time.Second, "192.0.2.10,2001:db8::10")
	b.hear(service("a", "192.0.2.20", 10)[3])
	b.expect(time.Millisecond, "192.0.2.20,2001:db8::10")
	b.expect(25*time.Second, "192.0.2.20,2001:db8::10")
	b.expect(10*time.Second, "2001:db8::10")
}

func TestMissingTXT(t *testing.T) {
	plain, filtered := newBench(t, ""), newBench(t, "txt: {action: Exclude, items: [private]}")
	for _, b := range []*bench{plain, filtered} {
		b.hear(slices.Delete(service("a", "192.0.2.10", 120), 2, 3)...)
		b.expect(time.Second/2, "")
	}
	plain.expect(time.Second, "192.0.2.10")
	filtered.expect(time.Minute, "")
	if len(filtered.result.Misses) != 1 || !strings.Contains(filtered.result.Misses[0], "has not given its TXT") {
		t.Errorf("got %+v", filtered.result)
	}
}

func TestQuietNetworkCostsFewQueries(t *testing.T) {
	b := newBench(t, "")
	b.hear(service("a", "192.0.2.10", 4500)...)
	b.asked = nil
	b.wait(30 * time.Minute)
	if len(b.asked) > 25 || !slices.ContainsFunc(b.asked, func(m dnsmessage.Message) bool { return len(m.Answers) == 1 }) {
		t.Errorf("%d queries in half an hour, or none with the known answer", len(b.asked))
	}
}

func TestCacheIsBounded(t *testing.T) {
	b := newBench(t, "")
	b.hear(service("unasked", "192.0.2.10", 120)[1:]...)
	if b.cache.bytes != 0 {
		t.Errorf("%d bytes of what nobody asked for", b.cache.bytes)
	}
	long := slices.Repeat([]string{strings.Repeat("x", 255)}, 30)
	for i := range 700 {
		b.hear(service(strconv.Itoa(i), "192.0.2.10", 120, long...)...)
	}
	b.wait(time.Millisecond)
	if b.cache.bytes > maxCacheBytes+dnswire.MaxMessageBytes || len(b.result.Devices) < 400 || len(b.result.Warnings) != 1 {
		t.Errorf("%d bytes, %d devices, %q", b.cache.bytes, len(b.result.Devices), b.result.Warnings)
	}
}

func FuzzPropertiesAreValid(f *testing.F) {
	f.Add(pack(f, service("a", "192.0.2.10", 2, "k=\x00v")...), pack(f, service("a", "192.0.2.11", 0)...))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		b := newBench(t, "")
		for _, packet := range [][]byte{first, second} {
			b.hearPacket(packet)
			b.wait(1500 * time.Millisecond)
			for _, device := range b.result.Devices {
				if err := api.ValidateProperties(device.Properties); err != nil {
					t.Error(err)
				}
			}
		}
	})
}

func TestListsArePartialForTheFirstGraceTime(t *testing.T) {
	b := newBench(t, "graceSeconds: 20\nnames: {action: Exclude, items: [excluded]}")
	for _, name := range []string{"Heard", "excluded", "stays"} {
		b.hear(service(name, "192.0.2.10", 120)...)
	}
	b.expect(time.Second, "192.0.2.10 192.0.2.10")
	b.hear(service("Heard", "192.0.2.10", 0)...)
	b.hear(service("Unheard", "192.0.2.10", 0)...)
	b.expect(1200*time.Millisecond, "192.0.2.10")
	var gone []string
	for _, identity := range b.result.Gone {
		gone = append(gone, strings.TrimSuffix(identity.Serial, "._ipp._tcp.local"))
	}
	b.wait(15 * time.Second)
	if !b.result.Partial || !slices.Equal(gone, []string{"Heard", "Unheard", "excluded"}) {
		t.Errorf("got %+v", b.result)
	}
	b.expect(time.Second, "192.0.2.10")
	if b.result.Partial || b.result.Gone != nil {
		t.Errorf("after the grace time: %+v", b.result)
	}
}

func TestALostRecordAtTheStartChangesNoProperty(t *testing.T) {
	records := service("a", "192.0.2.10", 120, "v=1")
	records = append(records, dnsmessage.Resource{Header: records[3].Header, Body: &dnsmessage.AAAAResource{AAAA: netip.MustParseAddr("2001:db8::10").As16()}})
	for _, lost := range []int{2, 3} {
		b := newBench(t, "ipAddresses: {items: [192.0.2.0/24]}")
		b.hear(slices.Delete(slices.Clone(records), lost, lost+1)...)
		b.expect(1300*time.Millisecond, "")
		if !b.result.Pending || b.result.Gone != nil {
			t.Errorf("got %+v", b.result)
		}
		b.hear(records[lost])
		b.expect(time.Millisecond, "192.0.2.10,2001:db8::10")
	}
}

func (b *bench) gaps(kind dnsmessage.Type) (gaps []time.Duration) {
	for i := 1; i < len(b.times[kind]); i++ {
		gaps = append(gaps, b.times[kind][i].Sub(b.times[kind][i-1]))
	}
	return gaps
}

// RFC 6762, section 5.2.
func TestGapsDoubleFromASecondToAnHour(t *testing.T) {
	b := newBench(t, "")
	b.hear(service("a", "192.0.2.10", 4500)[0])
	b.wait(55 * time.Minute)
	quiet := newBench(t, "")
	quiet.wait(5 * time.Hour)
	browsing := quiet.gaps(dnsmessage.TypePTR)
	for _, gaps := range [][]time.Duration{browsing, b.gaps(dnsmessage.TypeSRV), b.gaps(dnsmessage.TypeTXT)} {
		least := time.Second
		for _, gap := range gaps {
			if gap < least || len(gaps) < 4 {
				t.Fatalf("the gaps are %v", gaps)
			}
			least = min(2*gap, time.Hour)
		}
	}
	if last := browsing[len(browsing)-1]; last != time.Hour {
		t.Errorf("the last gap is %s", last)
	}
}

func TestNoQuestionIsRepeatedWithinASecond(t *testing.T) {
	b := newBench(t, "")
	b.hear(service("a", "192.0.2.10", 5)...)
	for range 50 {
		b.cache.restart(b.watcher.types, b.now)
		b.wait(300 * time.Millisecond)
	}
	for _, kind := range []dnsmessage.Type{dnsmessage.TypePTR, dnsmessage.TypeAAAA} {
		if gaps := b.gaps(kind); len(gaps) == 0 || slices.Min(gaps) < time.Second {
			t.Errorf("%s: the gaps are %v", kind, gaps)
		}
	}
}

func TestANewTypeRepeatsNoOther(t *testing.T) {
	b := newBench(t, "")
	b.wait(time.Minute)
	b.asked = nil
	scanners := dnswire.NewName("_uscan", "_tcp", "local")
	b.watcher.types = append(b.watcher.types, scanners)
	b.cache.restart([]dnswire.Name{scanners}, b.now)
	b.wait(time.Second)
	if len(b.asked) != 1 || b.asked[0].Questions[0].Name.String() != "_uscan._tcp.local." {
		t.Errorf("asked %v", b.asked)
	}
}
