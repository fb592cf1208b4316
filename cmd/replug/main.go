//go:build linux

// Command replug follows re-plugged devices into running containers. It shares no start-up code with the agent,
// which would link a network stack.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/petiole/petiole/internal/base/version"
	"github.com/petiole/petiole/internal/discovery/host/hostfs"
	"github.com/petiole/petiole/internal/replug"
)

// gcPercent brings the first collection at a heap of 1 MiB, instead of 4.
const gcPercent = 25

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "replug:", err)
		os.Exit(1)
	}
}

func run() error {
	hostRoot := flag.String("host-root", "/", "the directory that holds the host's dev, sys/fs/cgroup and var/log/containers")
	linkDir := flag.String("link-dir", "/run/petiole", "the agent's directory of that name")
	format := flag.String("log-format", "text", "text or json")
	showVersion := flag.Bool("version", false, "print the version and exit")
	var level slog.Level
	flag.TextVar(&level, "log-level", slog.LevelInfo, "the least `level` to log: debug, info, warn or error")
	flag.Parse()
	var handler slog.Handler = slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level})
	switch {
	case *showVersion:
		_, err := fmt.Println(version.String())
		return err
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q", flag.Arg(0))
	case *format == "json":
		handler = slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: level})
	case *format != "text":
		return errors.New("--log-format must be text or json")
	}
	root, err := hostfs.NewRoot(*hostRoot)
	if err != nil {
		return err
	}
	syscall.Umask(0)
	debug.SetGCPercent(gcPercent)
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	log := slog.New(handler)
	log.Info("started", "version", version.String())
	return replug.Run(ctx, replug.Options{Root: root, LinkDir: *linkDir, Log: log})
}
