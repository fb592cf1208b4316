package agent

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/petiole/petiole/internal/base/daemon"
	"github.com/petiole/petiole/internal/base/text"
)

// stuckAfter is far above any step of the main loop, which does not wait on the network or the disk.
const stuckAfter = 30 * time.Second

// Handler serves /metrics, /healthz and /readyz.
func (a *Agent) Handler() http.Handler {
	const concurrentScrapes = 4
	mux := http.NewServeMux()
	// A gzip writer costs a megabyte.
	mux.Handle("GET /metrics", promhttp.HandlerFor(a.metrics.registry, promhttp.HandlerOpts{
		DisableCompression: true, MaxRequestsInFlight: concurrentScrapes,
	}))
	mux.HandleFunc("GET /healthz", a.serveLiveness)
	mux.HandleFunc("GET /readyz", a.serveReadiness)
	return mux
}

// serveLiveness fails only for what a restart would mend.
func (a *Agent) serveLiveness(w http.ResponseWriter, _ *http.Request) {
	if since := a.busySince.Load(); since != nil && time.Since(*since) > stuckAfter {
		daemon.Reply(w, http.StatusServiceUnavailable, fmt.Sprintf("the main loop has been stuck for %s\n", time.Since(*since).Round(time.Second)))
		return
	}
	daemon.Reply(w, http.StatusOK, "ok\n")
}

func (a *Agent) serveReadiness(w http.ResponseWriter, request *http.Request) {
	var lines strings.Builder
	ready := true
	for _, c := range allChecks() {
		switch found := a.health.get(c); {
		case found.passed():
			fmt.Fprintf(&lines, "[+]%s ok\n", c.name)
		case found.unknown:
			fmt.Fprintf(&lines, "[?]%s unknown: %s\n", c.name, text.Printable(found.message))
			ready = ready && !c.gatesReadiness
		default:
			fmt.Fprintf(&lines, "[-]%s failed: %s\n", c.name, text.Printable(found.message))
			ready = ready && !c.gatesReadiness
		}
	}
	switch {
	case !ready:
		daemon.Reply(w, http.StatusServiceUnavailable, lines.String()+"not ready\n")
	case request.URL.Query().Has("verbose"):
		daemon.Reply(w, http.StatusOK, lines.String()+"ready\n")
	default:
		daemon.Reply(w, http.StatusOK, "ok\n")
	}
}
