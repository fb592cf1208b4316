// Package httpserve serves a daemon's metrics and health.
package httpserve

import (
	"context"
	"log/slog"
	"net/http"
	"time"

	"github.com/petiole/petiole/internal/backoff"
)

// Run serves until ctx ends. An address that is taken is tried again: the daemon's real work must not wait for it.
func Run(ctx context.Context, address string, handler http.Handler, log *slog.Logger) {
	server := &http.Server{
		Addr: address, Handler: handler, MaxHeaderBytes: 16 << 10,
		ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute,
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	retry := backoff.Backoff{Min: 50 * time.Millisecond, Max: 5 * time.Second}
	for said := ""; ; {
		err := server.ListenAndServe()
		if ctx.Err() == nil && err.Error() != said {
			said = err.Error()
			log.Error("cannot serve metrics and health; trying again", "address", address, "error", err)
		}
		if !backoff.Sleep(ctx, retry.Next(), nil) {
			return
		}
	}
}
