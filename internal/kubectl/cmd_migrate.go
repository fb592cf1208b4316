package kubectl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/petiole/petiole/internal/kubectl/migrate"
	"github.com/petiole/petiole/pkg/kube"
)

func migrateCommand() *cobra.Command {
	var options migrate.Options
	var output format
	command := &cobra.Command{
		Use:   "migrate",
		Short: "Move a running cluster from Akri to Petiole, or back",
		Long: `Reports what would behave differently, how far each node is, and the next step. It changes nothing
without --apply. With it, it saves a backup and makes the changes that are safe by now; run it as often as you like.`,
		Example: `  kubectl petiole migrate
  kubectl petiole migrate --apply --node edge-1
  kubectl petiole migrate --back`,
		Args: cobra.NoArgs,
	}
	cluster, flags := addConnectionFlags(command), command.Flags()
	output.addFlag(command, formatJSON, formatYAML)
	flags.BoolVar(&options.Apply, "apply", false, "save a backup, and make the planned changes")
	flags.BoolVar(&options.Back, "back", false, "go from Petiole to Akri")
	flags.StringSliceVar(&options.Nodes, "node", nil, "with --apply, stop one agent on this node and start the other; may be repeated")
	flags.BoolVar(&options.Force, "force", false, "move nodes in spite of blockers, and of steps that are not vital")
	flags.DurationVar(&options.Timeout, "timeout", 3*time.Minute, "how long an agent may take to stop, or to get ready")
	flags.StringVar(&options.Backup, "backup", "", "a new `directory` for the backup (default: petiole-backup-<time>)")
	flags.BoolVar(&options.BackupValues, "backup-values", false, "keep inline discoveryProperties in the backup, though they may be passwords")
	command.RunE = func(command *cobra.Command, _ []string) (err error) {
		if err := checkMigrateFlags(command, options); err != nil {
			return err
		}
		options.Handlers, err = builtIn("/")
		if err != nil {
			return err
		}
		options.Backup = cmp.Or(options.Backup, "petiole-backup-"+time.Now().UTC().Format("20060102-150405.000"))
		options.Tell = func(line string) { say(command.ErrOrStderr(), "%s", line) }
		var report migrate.Report
		err = cluster.withClient(command.Context(), func(ctx context.Context, client *kube.Client, _ string) (err error) {
			options.Client = client
			report, err = migrate.Run(ctx, options)
			return err
		})
		if err != nil {
			return err
		}
		if output.isData() {
			return writeData(command.OutOrStdout(), output, report, false)
		}
		printMigration(command.OutOrStdout(), report)
		return nil
	}
	return command
}

func checkMigrateFlags(command *cobra.Command, options migrate.Options) error {
	for _, name := range []string{"node", "force", "timeout", "backup", "backup-values"} {
		if command.Flags().Changed(name) && !options.Apply {
			return fmt.Errorf("--%s needs --apply", name)
		}
	}
	switch {
	case command.Flags().Changed("namespace"):
		return errors.New("migrate covers every namespace, since agents do; leave out --namespace")
	case command.Flags().Changed("node") && len(options.Nodes) == 0:
		return errors.New("--node needs a name")
	case options.Timeout <= 0:
		return errors.New("--timeout must be above zero")
	}
	return nil
}

func printMigration(out io.Writer, report migrate.Report) {
	var lines []string
	for _, finding := range report.Findings {
		lines = append(lines, fmt.Sprintf("%s: %s: %s", finding.Severity, finding.Object, finding.Message))
	}
	printSection(out, "Findings:", lines)

	rows := [][]string{{"NODE", "AGENT", "LABEL", "DEVICES", "ADOPTED", "CLAIMS"}}
	for _, node := range report.Nodes {
		rows = append(rows, []string{
			node.Name, string(node.Agent), cmp.Or(string(node.Label), "-"), strconv.Itoa(node.Devices), strconv.Itoa(node.Adopted), strconv.Itoa(node.Claims),
		})
	}
	(&table{out: out}).print(rows...)
	say(out, "")

	printSection(out, "With --apply:", report.Planned)
	lines = nil
	for _, pod := range report.Restart {
		lines = append(lines, pod.String())
	}
	printSection(out, "Pods that must restart once their node runs Akri, since Petiole granted their device:", lines)
	say(out, "Next: %s", cmp.Or(report.Next, "nothing; the migration is complete"))
}

func printSection(out io.Writer, title string, lines []string) {
	if len(lines) == 0 {
		return
	}
	say(out, "%s", title)
	for _, line := range lines {
		say(out, "  %s", line)
	}
	say(out, "")
}
