//go:build e2e

package outage

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"

	"github.com/petiole/petiole/test/lab"
)

const proxyPort = "7443"

// wire relays one side agent's TCP connections to the API server.
type wire struct {
	agent *side
	// tunnel makes it an HTTP proxy, which expects CONNECT.
	tunnel bool

	mu    sync.Mutex
	links []*link
}

type link struct {
	near, far net.Conn
	dead      atomic.Bool
}

func newWire(a *side, tunnel bool) *wire {
	w := &wire{agent: a, tunnel: tunnel}
	listener, err := lab.Listen("cp", a.ip+":"+proxyPort)
	a.Must(err)
	a.server = listener.Addr().String()
	if tunnel {
		// Nothing listens at the server's address, so a request that skips the proxy fails.
		a.proxyURL, a.server = "http://"+a.server, a.ip+":1"
	}
	a.Cleanup(func() error { defer w.hangUp(); return listener.Close() })
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			go w.relay(near)
		}
	}()
	return w
}

func (w *wire) relay(near net.Conn) {
	far, err := lab.Dialer("cp")(context.Background(), "tcp", apiAddress)
	if err != nil {
		_ = near.Close()
		return
	}
	l := &link{near: near, far: far}
	w.mu.Lock()
	w.links = append(w.links, l)
	w.mu.Unlock()
	if w.tunnel {
		if request, err := http.ReadRequest(bufio.NewReader(near)); err != nil || request.Method != http.MethodConnect {
			l.close()
			return
		}
		fmt.Fprint(near, "HTTP/1.1 200 OK\r\n\r\n")
	}
	go l.copy(near, far)
	l.copy(far, near)
}

func (l *link) copy(to, from net.Conn) {
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		if l.dead.Load() {
			return
		}
		if _, writeErr := to.Write(buffer[:n]); err != nil || writeErr != nil {
			l.close()
			return
		}
	}
}

func (l *link) close() { _, _ = l.near.Close(), l.far.Close() }

func (w *wire) each(do func(*link)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, l := range w.links {
		do(l)
	}
}

func (w *wire) hangUp() { w.each((*link).close) }

// silence leaves the present connections open and mute, as a stuck load balancer does. New ones work.
func (w *wire) silence() { w.each(func(l *link) { l.dead.Store(true) }) }

func (w *wire) refuse() (end func()) {
	defer w.hangUp()
	return w.agent.Filter("cp", "input", "ip daddr "+w.agent.ip+" tcp dport "+proxyPort+" reject with tcp reset")
}

func (w *wire) blackHole() (end func()) {
	ip := w.agent.ip
	return w.agent.Filter("cp", "input", "ip daddr "+ip+" tcp dport "+proxyPort+" drop", "ip saddr "+ip+" tcp sport "+proxyPort+" drop")
}

// front ends one side agent's TLS, and so can see, change and refuse its requests.
type front struct {
	// editWatch changes each watch's query. It is set before the agent starts.
	editWatch func(url.Values)
	// holdWatches keeps the agent's watches open when the server's end of them closes.
	holdWatches atomic.Bool

	mu sync.Mutex
	// status, unless zero, is the answer to all requests. blip refuses only the next probe.
	status   int
	blip     bool
	requests []request
}

type request struct {
	at     time.Time
	url    *url.URL
	cancel context.CancelFunc
}

func (r request) isWatch() bool { return r.url.Query().Has("watch") }
func (r request) isProbe() bool { return r.url.Query().Get("limit") == "1" }

func newFront(a *side) *front {
	f := &front{editWatch: func(url.Values) {}}
	anonymous := rest.AnonymousClientConfig(a.Config)
	transport, err := rest.TransportFor(anonymous)
	a.Must(err)
	quiet := log.New(io.Discard, "", 0)
	proxy := &httputil.ReverseProxy{Transport: transport, FlushInterval: -1, ErrorLog: quiet, ModifyResponse: f.hold,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: "https", Host: apiAddress})
			if query := r.Out.URL.Query(); query.Has("watch") {
				f.editWatch(query)
				r.Out.URL.RawQuery = query.Encode()
			}
		}}
	server := &http.Server{ErrorLog: quiet, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		if status := f.admit(request{time.Now(), r.URL, cancel}); status != 0 {
			w.Header().Set("Retry-After", "1")
			http.Error(w, fmt.Sprint("the proxy says ", status), status)
			return
		}
		proxy.ServeHTTP(w, r.WithContext(ctx))
	})}
	listener, err := lab.Listen("cp", a.ip+":"+proxyPort)
	a.Must(err)
	a.server = listener.Addr().String()
	a.Cleanup(server.Close)
	go func() { _ = server.ServeTLS(listener, a.Dir+"/cp/tls.crt", a.Dir+"/cp/tls.key") }() // If it fails, so does the agent.
	return f
}

func (f *front) admit(r request) (status int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.requests = append(f.requests, r)
	if f.blip && r.isProbe() {
		f.blip = false
		return http.StatusInternalServerError
	}
	return f.status
}

func (f *front) set(status int, blip bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.status, f.blip = status, blip
}

func (f *front) failOneProbe() { f.set(0, true) }

// answer ends the open watches, and gives every request this status.
func (f *front) answer(status int) (end func()) {
	f.set(status, false)
	for _, r := range f.since(time.Time{}, request.isWatch) {
		r.cancel()
	}
	return func() { f.set(0, false) }
}

func (f *front) since(start time.Time, wanted func(request) bool) []request {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(f.requests), func(r request) bool { return r.at.Before(start) || !wanted(r) })
}

func (f *front) hold(response *http.Response) error {
	if response.Request.URL.Query().Has("watch") && response.StatusCode == http.StatusOK {
		response.Body = heldBody{response.Body, &f.holdWatches, response.Request.Context().Done()}
	}
	return nil
}

type heldBody struct {
	io.ReadCloser
	held *atomic.Bool
	done <-chan struct{}
}

func (b heldBody) Read(buffer []byte) (int, error) {
	n, err := b.ReadCloser.Read(buffer)
	if b.held.Load() {
		<-b.done
		return 0, io.EOF
	}
	return n, err
}
