package kube

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	clienttransport "k8s.io/client-go/transport"
	"k8s.io/client-go/util/connrotation"

	"github.com/petiole/petiole/internal/base/async"
)

// maxPluginCalls bounds the goroutines that a hung credential plugin can hold.
const maxPluginCalls = 256

// transport is client-go's, with its proxy, TLS and credentials, tuned to find dead connections soon.
type transport struct {
	outer  http.RoundTripper
	pool   http.RoundTripper
	dialer *connrotation.Dialer
	token  *tokenFile
	// pluginCalls is nil without a credential plugin.
	pluginCalls chan struct{}
}

func newTransport(closed context.Context, config *rest.Config) (*transport, error) {
	config = rest.CopyConfig(config)
	if config.UserAgent == "" {
		config.UserAgent = rest.DefaultKubernetesUserAgent()
	}
	t := &transport{dialer: newDialer(closed, config.Dial), token: &tokenFile{path: config.BearerTokenFile}}
	if config.ExecProvider != nil {
		t.pluginCalls = make(chan struct{}, maxPluginCalls)
	}
	// With a dialer of its own the pool is shared with no other client, so it is ours to tune.
	config.Dial = t.dialer.DialContext
	config.WrapTransport = clienttransport.Wrappers(func(pool http.RoundTripper) http.RoundTripper {
		t.pool = pool
		if config.Transport == nil {
			pingSooner(pool)
		}
		return pool
	}, config.WrapTransport)
	var err error
	t.outer, err = rest.TransportFor(config)
	return t, err
}

func newDialer(closed context.Context, dial connrotation.DialFunc) *connrotation.Dialer {
	if dial == nil {
		const probes = 4
		dial = (&net.Dialer{KeepAliveConfig: net.KeepAliveConfig{
			Enable: true, Idle: pingAfter, Interval: pingTimeout / probes, Count: probes,
		}}).DialContext
	}
	return connrotation.NewDialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		// net/http lets a dial outlive the request that began it.
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		defer context.AfterFunc(closed, cancel)()
		conn, err := dial(ctx, network, address)
		if err == nil && closed.Err() != nil {
			return nil, errors.Join(errClosed, conn.Close())
		}
		return conn, err
	})
}

// pingSooner overrides client-go's 45 s, which only the environment can change otherwise.
func pingSooner(pool http.RoundTripper) {
	switch pool := pool.(type) {
	case *http.Transport:
		pool.HTTP2 = &http.HTTP2Config{SendPingTimeout: pingAfter, PingTimeout: pingTimeout}
	case utilnet.RoundTripperWrapper:
		pingSooner(pool.WrappedRoundTripper())
	}
}

// dropIdle is for when one connection has proved dead. Its neighbours probably are too, and each
// would cost another request its whole deadline.
func (t *transport) dropIdle() { utilnet.CloseIdleConnectionsFor(t.pool) }

// send follows no redirect. It tries twice only if the token was refused and a new one is at hand.
func (t *transport) send(request *http.Request) (*http.Response, error) {
	token := t.token.read(time.Minute)
	response, err := t.sendWith(request, token)
	if err != nil || response.StatusCode != http.StatusUnauthorized {
		return response, err
	}
	fresh := t.token.read(0)
	if fresh == token {
		return response, nil
	}
	_ = response.Body.Close()
	return t.sendWith(request, fresh)
}

func (t *transport) sendWith(request *http.Request, token string) (response *http.Response, err error) {
	request = request.Clone(request.Context())
	if request.GetBody != nil {
		request.Body, err = request.GetBody()
		if err != nil {
			return nil, err
		}
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	if t.pluginCalls != nil {
		return t.sendAside(request)
	}
	return t.outer.RoundTrip(request)
}

// sendAside keeps the request's deadline, which client-go ignores while a credential plugin runs.
func (t *transport) sendAside(request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	select {
	case t.pluginCalls <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	var response *http.Response
	done := make(chan error)
	go func() {
		defer func() { <-t.pluginCalls }()
		err := async.Guard(func() (err error) {
			response, err = t.outer.RoundTrip(request) //nolint:bodyclose // Closed below, or by the caller.
			return err
		})
		select {
		case done <- err:
		case <-ctx.Done():
			if err == nil {
				_ = response.Body.Close()
			}
		}
	}()
	select {
	case err := <-done:
		return response, err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// tokenFile is a bearer token that rotates. client-go would go on sending a refused one for a minute.
type tokenFile struct {
	path string

	mu     sync.Mutex
	token  string
	readAt time.Time
}

// read returns the token as it was at most maxAge ago, or the last good one while the file is
// missing or empty. It is empty where no file is in use.
func (f *tokenFile) read(maxAge time.Duration) string {
	if f.path == "" {
		return ""
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.readAt) >= maxAge {
		f.readAt = time.Now()
		content, err := os.ReadFile(f.path)
		if token := strings.TrimSpace(strings.TrimPrefix(string(content), "\ufeff")); err == nil && token != "" {
			f.token = token
		}
	}
	return f.token
}
