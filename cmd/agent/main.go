// Command agent finds a node's devices and offers them to its kubelet.
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"

	"github.com/petiole/petiole/internal/agent"
	"github.com/petiole/petiole/internal/base/daemon"
	"github.com/petiole/petiole/internal/discovery/builtin"
	"github.com/petiole/petiole/pkg/discovery"
	"github.com/petiole/petiole/pkg/kube"
)

func main() {
	// One loop does the agent's work. Each further processor would keep caches, and spin at each wake-up.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
	daemon.Main("agent", run)
}

func run(ctx context.Context, args []string, getenv func(string) string, stdout, stderr io.Writer) error {
	s := settings{Flags: daemon.Flags{Listen: defaultListen}}
	log, err := s.Parse(newFlags(&s, getenv), args, stdout, stderr)
	if log == nil {
		return err
	}
	if err := s.complete(getenv); err != nil {
		return err
	}
	s.agent.Log, s.handlers.Log = log, log
	s.agent.LocalHandlers = slices.DeleteFunc(builtin.Local(), func(name string) bool { return slices.Contains(s.agent.ReplaceHandlers, name) })
	s.agent.Handlers, err = builtin.BuiltIn(s.handlers)
	if err != nil {
		return err
	}
	s.agent.NewHandlers = func() (discovery.Handlers, error) { return builtin.BuiltIn(s.handlers) }
	for _, name := range s.agent.ReplaceHandlers {
		if s.agent.Handlers[name] == nil {
			return fmt.Errorf("--replace-handlers: %q is not built in", name)
		}
	}
	if !s.agent.Early {
		config, err := kube.LoadConfig(s.Kubeconfig)
		if err != nil {
			return err
		}
		s.agent.Client, err = kube.NewClient(config, log)
		if err != nil {
			return err
		}
		defer s.agent.Client.Close()
	}
	node, err := agent.New(s.agent)
	if err != nil {
		return err
	}
	log.Info("settings", "node", s.agent.Node, "early", s.agent.Early,
		"pluginDir", s.agent.PluginDir, "stateDir", s.agent.StateDir, "hostRoot", s.handlers.HostRoot)
	return s.Serve(ctx, node, log)
}
