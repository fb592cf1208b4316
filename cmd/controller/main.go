// Command controller runs brokers, sums up status and cleans up, for the whole cluster.
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"flag"
	"io"
	"os"

	"github.com/petiole/petiole/internal/base/daemon"
	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/controller"
	"github.com/petiole/petiole/internal/discovery/builtin"
	"github.com/petiole/petiole/pkg/kube"
)

func main() { daemon.Main("controller", run) }

func run(ctx context.Context, args []string, getenv func(string) string, stdout, stderr io.Writer) error {
	var options controller.Options
	common := daemon.Flags{Listen: "127.0.0.1:9744"}
	flags := flag.NewFlagSet("controller", flag.ContinueOnError)
	flags.StringVar(&options.Namespace, "namespace", cmp.Or(getenv("POD_NAMESPACE"), "petiole-system"),
		"the namespace of the lease and of the agents' pods")
	flags.StringVar(&options.AgentSelector, "agent-selector", "app.kubernetes.io/name=petiole-agent",
		"the label selector of the agents' pods; empty if agents run outside pods")
	flags.StringVar(&options.Deployment, "deployment", "",
		"the controller's own Deployment; if that is deleted, the controller marks every status as it stops")
	flags.Func("namespaces", "the `namespaces` whose Configurations are served, with commas between (default: all)", func(value string) error {
		options.Namespaces = text.Split(value)
		return nil
	})
	log, err := common.Parse(flags, args, stdout, stderr)
	if log == nil {
		return err
	}
	host, _ := os.Hostname() // The random part tells processes apart even so.
	options.Log, options.Identity = log, host+"_"+rand.Text()
	options.Handlers, err = builtin.BuiltIn(builtin.Options{HostRoot: "/", Log: log})
	if err != nil {
		return err
	}
	config, err := kube.LoadConfig(common.Kubeconfig)
	if err != nil {
		return err
	}
	options.Client, err = kube.NewClient(config, log)
	if err != nil {
		return err
	}
	defer options.Client.Close()
	c, err := controller.New(options)
	if err != nil {
		return err
	}
	return common.Serve(ctx, c, log)
}
