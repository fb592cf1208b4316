package opcua

import (
	"context"
	"encoding/binary"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/gopcua/opcua/ua"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fakeNetwork opens no socket. Its replies are encoded by gopcua, not by the code under test.
type fakeNetwork struct {
	mu       sync.Mutex
	names    map[string]string
	dnsDown  bool
	servers  map[string][]*ua.ApplicationDescription
	stalled  map[string]bool
	dials    map[string]int
	goodbyes int
}

func newFake() *fakeNetwork {
	return &fakeNetwork{
		names:   map[string]string{"localhost": "127.0.0.1"},
		servers: map[string][]*ua.ApplicationDescription{},
		stalled: map[string]bool{},
		dials:   map[string]int{},
	}
}

func (f *fakeNetwork) handler() *handler {
	return &handler{Parser: parse, log: slog.New(slog.DiscardHandler), network: f}
}

func (f *fakeNetwork) locked(work func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	work()
}

// serve with no applications switches the server off.
func (f *fakeNetwork) serve(address string, apps ...*ua.ApplicationDescription) {
	f.locked(func() { f.servers[address] = apps })
}

func (f *fakeNetwork) lookup(_ context.Context, host string) ([]netip.Addr, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.dnsDown || f.names[host] == "" {
		return nil, &net.DNSError{IsNotFound: !f.dnsDown, IsTimeout: f.dnsDown}
	}
	return []netip.Addr{netip.MustParseAddr(f.names[host])}, nil
}

func (f *fakeNetwork) dial(_ context.Context, to netip.AddrPort) (net.Conn, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.dials[to.String()]++
	apps, stalled := f.servers[to.String()], f.stalled[to.String()]
	if apps == nil && !stalled {
		return nil, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
	}
	ours, theirs := net.Pipe()
	go func() {
		defer theirs.Close()
		for _, answer := range conversation(found(apps...)) {
			_, _ = theirs.Read(make([]byte, chunkBytes))
			if !stalled {
				_, _ = theirs.Write(answer)
			}
		}
		if rest, _ := io.ReadAll(theirs); strings.HasPrefix(string(rest), "CLOF") {
			f.locked(func() { f.goodbyes++ })
		}
	}()
	return ours, nil
}

func app(name string, urls ...string) *ua.ApplicationDescription {
	return &ua.ApplicationDescription{ApplicationURI: "urn:" + name, ApplicationName: ua.NewLocalizedTextWithLocale(name, "en"), DiscoveryURLs: urls}
}

func typed(kind ua.ApplicationType, a *ua.ApplicationDescription) *ua.ApplicationDescription {
	a.ApplicationType = kind
	return a
}

func directory(apps ...*ua.ApplicationDescription) []*ua.ApplicationDescription {
	return append(apps, typed(ua.ApplicationTypeDiscoveryServer, app("lds", "opc.tcp://lds:4840")))
}

func responseHeader(status ua.StatusCode) *ua.ResponseHeader {
	return &ua.ResponseHeader{ServiceResult: status, StringTable: []string{"a", "b"}, ServiceDiagnostics: &ua.DiagnosticInfo{
		EncodingMask: 0x7f, AdditionalInfo: "more", InnerDiagnosticInfo: &ua.DiagnosticInfo{EncodingMask: ua.DiagnosticInfoLocale},
	}}
}

func encode(response ua.Response) []byte {
	body := ua.NewBuffer(nil)
	body.WriteStruct(ua.NewFourByteExpandedNodeID(0, ua.ServiceTypeID(response)))
	body.WriteStruct(response)
	if body.Error() != nil {
		panic(body.Error())
	}
	return body.Bytes()
}

func found(apps ...*ua.ApplicationDescription) []byte {
	return encode(&ua.FindServersResponse{ResponseHeader: responseHeader(ua.StatusOK), Servers: apps})
}

// frame puts so many zeros for the channel's headers before body.
func frame(kind string, zeros int, body []byte) []byte {
	return slices.Concat(binary.LittleEndian.AppendUint32([]byte(kind), uint32(headerBytes+zeros+len(body))), make([]byte, zeros), body)
}

// conversation is a server's three answers. The last comes in several chunks.
func conversation(message []byte) [][]byte {
	var chunks []byte
	for part := range slices.Chunk(message, 4000) {
		chunks = append(chunks, frame("MSGC", 16, part)...)
	}
	return [][]byte{
		frame("ACKF", 20, nil),
		frame("OPNF", 24, encode(&ua.OpenSecureChannelResponse{ResponseHeader: responseHeader(ua.StatusOK), SecurityToken: &ua.ChannelSecurityToken{}})),
		append(chunks, frame("MSGF", 16, nil)...),
	}
}
