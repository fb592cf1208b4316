package mdns

import (
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"
	"golang.org/x/net/dns/dnsmessage"

	"github.com/petiole/petiole/internal/testkit/netnstest"
	"github.com/petiole/petiole/pkg/discovery"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newHandler(t *testing.T) discovery.Handler {
	h, err := New(Options{Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	return h
}

// service returns the PTR, SRV, TXT and A records of an _ipp._tcp instance.
func service(name, address string, ttl uint32, txt ...string) []dnsmessage.Resource {
	full, host := dnsmessage.MustNewName(name+"._ipp._tcp.local."), dnsmessage.MustNewName(strings.ReplaceAll(name, " ", "-")+".local.")
	own := func(name dnsmessage.Name, kind dnsmessage.Type) dnsmessage.ResourceHeader {
		return dnsmessage.ResourceHeader{Name: name, Type: kind, Class: 0x8001, TTL: ttl}
	}
	pointer := own(dnsmessage.MustNewName("_ipp._tcp.local."), dnsmessage.TypePTR)
	pointer.Class = dnsmessage.ClassINET
	return []dnsmessage.Resource{
		{Header: pointer, Body: &dnsmessage.PTRResource{PTR: full}},
		{Header: own(full, dnsmessage.TypeSRV), Body: &dnsmessage.SRVResource{Target: host, Port: 631}},
		{Header: own(full, dnsmessage.TypeTXT), Body: &dnsmessage.TXTResource{TXT: append(txt, "")}},
		{Header: own(host, dnsmessage.TypeA), Body: &dnsmessage.AResource{A: netip.MustParseAddr(address).As4()}},
	}
}

func pack(tb testing.TB, records ...dnsmessage.Resource) []byte {
	packed, err := (&dnsmessage.Message{Header: dnsmessage.Header{Response: true, Authoritative: true}, Answers: slices.Clone(records)}).Pack()
	if err != nil {
		tb.Error(err)
	}
	return packed
}

// responder answers exactly what is asked, one record to a packet, with no additional records.
type responder struct {
	t     *testing.T
	conn  *net.UDPConn
	group *net.UDPAddr

	mu      sync.Mutex
	records []dnsmessage.Resource
}

func respond(t *testing.T, node *netnstest.Host, lan *netnstest.LAN, records ...dnsmessage.Resource) *responder {
	r := &responder{t: t, records: records, group: &net.UDPAddr{IP: net.IPv4(224, 0, 0, 251), Port: port}}
	host := node.NewHost()
	lan.Attach(host, "eth0", "192.0.2.10/24")
	host.Do(func() error {
		iface, err := net.InterfaceByName("eth0")
		if err == nil {
			r.conn, err = net.ListenMulticastUDP("udp4", iface, r.group)
		}
		return err
	})
	var running sync.WaitGroup
	running.Go(r.serve)
	t.Cleanup(func() { _ = r.conn.Close(); running.Wait() })
	return r
}

func (r *responder) serve() {
	buffer := make([]byte, 9000)
	for {
		size, err := r.conn.Read(buffer)
		if err != nil {
			return
		}
		var query dnsmessage.Message
		if err := query.Unpack(buffer[:size]); err != nil {
			r.t.Errorf("a query cannot be read: %v", err)
		}
		r.mu.Lock()
		for _, question := range query.Questions {
			for i := range r.records {
				if header := &r.records[i].Header; header.Type == question.Type && header.Name == question.Name {
					r.send(r.records[i])
				}
			}
		}
		r.mu.Unlock()
	}
}

func (r *responder) send(records ...dnsmessage.Resource) {
	_, _ = r.conn.WriteToUDP(pack(r.t, records...), r.group) // The test may be ending.
}

// announce sends the records, and answers with them from now on.
func (r *responder) announce(records ...dnsmessage.Resource) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.records = records
	r.send(records...)
}
