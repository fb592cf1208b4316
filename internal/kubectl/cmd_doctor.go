package kubectl

import (
	"cmp"
	"context"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/petiole/petiole/internal/base/version"
	"github.com/petiole/petiole/internal/kubectl/doctor"
	"github.com/petiole/petiole/internal/kubectl/survey"
	"github.com/petiole/petiole/pkg/kube"
)

// doctorOutput is the output of doctor. Its JSON form is a public promise.
type doctorOutput struct {
	Results []doctor.Result `json:"findings"`
	Unread  []string        `json:"unread,omitempty"`
}

func doctorCommand() *cobra.Command {
	var output format
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Check Petiole's installation",
		Long: `Checks the CRDs, the agents, the kubelet's paths, DRA, the controller, RBAC, the admission policies, the
versions, and what is left of Akri. It changes nothing. The exit code is 1 if a check fails or could not be made.`,
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
	}
	cluster := addConnectionFlags(command)
	output.addFlag(command, formatWide, formatJSON, formatYAML)
	command.RunE = func(command *cobra.Command, _ []string) error {
		return cluster.withClient(command.Context(), func(ctx context.Context, client *kube.Client, namespace string) error {
			install, err := survey.Install(ctx, client, namespace)
			if err != nil {
				return err
			}
			install.Plugin = version.String()
			return printChecks(command.OutOrStdout(), output, install)
		})
	}
	return command
}

func printChecks(out io.Writer, output format, install *doctor.Install) error {
	result := doctorOutput{install.Examine(), install.Unread()}
	if output.isData() {
		if err := writeData(out, output, result, false); err != nil {
			return err
		}
	} else {
		var rows [][]string
		for _, check := range result.Results {
			rows = append(rows, []string{string(check.State), check.Check, check.Message})
			if check.Next != "" {
				rows = append(rows, []string{"", "", "Next: " + check.Next})
			}
		}
		(&table{out: out}).print(rows...)
	}
	if output.isWide() {
		rows := [][]string{{"NODE", "POD", "VERSION", "AGENT"}}
		for _, agent := range install.Agents() {
			row := []string{agent.Name, "<none>", "<none>", cmp.Or(agent.Trouble, "works")}
			if agent.Pod != nil {
				row[1] = agent.Pod.Namespace + "/" + agent.Pod.Name
			}
			if agent.Status != nil {
				row[2] = agent.Status.Status.Version
			}
			rows = append(rows, row)
		}
		say(out, "")
		(&table{out: out}).print(rows...)
	}
	if slices.ContainsFunc(result.Results, func(r doctor.Result) bool { return r.State == doctor.Failed || r.State == doctor.Unknown }) {
		return errReported
	}
	return nil
}
