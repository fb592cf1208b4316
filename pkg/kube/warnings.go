package kube

import (
	"log/slog"
	"net/http"
	"sync"

	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/petiole/petiole/internal/base/text"
)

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
