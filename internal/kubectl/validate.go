package kubectl

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/petiole/petiole/internal/base/text"
)

func validateCommand() *cobra.Command {
	var in input
	command := &cobra.Command{
		Use:   "validate -f FILE...",
		Short: "Check the Configurations in files",
		Long: `Checks Configurations as the API server and the agent would, and gives the line of each fault.
Objects of other kinds are skipped. The exit code is 1 if there is an error, and 0 with warnings only.`,
		Example: `  kubectl petiole validate -f zigbee.yaml -f examples/
  helm template ./chart | kubectl petiole validate -f -`,
		RunE: func(command *cobra.Command, args []string) error {
			handlers, err := builtIn("/")
			if err != nil {
				return err
			}
			all, err := in.check(command.InOrStdin(), args, handlers)
			if err != nil {
				return err
			}
			out := command.OutOrStdout()
			for _, finding := range all.findings {
				say(out, "%s", finding)
			}
			summary := fmt.Sprintf("%s checked: %s, %s", text.Count(len(all.configurations), "Configuration"),
				text.Count(all.faults, "error"), text.Count(len(all.findings)-all.faults, "warning"))
			if all.skipped > 0 {
				summary += "; " + text.Count(all.skipped, "other object") + " skipped"
			}
			say(out, "%s", summary)
			if all.faults > 0 {
				return errReported
			}
			return nil
		},
	}
	in.addFlags(command)
	return command
}
