package daemon

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"time"

	"github.com/petiole/petiole/internal/base/async"
)

// serveHTTP serves until ctx ends. An address that is taken is tried again: the daemon's real work must not wait for it.
func serveHTTP(ctx context.Context, address string, handler http.Handler, log *slog.Logger) {
	server := &http.Server{
		Addr: address, Handler: handler, MaxHeaderBytes: 16 << 10,
		ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute,
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	retry := async.Backoff{Min: 50 * time.Millisecond, Max: 5 * time.Second}
	for said := ""; ; {
		err := server.ListenAndServe()
		if ctx.Err() == nil && err.Error() != said {
			said = err.Error()
			log.Error("cannot serve metrics and health; trying again", "address", address, "error", err)
		}
		if !async.Sleep(ctx, retry.Next(), nil) {
			return
		}
	}
}

// Reply answers in plain text, which stays text whatever it holds.
func Reply(w http.ResponseWriter, code int, body string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(code)
	_, _ = io.WriteString(w, body) // A prober that hung up needs no answer.
}
