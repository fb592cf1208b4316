// Command agent finds a node's devices and offers them to its kubelet.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/petiole/petiole/internal/agent"
	"github.com/petiole/petiole/internal/handlers"
	"github.com/petiole/petiole/internal/httpserve"
	"github.com/petiole/petiole/internal/version"
	"github.com/petiole/petiole/pkg/kube"
)

const (
	defaultProbeInterval = 30 * time.Second
	defaultOutageGrace   = 10 * time.Second
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	if err := run(ctx, os.Args[1:], os.Getenv, os.Stdout, os.Stderr); err != nil {
		fmt.Fprintln(os.Stderr, "agent:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, getenv func(string) string, stdout, stderr io.Writer) error {
	var s settings
	flags := newFlags(&s, getenv)
	flags.SetOutput(stderr)
	switch err := flags.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		return nil
	case err != nil:
		return err
	case flags.NArg() > 0:
		return fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case s.version:
		_, err := fmt.Fprintln(stdout, "petiole agent", version.String())
		return err
	}
	if err := s.complete(getenv); err != nil {
		return err
	}
	log, err := s.log.New(stderr)
	if err != nil {
		return err
	}
	s.agent.Log, s.handlers.Log = log, log
	s.agent.LocalHandlers = slices.DeleteFunc(handlers.Local(), func(name string) bool { return slices.Contains(s.agent.ReplaceHandlers, name) })
	if s.agent.Handlers, err = handlers.BuiltIn(s.handlers); err != nil {
		return err
	}
	for _, name := range s.agent.ReplaceHandlers {
		if s.agent.Handlers[name] == nil {
			return fmt.Errorf("--replace-handlers: %q is not built in", name)
		}
	}
	if !s.agent.Early {
		config, err := kube.LoadConfig(s.kubeconfig)
		if err != nil {
			return err
		}
		if s.agent.Client, err = kube.NewClient(config, log); err != nil {
			return err
		}
		defer s.agent.Client.Close()
	}
	node, err := agent.New(s.agent)
	if err != nil {
		return err
	}

	log.Info("starting", "version", version.String(), "node", s.agent.Node, "early", s.agent.Early, "listen", s.listen,
		"pluginDir", s.agent.PluginDir, "stateDir", s.agent.StateDir, "hostRoot", s.handlers.HostRoot)
	defer log.Info("stopped")
	ctx, stop := context.WithCancel(ctx)
	var serving sync.WaitGroup
	defer serving.Wait()
	defer stop()
	if s.listen != "" {
		serving.Go(func() { httpserve.Run(ctx, s.listen, node.Handler(), log) })
	}
	return node.Run(ctx)
}
