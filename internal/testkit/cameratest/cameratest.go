// Package cameratest is a mock ONVIF camera, written from the ONVIF Core and WS-Discovery (2005/04)
// specifications. It is strict about what it accepts, and shares no code with the handler.
package cameratest

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// Camera describes one camera. Only UUID is required.
type Camera struct {
	UUID string
	// Port is the device service's. Zero picks a free one.
	Port int
	// MAC defaults to one made from the port.
	MAC string
	// Scopes are added to the usual ones.
	Scopes []string
	// Username and Password protect all calls but GetSystemDateAndTime and GetServices.
	Username, Password string
	// Digest demands HTTP Digest with this algorithm (MD5 or SHA-256), and refuses WS-Security with an HTML 401.
	Digest string

	// Streams are the RTSP URLs of its video profiles. Without any it has no media service.
	Streams []string
	// Media says which media services it has.
	Media Media
	// MediaHost replaces the true host in the media services' XAddrs.
	MediaHost string

	// Skew puts the camera's clock ahead. Tokens must be within 5 s of it.
	Skew time.Duration
	// LocalAsUTC is added to the time that GetSystemDateAndTime gives as UTC.
	LocalAsUTC      time.Duration
	ClockNeedsLogin bool
	OmitUTC         bool
	// XAddrs replace the true ones. PORT stands for the port.
	XAddrs []string
	// Rewrite changes each datagram before it is sent. An empty one is lost.
	Rewrite func(string) string
	// Service replaces the device service.
	Service http.Handler
	// Hasty answers a probe at once, not after up to 500 ms.
	Hasty bool
}

// Fleet is some cameras that share a host.
type Fleet struct {
	cameras  []*camera
	sockets  []*net.UDPConn
	servers  []*http.Server
	instance int64
	closed   chan struct{}
	running  sync.WaitGroup

	mu        sync.Mutex
	addresses []netip.Addr
	links     []net.Interface
	messages  int
	// probes are the latest, by message ID and sender.
	probes     []string
	probeCount int
	failed     int
	calls      int
	nonces     map[string]bool
}

type camera struct {
	Camera
	fleet *Fleet
}

// Start serves the cameras on all interfaces of the calling thread's network, and does not yet say Hello.
func Start(cameras ...Camera) (*Fleet, error) {
	f := &Fleet{instance: time.Now().Unix(), closed: make(chan struct{}), nonces: map[string]bool{}}
	if err := f.start(cameras); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

func (f *Fleet) start(cameras []Camera) error {
	for _, settings := range cameras {
		listener, err := net.Listen("tcp", ":"+strconv.Itoa(settings.Port))
		if err != nil {
			return err
		}
		c := &camera{Camera: settings, fleet: f}
		c.Port = listener.Addr().(*net.TCPAddr).Port
		c.MAC = cmp.Or(c.MAC, fmt.Sprintf("02:00:00:00:%02x:%02x", c.Port>>8, c.Port&0xff))
		server := &http.Server{Handler: c, ReadHeaderTimeout: 10 * time.Second}
		f.cameras, f.servers = append(f.cameras, c), append(f.servers, server)
		f.running.Go(func() { _ = server.Serve(listener) }) // It ends with Close.
	}
	for _, network := range []string{"udp4", "udp6"} {
		socket, err := net.ListenUDP(network, &net.UDPAddr{Port: discoveryPort})
		if err != nil && network == "udp4" {
			return err
		}
		if err == nil {
			f.sockets = append(f.sockets, socket)
			f.running.Go(func() { f.answerProbes(socket) })
		}
	}
	_, err := f.Readdress()
	return err
}

// Readdress takes in the calling thread's interfaces and addresses, and reports whether the XAddrs changed.
func (f *Fleet) Readdress() (changed bool, err error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return false, err
	}
	var links []net.Interface
	var addresses []netip.Addr
	for _, link := range interfaces {
		if link.Flags&(net.FlagUp|net.FlagMulticast|net.FlagLoopback) != net.FlagUp|net.FlagMulticast {
			continue
		}
		links = append(links, link)
		f.join(&link)
		own, failure := link.Addrs()
		err = errors.Join(err, failure)
		for _, address := range own {
			if prefix, err := netip.ParsePrefix(address.String()); err == nil {
				addresses = append(addresses, prefix.Addr())
			}
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	changed = !slices.Equal(addresses, f.addresses)
	f.addresses, f.links = addresses, links
	return changed, err
}

// Close stops the cameras without a Bye. It may be called once.
func (f *Fleet) Close() {
	close(f.closed)
	for _, socket := range f.sockets {
		_ = socket.Close()
	}
	for _, server := range f.servers {
		_ = server.Close()
	}
	f.running.Wait()
}

// Counts are what a Fleet has been sent.
type Counts struct{ Probes, Calls, FailedLogins int }

// Counts returns the totals so far. Each version of IP brings its own probes.
func (f *Fleet) Counts() Counts {
	f.mu.Lock()
	defer f.mu.Unlock()
	return Counts{Probes: f.probeCount, Calls: f.calls, FailedLogins: f.failed}
}

// Numbered returns count copies of first. UUID and port count upwards from its own.
func Numbered(first Camera, count int) ([]Camera, error) {
	cameras := []Camera{first}
	cut := strings.LastIndex(first.UUID, "-") + 1
	for i := 1; i < count; i++ {
		number, err := strconv.ParseUint(first.UUID[cut:], 16, 48)
		if err != nil {
			return nil, fmt.Errorf("cannot count on from UUID %q: %w", first.UUID, err)
		}
		next := first
		next.UUID = fmt.Sprintf("%s%012x", first.UUID[:cut], number+uint64(i))
		if next.Port != 0 {
			next.Port += i
		}
		cameras = append(cameras, next)
	}
	return cameras, nil
}
