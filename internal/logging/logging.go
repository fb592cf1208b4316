// Package logging sets up the structured log of a daemon.
package logging

import (
	"flag"
	"fmt"
	"io"
	"log/slog"

	"k8s.io/klog/v2"
)

// Flags are the settings of the log.
type Flags struct {
	level  slog.Level
	format string
}

// Register adds --log-level and --log-format.
func (f *Flags) Register(flags *flag.FlagSet) {
	flags.TextVar(&f.level, "log-level", slog.LevelInfo, "the least `level` to log: debug, info, warn or error")
	flags.StringVar(&f.format, "log-format", "text", "text or json")
}

// New returns the logger, and sends client-go's own log to it.
func (f *Flags) New(out io.Writer) (*slog.Logger, error) {
	options := &slog.HandlerOptions{Level: f.level}
	var log *slog.Logger
	switch f.format {
	case "text":
		log = slog.New(slog.NewTextHandler(out, options))
	case "json":
		log = slog.New(slog.NewJSONHandler(out, options))
	default:
		return nil, fmt.Errorf("--log-format is %q; it must be text or json", f.format)
	}
	klog.SetSlogLogger(log)
	return log, nil
}
