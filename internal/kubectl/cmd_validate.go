package kubectl

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/petiole/petiole/internal/backend/plugin/offer"
	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/kubectl/validate"
	"github.com/petiole/petiole/pkg/discovery"
)

// input is the flags that validate shares with try.
type input struct{ paths, domains []string }

func (in *input) addFlags(command *cobra.Command) {
	command.Flags().StringArrayVarP(&in.paths, "filename", "f", nil, "a file, a directory of files, or - for standard input; may be repeated")
	command.Flags().StringSliceVar(&in.domains, "allowed-domains", offer.DefaultDomains(),
		"as given to the agent: the domains that spec.resourceName may use beside akri.sh")
}

// check takes the arguments for files too, so that -f *.yaml works.
func (in *input) check(command *cobra.Command, args []string, handlers discovery.Handlers) (validate.Result, error) {
	if len(in.paths)+len(args) == 0 {
		return validate.Result{}, errors.New("name a file with -f")
	}
	return validate.Files(slices.Concat(in.paths, args), command.InOrStdin(), handlers, in.domains)
}

func validateCommand() *cobra.Command {
	var in input
	var strict bool
	command := &cobra.Command{
		Use:   "validate -f FILE...",
		Short: "Check Configurations, and the workloads that use them",
		Long: `Checks Configurations as the API server and the agent would, and gives the line of each fault.
Workloads in the same input are checked against them, and other objects are skipped. A directory with a
kustomization is built first. The exit code is 1 if there is an error or, with --strict, a warning.`,
		Example: `  kubectl petiole validate -f zigbee.yaml -f examples/
  helm template ./chart | kubectl petiole validate --strict -f -`,
		RunE: func(command *cobra.Command, args []string) error {
			handlers, err := builtIn("/")
			if err != nil {
				return err
			}
			all, err := in.check(command, args, handlers)
			if err != nil {
				return err
			}
			out, faults := command.OutOrStdout(), all.Problems.Errors()
			for _, problem := range all.Problems {
				say(out, "%s", problem)
			}
			summary := fmt.Sprintf("%s checked: %s, %s", text.Count(len(all.Configurations), "Configuration"),
				text.Count(faults, "error"), text.Count(len(all.Problems)-faults, "warning"))
			if all.Workloads > 0 {
				summary += "; " + text.Count(all.Workloads, "workload") + " checked too"
			}
			if others := all.Skipped - all.Workloads; others > 0 {
				summary += "; " + text.Count(others, "other object") + " skipped"
			}
			say(out, "%s", summary)
			if faults > 0 || strict && len(all.Problems) > 0 {
				return errReported
			}
			return nil
		},
	}
	in.addFlags(command)
	command.Flags().BoolVar(&strict, "strict", false, "fail on warnings too")
	return command
}
