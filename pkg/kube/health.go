package kube

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// recoveryGap spaces recoveries, so that a server that fails every other request cannot defeat the
// backoff of those who wait for one.
const recoveryGap = time.Second

// Recovered returns a channel that is closed when the API is next seen to work after a failure. Take
// it before the attempt whose backoff it is to end. A kind of request that the server refused has
// recovered only when that same kind succeeds.
func (c *Client) Recovered() <-chan struct{} {
	c.health.mu.Lock()
	defer c.health.mu.Unlock()
	return c.health.recovered
}

// operation is a kind of request. The zero value stands for all of them.
type operation struct {
	verb verb
	gvr  schema.GroupVersionResource
}

// health watches the outcomes of all requests, and signals each failure and each recovery.
type health struct {
	mu          sync.Mutex
	failing     map[operation]bool
	failed      chan struct{}
	recovered   chan struct{}
	recoveredAt time.Time
	postponed   *time.Timer
}

func newHealth() *health {
	return &health{failing: map[operation]bool{}, failed: make(chan struct{}), recovered: make(chan struct{})}
}

// nextFailure returns a channel that is closed when a request next fails through no fault of its own.
func (h *health) nextFailure() <-chan struct{} {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.failed
}

func (h *health) observe(r request, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	this, all := operation{r.verb, r.gvr}, operation{}
	switch classify(err) {
	case noFailure:
		if h.failing[this] || h.failing[all] {
			delete(h.failing, this)
			delete(h.failing, all)
			h.announceRecovery()
		}
	case failureUnreachable, failureCertificate, failureUnauthorized:
		h.fail(all)
	case failureForbidden, failureThrottled, failureServer:
		h.fail(this)
	case failureNotFound:
		if r.verb == verbList || r.verb == verbWatch {
			h.fail(this)
		}
	}
}

func (h *health) fail(what operation) {
	h.failing[what] = true
	close(h.failed)
	h.failed = make(chan struct{})
}

func (h *health) announceRecovery() {
	if h.postponed != nil {
		return
	}
	if since := time.Since(h.recoveredAt); since < recoveryGap {
		h.postponed = time.AfterFunc(recoveryGap-since, func() {
			h.mu.Lock()
			defer h.mu.Unlock()
			h.postponed = nil
			h.announceRecovery()
		})
		return
	}
	h.recoveredAt = time.Now()
	close(h.recovered)
	h.recovered = make(chan struct{})
}

func (h *health) stop() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.postponed != nil {
		h.postponed.Stop()
	}
}
