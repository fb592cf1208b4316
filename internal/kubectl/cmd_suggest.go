package kubectl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"runtime"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/petiole/petiole/internal/discovery/scan"
	"github.com/petiole/petiole/internal/discovery/scan/suggest"
	"github.com/petiole/petiole/internal/discovery/scan/unit"
	"github.com/petiole/petiole/internal/kubectl/remote"
	"github.com/petiole/petiole/pkg/api"
)

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

type suggestFlags struct {
	whichHost
	name string
}

func suggestCommand() *cobra.Command {
	var s suggestFlags
	command := &cobra.Command{
		Use:   "suggest DEVICE",
		Short: "Print a Configuration and a workload for one device",
		Long: `Prints a Configuration that matches the device and no other, and a Deployment that gets it. Comments say where
the rule cannot be exact. DEVICE is a device file, or the ids, serial, port or address that scan shows.`,
		Example: `  kubectl petiole suggest --node edge 10c4:ea60 --name zigbee > zigbee.yaml
  kubectl petiole suggest /dev/ttyUSB0`,
		RunE: s.run,
	}
	s.addFlags(command, "the node that has the device (default: this machine, with no cluster)", scanPatience)
	command.Flags().StringVar(&s.name, "name", "", "the Configuration's name (default: after the device, and the node that has it)")
	return command
}

func (s *suggestFlags) run(command *cobra.Command, args []string) error {
	if len(args) != 1 || args[0] == "" {
		return fmt.Errorf("name one device, as in %s /dev/ttyUSB0", command.CommandPath())
	}
	if faults := validation.IsDNS1123Subdomain(s.name); s.name != "" && len(faults) > 0 {
		return fmt.Errorf("--name %q: %s", s.name, faults[0])
	}
	if err := s.check(command); err != nil {
		return err
	}
	var e example
	var err error
	if s.node == "" {
		e.Suggestion, err = s.here(command.Context(), args[0])
	} else {
		err = s.withNode(command.Context(), func(ctx context.Context, node remote.Node) error { return e.ask(ctx, node, args[0]) })
	}
	if err != nil {
		return err
	}
	e.name = cmp.Or(s.name, e.defaultName(s.node))
	if command.Flags().Changed("namespace") {
		e.namespace, _ = command.Flags().GetString("namespace")
	}
	e.print(command.OutOrStdout())
	return nil
}

func (s *suggestFlags) here(ctx context.Context, device string) (suggest.Suggestion, error) {
	answer, err := s.askHere(ctx, scan.Question{Suggest: device})
	_, absent := errors.AsType[suggest.AbsentError](err)
	noSysfs := s.hostRoot == "/" && runtime.GOOS != "linux"
	switch {
	case err == nil:
		return *answer.Suggestion, nil
	case suggest.IsIDs(device) && (absent || noSysfs):
		return suggest.ForAbsent(device), nil
	case s.hostRoot == "/":
		err = fmt.Errorf("%w; this looked at this machine, and --node NODE looks at a node", err)
	}
	return suggest.Suggestion{}, err
}

func nameFor(device string) string {
	const longest = 40
	name := notInName.ReplaceAllString(strings.ToLower(device), "-")
	name = strings.Trim(name[:min(len(name), longest)], "-")
	if name == "" || name[0] <= '9' {
		return strings.TrimSuffix("device-"+name, "-")
	}
	return name
}

// example is what suggest prints. It is written line by line for the sake of its comments, with every word from a node quoted.
type example struct {
	suggest.Suggestion
	name, namespace string
	// hostname is the label of the node that the Configuration keeps to, if any.
	hostname string
}

func (e *example) ask(ctx context.Context, node remote.Node, device string) error {
	answer, err := node.Ask(ctx, scan.Question{Suggest: device})
	if err != nil {
		return err
	}
	if answer.Suggestion == nil || len(validation.IsCIdentifier(answer.Suggestion.Variable)) > 0 {
		return fmt.Errorf("node %s gave no usable suggestion", node.Name)
	}
	e.Suggestion = *answer.Suggestion
	e.Device += " on " + node.Name
	if !e.Anonymous {
		return nil
	}
	labels, err := node.Labels(ctx)
	e.hostname = labels[corev1.LabelHostname]
	return err
}

// defaultName differs for like devices of two nodes, since applying the second suggestion would replace the first.
// A network device is the same from every node.
func (e *example) defaultName(node string) string {
	if node == "" || e.Handler == unit.ONVIF || e.Handler == unit.MDNS {
		return nameFor(e.Name)
	}
	return api.ShortName(nameFor(e.Name) + "-" + node)
}

func (e *example) print(out io.Writer) {
	for _, line := range append(e.configuration(), e.deployment()...) {
		say(out, "%s", line)
	}
}

func (e *example) metadata() []string {
	lines := []string{"metadata:", fmt.Sprintf("  name: %q", e.name)} // Unquoted, /dev/null would have no name.
	if e.namespace != "" {
		lines = append(lines, fmt.Sprintf("  namespace: %q", e.namespace))
	}
	return lines
}

func (e *example) configuration() []string {
	lines := []string{fmt.Sprintf("# For %s. Pods request it with resources.limits: {%s: 1}", e.Device, api.PooledResource(e.name))}
	if e.HasFile {
		lines = append(lines, "# Any user of the pod can open it. On a runtime without CDI, kubectl petiole try says who can.")
	}
	for _, note := range e.Notes {
		lines = append(lines, "# Note: "+note+".")
	}
	lines = append(lines, "apiVersion: "+api.APIVersion, "kind: "+api.KindConfiguration)
	lines = append(lines, e.metadata()...)
	lines = append(lines, "spec:", "  discoveryHandler:", "    name: "+nameFor(e.Handler), "    discoveryDetails: |")
	for line := range strings.SplitSeq(strings.TrimSpace(e.Details), "\n") {
		lines = append(lines, "      "+line)
	}
	if e.VFIO {
		lines = append(lines, "    discoveryProperties:", `    - {name: vfioPassthrough, value: "true"}`)
	}
	if e.hostname != "" {
		lines = append(lines, "  # The rule cannot tell it from its like on another node. Remove this to use those too, or to move it.",
			fmt.Sprintf("  nodeSelector: {%s: %q}", corev1.LabelHostname, e.hostname))
	}
	if e.ContainerPath != "" {
		lines = append(lines, "  # The path in the container, whatever number the host gives the port.", fmt.Sprintf("  containerPath: %q", e.ContainerPath))
	}
	lines = append(lines, "  # How many containers may have the device at once.", "  capacity: 1")
	if e.HasFile {
		lines = append(lines,
			"  # The controller evicts a pod whose device moves to another node or stays unplugged, or that cannot follow a re-plug.",
			"  strandedPods: {evict: true}")
	}
	return lines
}

func (e *example) deployment() []string {
	// It does not open the file: that would reset some boards, and arm a watchdog.
	show := fmt.Sprintf(`echo "$%s"`, e.Variable)
	if e.HasFile {
		show = fmt.Sprintf(`ls -lL "$%s"`, e.Variable)
	}
	label := strings.TrimRight(e.name[:min(len(e.name), validation.LabelValueMaxLength)], ".-")
	lines := append([]string{"---", "apiVersion: apps/v1", "kind: Deployment"}, e.metadata()...)
	lines = append(lines, strings.Split(fmt.Sprintf(deploymentSpec, label, e.Variable, show, api.PooledResource(e.name)), "\n")...)
	if e.HostNetwork {
		lines = append(lines, "      # A pod reaches the node's network interfaces only with this.", "      hostNetwork: true")
	}
	return lines
}

const deploymentSpec = `spec:
  # A rolling update would wait forever, since the old pod holds the only slot.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: %[1]q}
  template:
    metadata:
      labels: {app: %[1]q}
    spec:
      containers:
        - name: main
          # Put your own image and command here. The variable %[2]s has the device.
          image: busybox:1
          command:
            - sh
            - -ec
            - |
              %[3]s
              trap 'exit 0' TERM
              sleep 2147483647 & wait
          resources:
            limits:
              %[4]s: 1
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}`
