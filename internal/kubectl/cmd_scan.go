package kubectl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/discovery/scan"
	"github.com/petiole/petiole/internal/discovery/scan/unit"
	"github.com/petiole/petiole/internal/kubectl/remote"
	"github.com/petiole/petiole/internal/kubectl/survey"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// nodesAtOnce bounds the load on the API server.
const nodesAtOnce = 16

// scanOutput is the JSON form of scan.
type scanOutput struct {
	Units []scannedUnit `json:"units"`
	// Errors has a line for each node that was not scanned.
	Errors   []string `json:"errors,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

type scannedUnit struct {
	unit.Unit
	// Nodes are those that see it. Only a unit on the network has several.
	Nodes []string `json:"nodes"`
}

type scanFlags struct {
	whichHost
	list   scan.List
	output format
}

func scanCommand() *cobra.Command {
	var s scanFlags
	command := &cobra.Command{
		Use:   "scan",
		Short: "List what is plugged into the nodes, configured or not",
		Long: `Asks each node's agent, through the API server, and prints one row for each physical device.
With --host-root it lists this machine's instead, and needs no cluster. The exit code is 1 if a node does not answer.`,
		Example: `  kubectl petiole scan
  kubectl petiole scan --node edge --network`,
		Args: cobra.NoArgs,
		RunE: s.run,
	}
	s.addFlags(command, "scan only this node", scanPatience)
	command.Flags().BoolVar(&s.list.All, "all", false, "also list virtual devices, root hubs, bridges and controllers")
	command.Flags().BoolVar(&s.list.Network, "network", false, "also list ONVIF cameras and mDNS services")
	s.output.addFlag(command, formatWide, formatJSON, formatYAML)
	return command
}

func (s *scanFlags) run(command *cobra.Command, _ []string) error {
	if err := s.check(command); err != nil {
		return err
	}
	found := scanOutput{Units: []scannedUnit{}}
	var err error
	if command.Flags().Changed("host-root") {
		err = s.scanHere(command.Context(), &found)
	} else {
		err = s.withClient(command.Context(), func(ctx context.Context, client *kube.Client, _ string) error {
			return s.scanNodes(ctx, client, &found)
		})
	}
	if err != nil {
		return err
	}
	if s.output.isData() {
		err = writeData(command.OutOrStdout(), s.output, found, false)
	} else {
		s.print(command.OutOrStdout(), command.ErrOrStderr(), found)
	}
	for _, warning := range found.Warnings {
		say(command.ErrOrStderr(), "warning: %s", warning)
	}
	for _, failure := range found.Errors {
		say(command.ErrOrStderr(), "error: %s", failure)
		err = cmp.Or(err, errReported)
	}
	return err
}

func (s *scanFlags) scanHere(ctx context.Context, found *scanOutput) error {
	answer, err := s.askHere(ctx, scan.Question{List: &s.list})
	name, _ := os.Hostname() // The column is then empty.
	found.add(strings.ToLower(name), answer)
	return err
}

func (s *scanFlags) scanNodes(ctx context.Context, client *kube.Client, found *scanOutput) error {
	names, err := s.nodeNames(ctx, client)
	if err != nil {
		return err
	}
	answers, failures := make([]scan.Answer, len(names)), make([]error, len(names))
	var group errgroup.Group
	group.SetLimit(nodesAtOnce)
	for i, name := range names {
		group.Go(async.Guarded(func() error {
			answers[i], failures[i] = remote.Node{Client: client, Name: name, Patience: s.patience}.Ask(ctx, scan.Question{List: &s.list})
			return nil
		}))
	}
	if err := cmp.Or(group.Wait(), context.Cause(ctx)); err != nil {
		return err
	}
	// A refusal is the same for every node, and one line says it.
	if len(names) == 1 && failures[0] != nil || !slices.ContainsFunc(failures, func(err error) bool { return !apierrors.IsForbidden(err) }) {
		return failures[0]
	}
	for i, name := range names {
		if failures[i] != nil {
			found.Errors = append(found.Errors, failures[i].Error())
		}
		found.add(name, answers[i])
	}
	return nil
}

func (s *scanFlags) nodeNames(ctx context.Context, client *kube.Client) (names []string, err error) {
	if s.node != "" {
		return []string{s.node}, nil
	}
	agents, err := kube.NewResource[metav1.PartialObjectMetadata](client, survey.Resource("agentstatuses")).List(ctx, kube.Selector{})
	switch {
	case apierrors.IsForbidden(err):
		return nil, remote.ExplainRefusal(err)
	case apierrors.IsNotFound(err), err == nil && len(agents) == 0:
		return nil, errors.New("no agent has reported in this cluster; run kubectl petiole doctor")
	}
	for _, agent := range agents {
		names = append(names, agent.Name)
	}
	slices.Sort(names)
	return names, err
}

// add gives a unit on the network one row, however many nodes see it.
func (o *scanOutput) add(node string, answer scan.Answer) {
	for _, warning := range answer.Warnings {
		o.Warnings = append(o.Warnings, "node "+node+": "+warning)
	}
	for _, u := range answer.Units {
		at := -1
		if u.Shared() {
			at = slices.IndexFunc(o.Units, func(known scannedUnit) bool {
				return known.Bus == u.Bus && known.Serial == u.Serial && known.Port == u.Port
			})
		}
		if at < 0 {
			o.Units = append(o.Units, scannedUnit{Unit: u, Nodes: []string{node}})
			continue
		}
		known := &o.Units[at]
		known.Nodes = append(known.Nodes, node)
		known.Configurations = slices.Compact(slices.SortedFunc(slices.Values(slices.Concat(known.Configurations, u.Configurations)), api.Key.Compare))
	}
	slices.SortStableFunc(o.Units, func(a, b scannedUnit) int { return cmp.Compare(busOrder(a.Unit), busOrder(b.Unit)) })
}

// busOrder keeps each node's own devices together, ahead of the network's.
func busOrder(u unit.Unit) int { return slices.Index([]string{unit.ONVIF, unit.MDNS}, u.Bus) }

func (s *scanFlags) print(out, stderr io.Writer, found scanOutput) {
	if len(found.Units) == 0 {
		if len(found.Errors) == 0 {
			say(stderr, "No devices found. --all adds virtual ones, and --network cameras and mDNS services.")
		}
		return
	}
	const nameBytes, shown = 48, 2
	brief := func(words []string) string {
		if !s.output.isWide() && len(words) > shown {
			return fmt.Sprintf("%s,+%d", strings.Join(words[:shown], ","), len(words)-shown)
		}
		return strings.Join(words, ",")
	}
	rows := [][]string{{"NODE", "NAME", "BUS", "IDS", "SERIAL", "PORT", "FILES", "CONFIGURATION"}}
	for _, u := range found.Units {
		var configurations []string
		for _, key := range u.Configurations {
			configurations = append(configurations, key.String())
		}
		files := slices.Concat(u.Interfaces, u.Files)
		if !s.output.isWide() {
			u.Name = text.Cut(u.Name, nameBytes)
			if u.Bus == "usb" && len(files) > 1 {
				files = files[:len(files)-1] // Every unit has its raw file.
			}
		}
		row := []string{brief(u.Nodes), u.Name, u.Bus, u.IDs, u.Serial, u.Port, brief(files), strings.Join(configurations, ",")}
		for i := range row {
			row[i] = cmp.Or(row[i], "-")
		}
		rows = append(rows, row)
	}
	(&table{out: out}).print(rows...)
	say(stderr, "To use one: kubectl petiole suggest --node NODE followed by its file, ids, serial or port.")
}
