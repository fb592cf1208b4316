package kubectl

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/petiole/petiole/internal/kubectl/suggest"
	"github.com/petiole/petiole/pkg/api"
)

var (
	notInName = regexp.MustCompile(`[^a-z0-9]+`)
	// A program is configured with a serial port's path, so that path must not change when the kernel renumbers
	// the port. Other device files keep the host's names, which libraries look up in sysfs.
	serialPort = regexp.MustCompile(`^/dev/(?:tty(?:USB|ACM)\d+$|serial/)`)
)

func suggestCommand() *cobra.Command {
	var hostRoot, name string
	command := &cobra.Command{
		Use:     "suggest DEVICE",
		Short:   "Print a Configuration for one of this machine's devices",
		Long:    "Prints a Configuration that matches the device, and no other that is plugged in now.",
		Example: "  kubectl petiole suggest /dev/ttyUSB0 --name zigbee > zigbee.yaml",
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) != 1 {
				return fmt.Errorf("name one device, as in %s /dev/ttyUSB0", command.CommandPath())
			}
			device := path.Clean(args[0])
			name = cmp.Or(name, nameFor(device))
			if faults := validation.IsDNS1123Subdomain(name); len(faults) > 0 {
				return fmt.Errorf("--name %q: %s", name, faults[0])
			}
			suggestion, err := suggest.For(hostRoot, device)
			if err != nil {
				return err
			}
			for _, line := range configurationLines(name, device, suggestion) {
				say(command.OutOrStdout(), "%s", line)
			}
			return nil
		},
	}
	addHostRoot(command, &hostRoot)
	command.Flags().StringVar(&name, "name", "", "the Configuration's name (default: after the device)")
	return command
}

func nameFor(device string) string {
	const longest = 40
	name := notInName.ReplaceAllString(strings.ToLower(path.Base(device)), "-")
	name = strings.Trim(name[:min(len(name), longest)], "-")
	if name == "" || name[0] <= '9' {
		return strings.TrimSuffix("device-"+name, "-")
	}
	return name
}

func configurationLines(name, device string, suggestion suggest.Suggestion) []string {
	lines := []string{fmt.Sprintf("# For %s. Pods request it with resources.limits: {%s: 1}", device, api.PooledResource(name))}
	lines = append(lines, "# Any user of the pod can open it. On a runtime without CDI, kubectl petiole try says who can.")
	for _, note := range suggestion.Notes {
		lines = append(lines, "# Note: "+note+".")
	}
	lines = append(lines,
		"apiVersion: "+api.APIVersion,
		"kind: "+api.KindConfiguration,
		"metadata:",
		fmt.Sprintf("  name: %q", name), // Unquoted, /dev/null would have no name.
		"spec:",
		"  discoveryHandler:",
		"    name: "+suggestion.Handler,
		"    discoveryDetails: |",
	)
	for line := range strings.SplitSeq(strings.TrimSpace(suggestion.Details), "\n") {
		lines = append(lines, "      "+line)
	}
	if serialPort.MatchString(device) {
		lines = append(lines, "  # The path in the container, whatever number the host gives the port.", fmt.Sprintf("  containerPath: %q", device))
	}
	return append(lines, "  # How many containers may have the device at once.", "  capacity: 1")
}
