package kubectl

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/petiole/petiole/internal/discovery/scan"
	"github.com/petiole/petiole/internal/kubectl/remote"
	"github.com/petiole/petiole/pkg/kube"
)

// scanPatience is ample for a scan of the network, and soon over for a node that is down.
const scanPatience = 15 * time.Second

// whichHost is the flags that choose between this machine and a node of the cluster.
type whichHost struct {
	connection
	node, hostRoot string
	patience       time.Duration
}

func (w *whichHost) addFlags(command *cobra.Command, nodeUsage string, patience time.Duration) {
	w.connection = addConnectionFlags(command)
	addHostRoot(command, &w.hostRoot)
	command.Flags().StringVar(&w.node, "node", "", nodeUsage)
	command.Flags().DurationVar(&w.patience, "timeout", patience, "how long to wait for a scan")
	completeFlag(command, "node", w.completeNames("nodes"))
}

func (w *whichHost) check(command *cobra.Command) error {
	if w.patience <= 0 {
		return errors.New("--timeout must be above zero")
	}
	if !command.Flags().Changed("node") {
		return nil
	}
	if faults := validation.IsDNS1123Subdomain(w.node); len(faults) > 0 {
		return fmt.Errorf("--node %q: %s", w.node, faults[0])
	}
	if command.Flags().Changed("host-root") {
		return errors.New("--host-root is a directory of this machine, so it does not go with --node")
	}
	return nil
}

// withNode runs work with the agent that --node names.
func (w *whichHost) withNode(ctx context.Context, work func(context.Context, remote.Node) error) error {
	return w.withClient(ctx, func(ctx context.Context, client *kube.Client, _ string) error {
		return work(ctx, remote.Node{Client: client, Name: w.node, Patience: w.patience})
	})
}

// askHere answers for this machine, or for the copy of one at --host-root.
func (w *whichHost) askHere(ctx context.Context, question scan.Question) (scan.Answer, error) {
	handlers, err := builtIn(w.hostRoot)
	if err != nil {
		return scan.Answer{}, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, w.patience, fmt.Errorf("--timeout is %s", w.patience))
	defer cancel()
	return scan.Host{Root: w.hostRoot, Handlers: handlers}.Answer(ctx, question)
}
