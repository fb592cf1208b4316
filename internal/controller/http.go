package controller

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/petiole/petiole/internal/base/daemon"
	"github.com/petiole/petiole/internal/base/text"
)

// Handler serves /metrics, /healthz and /readyz. Neither check depends on the API server or the
// lease: a restart would fix neither, and a rollout needs the new pod ready while the old one leads.
func (c *Controller) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(c.metrics.registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { daemon.Reply(w, http.StatusOK, "ok\n") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		availability, failures := c.availability.Load(), c.options.Client.WatchErrors()
		lines := []string{
			fmt.Sprint("leading: ", c.leading.Load() != nil),
			fmt.Sprint("api available: ", availability.Status, " ", text.Printable(availability.Cause)),
		}
		for _, name := range slices.Sorted(maps.Keys(failures)) {
			lines = append(lines, "watch of "+name+": "+text.Printable(failures[name].Error()))
		}
		daemon.Reply(w, http.StatusOK, strings.Join(lines, "\n")+"\nok\n")
	})
	return mux
}
