package agent

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/petiole/petiole/internal/agent/health"
	"github.com/petiole/petiole/internal/base/daemon"
	"github.com/petiole/petiole/internal/base/loop"
	"github.com/petiole/petiole/internal/base/text"
)

// stuckAfter is far above any step of the main loop, which does not wait on the network or the disk.
const stuckAfter = 30 * time.Second

func newHandler(registry *prometheus.Registry, monitor *health.Monitor, mainLoop *loop.Loop) http.Handler {
	const concurrentScrapes = 4
	mux := http.NewServeMux()
	// A gzip writer costs a megabyte.
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		DisableCompression: true, MaxRequestsInFlight: concurrentScrapes,
	}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { serveLiveness(w, mainLoop.Busy()) })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, request *http.Request) { serveReadiness(w, request, monitor) })
	return mux
}

// serveLiveness fails only for what a restart would fix.
func serveLiveness(w http.ResponseWriter, busy time.Duration) {
	if busy > stuckAfter {
		daemon.Reply(w, http.StatusServiceUnavailable, fmt.Sprintf("the main loop has been stuck for %s\n", busy.Round(time.Second)))
		return
	}
	daemon.Reply(w, http.StatusOK, "ok\n")
}

func serveReadiness(w http.ResponseWriter, request *http.Request, monitor *health.Monitor) {
	var lines strings.Builder
	ready := true
	for _, c := range health.All() {
		switch result := monitor.Get(c); {
		case result.Passed():
			fmt.Fprintf(&lines, "[+]%s ok\n", c.Name)
		case result.Unknown:
			fmt.Fprintf(&lines, "[?]%s unknown: %s\n", c.Name, text.Printable(result.Message))
			ready = ready && !c.GatesReadiness
		default:
			fmt.Fprintf(&lines, "[-]%s failed: %s\n", c.Name, text.Printable(result.Message))
			ready = ready && !c.GatesReadiness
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
