// Package kubectl is the kubectl plugin.
//
// Each command is a file cmd_NAME.go with its flags and its output. A command with more logic than that has
// a package NAME below this one. Two packages serve several commands: survey reads a cluster, and diagnose
// explains what was read. The other files here are shared: the connection, arguments, completion and output.
//
// To add a command, write its cmd_NAME.go and list it in [Run].
package kubectl

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/base/version"
	"github.com/petiole/petiole/internal/discovery/builtin"
	"github.com/petiole/petiole/pkg/discovery"
)

// errReported makes the exit code 1, for a command that has printed its errors itself.
var errReported = errors.New("reported")

// Streams are the program's standard files.
type Streams struct {
	In       io.Reader
	Out, Err io.Writer
}

// Run runs one command, and returns its exit code.
func Run(ctx context.Context, args []string, streams Streams) int {
	root := &cobra.Command{
		Use:           "kubectl-petiole", // The completion scripts attach themselves to this name.
		Short:         "See devices, find out why they do not reach pods, and write Configurations",
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl petiole"},
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(devicesCommand(), whyCommand(), dismissCommand(), waitCommand(), doctorCommand())
	root.AddCommand(scanCommand(), tryCommand(), validateCommand(), suggestCommand(), convertCommand(), migrateCommand(), &cobra.Command{
		Use: "version", Short: "Print the plugin's version", Args: cobra.NoArgs,
		Run: func(command *cobra.Command, _ []string) { say(command.OutOrStdout(), "%s", version.String()) },
	})
	root.SetFlagErrorFunc(func(command *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, command.CommandPath())
	})
	root.SetArgs(append([]string{}, args...)) // With nil, cobra would read the process's own.
	root.SetIn(streams.In)
	root.SetOut(streams.Out)
	root.SetErr(streams.Err)
	root.DisableSuggestions, root.Args = true, cobra.ArbitraryArgs
	root.RunE = func(command *cobra.Command, args []string) error {
		if len(args) == 0 {
			return command.Help()
		}
		return fmt.Errorf("unknown command %q; see %s --help", args[0], command.CommandPath())
	}
	err := root.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	if !errors.Is(err, errReported) {
		say(streams.Err, "error: %v", err)
	}
	return 1
}

// say prints one line. All text passes through it, since any of it may come from a file or a device.
func say(w io.Writer, format string, args ...any) {
	fmt.Fprintln(w, text.Printable(fmt.Sprintf(format, args...)))
}

// interruptible abandons work when ctx ends. It is for a wait on a person, which takes no context and must not outlast Ctrl-C.
func interruptible(ctx context.Context, work func() error) error {
	done := make(chan error, 1)
	go func() { done <- async.Guard(work) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func addHostRoot(command *cobra.Command, root *string) {
	command.Flags().StringVar(root, "host-root", "/", "the directory that holds the host's sys, dev and run/udev")
}

func builtIn(hostRoot string) (discovery.Handlers, error) {
	if info, err := os.Stat(hostRoot); err != nil {
		return nil, fmt.Errorf("--host-root: %w", err)
	} else if !info.IsDir() {
		return nil, fmt.Errorf("--host-root: %s is not a directory", hostRoot)
	}
	// What a user must know comes back in the handlers' results.
	return builtin.BuiltIn(builtin.Options{HostRoot: hostRoot, Log: slog.New(slog.DiscardHandler)})
}
