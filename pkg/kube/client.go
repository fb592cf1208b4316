// Package kube talks with the API server: typed requests, watches that never give up, an
// availability probe and Events. It links neither k8s.io/api nor the typed clientset.
package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/pkg/api"
)

// Client talks with one API server. It is safe for concurrent use. It limits no rate and repeats
// no failed call: callers bound their own concurrency, and pace their own retries. After a 429 or 503
// with a Retry-After, calls of the same kind wait for that long, up to 5 s.
type Client struct {
	log       *slog.Logger
	server    *url.URL
	transport *transport
	timeout   time.Duration
	closed    context.Context
	close     context.CancelFunc

	// pinged is set while replies come over HTTP/2, where pings find a dead connection.
	pinged   atomic.Bool
	health   *health
	pauses   pauses
	watches  watchSet
	warnings serverWarnings
}

// LoadConfig reads a kubeconfig file, or the pod's service account if kubeconfig is empty.
func LoadConfig(kubeconfig string) (*rest.Config, error) {
	if kubeconfig == "" {
		config, err := rest.InClusterConfig()
		if err != nil {
			return nil, fmt.Errorf("no kubeconfig was given, and the pod's service account cannot be used: %w", err)
		}
		return config, nil
	}
	// clientcmd's one-call loaders would turn to the service account if the file were empty.
	rules := &clientcmd.ClientConfigLoadingRules{ExplicitPath: kubeconfig}
	file, err := rules.Load()
	if err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*file, "", &clientcmd.ConfigOverrides{}, rules).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("kubeconfig %s: %w", kubeconfig, err)
	}
	return config, nil
}

// NewClient does not contact the server. config.Timeout, if set, replaces the 10 s that a call may
// take; it does not cut watches short. The rate limits in config are not used.
func NewClient(config *rest.Config, log *slog.Logger) (*Client, error) {
	if config == nil || log == nil {
		return nil, errors.New("a client needs a configuration and a logger")
	}
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, fmt.Errorf("the API server's address: %w", err)
	}
	c := &Client{log: log, server: server, timeout: requestTimeout, health: newHealth()}
	c.pauses.until, c.warnings.logged = map[pauseKey]time.Time{}, map[string]bool{}
	if config.Timeout > 0 {
		c.timeout = config.Timeout
	}
	c.closed, c.close = context.WithCancel(context.Background())
	c.transport, err = newTransport(c.closed, config)
	if err != nil {
		c.close()
		return nil, fmt.Errorf("setting up the connection to the API server: %w", err)
	}
	return c, nil
}

// Close drops all connections. Calls in flight and later ones fail.
func (c *Client) Close() {
	c.close()
	c.transport.dialer.CloseAll()
	c.health.stop()
}

// ServerVersion returns the API server's version, such as v1.34.3.
func (c *Client) ServerVersion(ctx context.Context) (string, error) {
	var info version.Info
	err := c.do(ctx, request{verb: verbGet, path: "version"}, func(body io.Reader) error { return newDecoder(body).decode(&info) })
	return info.GitVersion, err
}

// Configurations gives access to Configurations.
func (c *Client) Configurations() Resource[api.Configuration] {
	return NewResource[api.Configuration](c, akriResource("configurations"))
}

// Instances gives access to Instances.
func (c *Client) Instances() Resource[api.Instance] {
	return NewResource[api.Instance](c, akriResource("instances"))
}

// AgentStatuses gives access to AgentStatuses.
func (c *Client) AgentStatuses() Resource[api.AgentStatus] {
	return NewResource[api.AgentStatus](c, akriResource("agentstatuses"))
}

// Nodes gives access to the metadata of Nodes. Create and Update are refused; use MergePatch.
func (c *Client) Nodes() Resource[Node] {
	return Resource[Node]{client: c, gvr: coreResource("nodes"), trimmed: true, metadataOnly: true}
}

// Pods gives access to what pods request. Create and Update are refused.
func (c *Client) Pods() Resource[Pod] {
	return Resource[Pod]{client: c, gvr: coreResource("pods"), trimmed: true}
}

func akriResource(name string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: api.Group, Version: api.Version, Resource: name}
}

func coreResource(name string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Version: "v1", Resource: name}
}

const maxWarnings, maxWarningBytes = 100, 1024

// serverWarnings logs each Warning header of the API server once.
type serverWarnings struct {
	mu     sync.Mutex
	logged map[string]bool
}

func (w *serverWarnings) log(log *slog.Logger, header http.Header) {
	warnings, _ := utilnet.ParseWarningHeaders(header["Warning"])
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, warning := range warnings {
		message := text.Cut(warning.Text, maxWarningBytes)
		if !w.logged[message] && len(w.logged) < maxWarnings {
			w.logged[message] = true
			log.Warn("the API server sent a warning", "warning", message)
		}
	}
}
