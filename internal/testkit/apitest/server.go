// Package apitest is a small in-memory API server for fast tests, with the faults of a real one.
//
// It serves any resource, told apart by its plural name alone. It checks metadata but no schema, and
// has no RBAC, defaults, finalizers or garbage collection. As in a cluster, Configurations, Nodes,
// pods, ResourceClaims, Services and Jobs have a status subresource. An eviction deletes its pod.
package apitest

import (
	"crypto/tls"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// The resources that Petiole uses most.
const (
	Configurations = "configurations"
	Instances      = "instances"
	AgentStatuses  = "agentstatuses"
	Nodes          = "nodes"
	Pods           = "pods"
	Events         = "events"

	ResourceSlices         = "resourceslices"
	ResourceClaims         = "resourceclaims"
	ResourceClaimTemplates = "resourceclaimtemplates"
	DeviceClasses          = "deviceclasses"
)

// Options chooses how a Server is reached. The zero value is HTTP/2 over loopback TCP.
type Options struct {
	HTTP1 bool
	// InMemory uses no socket, so that server and client can run on testing/synctest's clock.
	InMemory bool
}

// Server is safe for concurrent use.
type Server struct {
	t       testing.TB
	http    *httptest.Server
	network *network

	mu         sync.Mutex
	store      store
	watches    map[*openWatch]bool
	requests   []Request
	intercepts []*intercept
	token      string
}

// New starts a server, which stops when the test ends.
func New(t testing.TB, options Options) *Server {
	t.Helper()
	network, err := newNetwork(options.InMemory)
	if err != nil {
		t.Fatalf("starting the API server: %v", err)
	}
	s := &Server{t: t, network: network, store: newStore(), watches: map[*openWatch]bool{}}
	s.http = &httptest.Server{
		Listener: network, EnableHTTP2: !options.HTTP1,
		// Faults break handshakes, which is not worth a line each.
		Config: &http.Server{Handler: http.HandlerFunc(s.serve), ErrorLog: log.New(io.Discard, "", 0)},
		TLS:    &tls.Config{CurvePreferences: []tls.CurveID{tls.X25519}},
	}
	s.http.StartTLS()
	t.Cleanup(func() {
		s.Down()
		s.http.Close()
	})
	return s
}

// Config returns a new client configuration for this server.
func (s *Server) Config() *rest.Config {
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.http.Certificate().Raw})
	config := &rest.Config{Host: s.http.URL, TLSClientConfig: rest.TLSClientConfig{CAData: authority}}
	if s.network.socket == nil {
		config.Dial = s.network.dial
	}
	return config
}

// Kubeconfig writes a kubeconfig file for a server that is not InMemory, and returns its path.
func (s *Server) Kubeconfig() string {
	s.t.Helper()
	if s.network.socket == nil {
		s.t.Fatal("a kubeconfig cannot reach a server in memory")
	}
	config, path := s.Config(), filepath.Join(s.t.TempDir(), "kubeconfig")
	err := clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"test": {Server: config.Host, CertificateAuthorityData: config.CAData}},
		Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test"}},
		CurrentContext: "test",
	}, path)
	if err != nil {
		s.t.Fatal(err)
	}
	return path
}
