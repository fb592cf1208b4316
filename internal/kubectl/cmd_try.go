package kubectl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/discovery/scan"
	"github.com/petiole/petiole/internal/kubectl/remote"
	"github.com/petiole/petiole/internal/kubectl/try"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

// askAgainAfter is the time between scans of a node with --watch.
const askAgainAfter = 3 * time.Second

type tryFlags struct {
	input
	host    whichHost
	options try.Options
	output  format
	watch   bool
}

func tryCommand() *cobra.Command {
	var t tryFlags
	command := &cobra.Command{
		Use:   "try -f FILE...",
		Short: "Show what Configurations find on a node, or on this machine",
		Long: `Runs discovery on the node that --node names, or else on this machine, with no cluster and no root. It applies
nothing. Prints the devices, their resource names and what a pod would get, or else the nearest misses. The exit
code is 1 if a Configuration is invalid or its discovery fails, and 0 otherwise, even when nothing matches.`,
		Example: `  kubectl petiole try --node edge -f examples/zigbee.yaml
  kubectl petiole suggest /dev/ttyUSB0 | kubectl petiole try --watch -f -`,
		RunE: t.run,
	}
	t.addFlags(command)
	t.host.addFlags(command, "the node to try them on (default: this machine, with no cluster)", time.Minute)
	flags := command.Flags()
	flags.BoolVarP(&t.watch, "watch", "w", false, "go on, and print each change")
	t.output.addFlag(command, formatJSON, formatYAML)
	flags.StringVar(&t.options.Node, "node-name", "", "the node's name, on which the devices' names depend (default: the host name)")
	flags.StringToStringVar(&t.options.Labels, "node-labels", nil,
		"the node's labels, as key=value,...; without them or --node, nodeSelector and sharingScope are ignored")
	return command
}

func (t *tryFlags) complete(command *cobra.Command) (err error) {
	if err := t.host.check(command); err != nil {
		return err
	}
	t.options.Patience, t.options.Node = t.host.patience, cmp.Or(t.options.Node, t.host.node)
	if t.options.Node == "" {
		host, err := os.Hostname()
		if err != nil {
			return fmt.Errorf("set --node-name: %w", err)
		}
		t.options.Node = strings.ToLower(strings.TrimSpace(host)) // As the kubelet does.
	} else if faults := validation.IsDNS1123Subdomain(t.options.Node); len(faults) > 0 {
		return fmt.Errorf("--node-name %q: %s", t.options.Node, faults[0])
	}
	t.options.AllowedDomains = t.domains
	t.options.Handlers, err = builtIn(t.host.hostRoot)
	return err
}

func (t *tryFlags) run(command *cobra.Command, args []string) error {
	if err := t.complete(command); err != nil {
		return err
	}
	if t.host.node != "" {
		return t.host.withNode(command.Context(), func(ctx context.Context, node remote.Node) error { return t.onNode(ctx, command, args, node) })
	}
	configurations, err := t.load(command, args)
	if err != nil {
		return err
	}
	return t.show(command.Context(), command, configurations)
}

// onNode has the node's agent run the handlers. All else is as on this machine.
func (t *tryFlags) onNode(ctx context.Context, command *cobra.Command, args []string, node remote.Node) (err error) {
	if t.options.Labels == nil {
		t.options.Labels, err = node.Labels(ctx)
		if err != nil {
			return err
		}
	}
	configurations, err := t.load(command, args)
	if err != nil {
		return err
	}
	var queries []scan.Query
	for _, c := range configurations {
		handler := &c.Spec.DiscoveryHandler
		if t.options.Handlers[handler.Name] != nil && labels.SelectorFromSet(c.Spec.NodeSelector).Matches(labels.Set(t.options.Labels)) {
			queries = append(queries, scan.NewQuery(handler.Name, discovery.NewRequest(handler)))
		}
	}
	replay, err := remote.NewReplay(ctx, node, queries)
	if err != nil {
		return err
	}
	t.options.Handlers = replay.Handlers(t.options.Handlers)
	group, ctx := errgroup.WithContext(ctx)
	ctx, stop := context.WithCancel(ctx)
	group.Go(async.Guarded(func() error {
		defer stop()
		return t.show(ctx, command, configurations)
	}))
	group.Go(async.Guarded(func() error {
		for t.watch && async.Sleep(ctx, askAgainAfter, nil) {
			if err := replay.Renew(ctx); err != nil && ctx.Err() == nil {
				return err
			}
		}
		return nil
	}))
	return group.Wait()
}

func (t *tryFlags) show(ctx context.Context, command *cobra.Command, configurations []api.Configuration) error {
	printer := printer{out: command.OutOrStdout(), watch: t.watch}
	var last try.View
	var printErr error
	err := try.Run(ctx, t.options, configurations, func(view try.View) bool {
		if t.output.isData() {
			printErr = writeData(printer.out, t.output, view, t.watch)
		} else {
			printer.text(view, last)
		}
		last = view
		// A failed scan may pass, but nothing fixes a refused Configuration.
		return t.watch && printErr == nil && !slices.ContainsFunc(view.Configurations, func(c try.Configuration) bool {
			return c.Reason == api.ReasonInvalid || c.Reason == api.ReasonNoHandler
		})
	})
	switch {
	case errors.Is(err, context.Canceled) && t.watch:
		return nil
	case errors.Is(err, try.ErrSlow):
		return fmt.Errorf("%w; raise --timeout, which is %s", err, t.options.Patience)
	case err != nil || printErr != nil:
		return errors.Join(err, printErr)
	}
	for _, c := range last.Configurations {
		if c.Reason != try.NotSelected && c.Reason.Failed() {
			say(command.ErrOrStderr(), "error: Configuration %s: %s", c.Key, c.Message)
			err = errReported
		}
	}
	return err
}

// load returns the Configurations that applying the files would leave, if all are valid.
func (t *tryFlags) load(command *cobra.Command, args []string) ([]api.Configuration, error) {
	all, err := t.check(command, args, t.options.Handlers)
	if err != nil {
		return nil, err
	}
	stderr := command.ErrOrStderr()
	for _, problem := range all.Problems {
		say(stderr, "%s", problem)
	}
	if all.Problems.Errors() > 0 {
		return nil, errReported
	}
	if len(all.Configurations) == 0 {
		return nil, fmt.Errorf("there is no Configuration, only %s", text.Count(all.Skipped, "other object"))
	}
	var configurations []api.Configuration
	for _, loaded := range all.Configurations {
		c := loaded.Object
		if (len(c.Spec.NodeSelector) > 0 || c.Spec.SharingScope != "") && t.options.Labels == nil {
			say(stderr, "%s: note: nodeSelector and sharingScope are ignored without --node-labels", loaded.Place())
			c.Spec.NodeSelector, c.Spec.SharingScope = nil, ""
		}
		properties := c.Spec.DiscoveryHandler.DiscoveryProperties
		if t.host.node != "" && slices.ContainsFunc(properties, func(p api.DiscoveryProperty) bool { return !scan.Carries(p) }) {
			say(stderr, "%s: note: discoveryProperties that may hold a login are not sent to the node", loaded.Place())
		} else if slices.ContainsFunc(properties, func(p api.DiscoveryProperty) bool { return p.ValueFrom != nil }) {
			say(stderr, "%s: note: discoveryProperties with valueFrom are left out, as they need a cluster", loaded.Place())
		}
		if i := slices.IndexFunc(configurations, func(other api.Configuration) bool { return other.Key() == c.Key() }); i >= 0 {
			configurations[i] = c
		} else {
			configurations = append(configurations, c)
		}
	}
	return configurations, nil
}
