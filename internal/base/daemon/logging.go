package daemon

import (
	"flag"
	"fmt"
	"io"
	"log/slog"

	"k8s.io/klog/v2"
)

type logFlags struct {
	level  slog.Level
	format string
}

func (f *logFlags) register(flags *flag.FlagSet) {
	flags.TextVar(&f.level, "log-level", slog.LevelInfo, "the least `level` to log: debug, info, warn or error")
	flags.StringVar(&f.format, "log-format", "text", "text or json")
}

// logger also sends client-go's own log to it.
func (f *logFlags) logger(out io.Writer) (*slog.Logger, error) {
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
