// Package daemon is what the agent's and the controller's commands have in common.
package daemon

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"k8s.io/klog/v2"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/version"
)

// Main calls run until a signal ends it, and exits with 1 if it fails.
func Main(name string, run func(ctx context.Context, args []string, getenv func(string) string, stdout, stderr io.Writer) error) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	err := tuneMemory(os.Getenv)
	if err == nil {
		if os.Getenv("GOGC") == "" {
			go func() { _ = async.GuardFunc(func() { tendMemory(ctx) }) }() // All else works without it.
		}
		err = run(ctx, os.Args[1:], os.Getenv, os.Stdout, os.Stderr)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, name+":", err)
		os.Exit(1)
	}
}

// Flags are those of every daemon. Set Listen to its default before Parse.
type Flags struct {
	Kubeconfig string
	Listen     string
}

// Parse adds the common flags to flags, and parses args. The logger is nil if there is nothing to
// run: after an error, or after help or the version was printed.
func (f *Flags) Parse(flags *flag.FlagSet, args []string, stdout, stderr io.Writer) (*slog.Logger, error) {
	flags.StringVar(&f.Kubeconfig, "kubeconfig", "", "a kubeconfig file (default: the pod's service account)")
	flags.StringVar(&f.Listen, "listen", f.Listen, "the address of /metrics, /healthz and /readyz; empty for none")
	showVersion := flags.Bool("version", false, "print the version and exit")
	var level slog.Level
	flags.TextVar(&level, "log-level", slog.LevelInfo, "the least `level` to log: debug, info, warn or error")
	format := flags.String("log-format", "text", "text or json")
	flags.SetOutput(stderr)
	switch err := flags.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		return nil, nil
	case err != nil:
		return nil, err
	case flags.NArg() > 0:
		return nil, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case *showVersion:
		_, err := fmt.Fprintln(stdout, "petiole", flags.Name(), version.String())
		return nil, err
	}
	if _, _, err := net.SplitHostPort(f.Listen); f.Listen != "" && err != nil {
		return nil, fmt.Errorf("--listen: %w", err)
	}
	return newLogger(stderr, level, *format)
}

// newLogger also sends client-go's own log to it.
func newLogger(out io.Writer, level slog.Level, format string) (*slog.Logger, error) {
	options := &slog.HandlerOptions{Level: level}
	var log *slog.Logger
	switch format {
	case "text":
		log = slog.New(slog.NewTextHandler(out, options))
	case "json":
		log = slog.New(slog.NewJSONHandler(out, options))
	default:
		return nil, fmt.Errorf("--log-format is %q; it must be text or json", format)
	}
	klog.SetSlogLogger(log)
	return log, nil
}

// Service is a daemon's work.
type Service interface {
	Run(context.Context) error
	Handler() http.Handler
}

// Serve runs service, with its metrics and health beside it.
func (f *Flags) Serve(ctx context.Context, service Service, log *slog.Logger) error {
	log.Info("starting", "version", version.String(), "listen", f.Listen)
	defer log.Info("stopped")
	ctx, stop := context.WithCancel(ctx)
	var serving sync.WaitGroup
	defer serving.Wait()
	defer stop()
	if f.Listen != "" {
		serving.Go(func() { serveHTTP(ctx, f.Listen, service.Handler(), log) })
	}
	return service.Run(ctx)
}
