package kubectl

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/petiole/petiole/internal/backend/plugin/offer"
	"github.com/petiole/petiole/internal/contract"
	"github.com/petiole/petiole/internal/kubectl/convert"
	"github.com/petiole/petiole/internal/kubectl/manifest"
)

const whichDomain = "generic-device-plugin's default domain is squat.ai or devic.es, depending on its version"

var errNoDomain = errors.New("the input names no domain, and " + whichDomain + "; set --domain to what your pods' resources have before the /")

type convertFlags struct {
	files, configs, devices []string
	pluginDirectory         string
	options                 convert.Options
}

func convertCommand() *cobra.Command {
	var c convertFlags
	command := &cobra.Command{
		Use:   "convert (-f FILE... | --device DEVICE...) [--domain DOMAIN]",
		Short: "Turn the settings of generic-device-plugin or smarter-device-manager into Configurations",
		Long: `Prints Configurations that keep the plugin's resource names, so that no pod has to change. It reads flags,
config files, a DaemonSet with its ConfigMap, a HelmRelease, chart values and MicroShift's config. Whatever works
differently gets a warning. After an error nothing is printed, and the exit code is 1.`,
		Example: `  kubectl -n kube-system get daemonsets,configmaps -o yaml | kubectl petiole convert -f - --domain squat.ai
  kubectl petiole convert -f kubernetes/apps/generic-device-plugin/
  kubectl petiole convert --domain devic.es --device '{"name": "fuse", "groups": [{"count": 10, "paths": [{"path": "/dev/fuse"}]}]}'`,
		RunE: c.run,
	}
	flags := command.Flags()
	flags.StringArrayVarP(&c.files, "filename", "f", nil, "a file, a directory with its subdirectories, or - for standard input; may be repeated")
	flags.StringArrayVar(&c.devices, "device", nil, "a device, as given to the plugin; may be repeated")
	flags.StringVar(&c.options.Domain, "domain", "", "the domain of the resource names (default: the input's, or else you are asked)")
	flags.StringVarP(&c.options.Namespace, "namespace", "n", "", "the Configurations' namespace (default: none is written)")
	flags.StringSliceVar(&c.options.AllowedDomains, "allowed-domains", offer.DefaultDomains(), "as given to the agent; another domain gets a warning")
	// The rest of the plugin's flags, so that its command line can be pasted.
	flags.StringArrayVar(&c.configs, "config", nil, "")
	flags.StringVar(&c.pluginDirectory, "plugin-directory", "", "")
	flags.String("listen", "", "")
	flags.String("log-level", "", "")
	for _, name := range []string{"config", "plugin-directory", "listen", "log-level"} {
		flags.Lookup(name).Hidden = true
	}
	return command
}

func (c *convertFlags) run(command *cobra.Command, args []string) (err error) {
	if namespace := c.options.Namespace; namespace != "" {
		if err := contract.ValidateNamespaces([]string{namespace}); err != nil {
			return fmt.Errorf("--namespace: %w", err)
		}
	}
	c.options.Handlers, err = builtIn("/")
	if err != nil {
		return err
	}
	var in convert.Input
	in.Add(manifest.Files{Stdin: command.InOrStdin(), Tree: true}.Read(slices.Concat(c.files, c.configs, args)...))
	for i, device := range c.devices {
		in.AddDevice(fmt.Sprintf("--device #%d", i+1), device)
	}
	in.SetPluginDirectory(c.pluginDirectory)
	c.options.AskDomain = func() (string, error) { return askDomain(command) }
	result, err := in.Convert(c.options)
	for _, problem := range result.Problems {
		say(command.ErrOrStderr(), "%s", problem)
	}
	if err != nil {
		return err
	}
	if result.Manifest == "" {
		return errReported
	}
	_, err = io.WriteString(command.OutOrStdout(), result.Manifest) // It is plain ASCII.
	return err
}

// askDomain offers no default, since a wrong guess would leave every pod Pending.
func askDomain(command *cobra.Command) (string, error) {
	keyboard, isFile := command.InOrStdin().(*os.File)
	if !isFile || !term.IsTerminal(int(keyboard.Fd())) {
		return "", errNoDomain
	}
	fmt.Fprint(command.ErrOrStderr(), whichDomain+".\nWhich domain do your pods' resources have before the /? ")
	var answer string
	err := interruptible(command.Context(), func() error {
		line, _ := bufio.NewReader(keyboard).ReadString('\n') // Any failure is no answer.
		answer = strings.TrimSpace(line)
		return nil
	})
	if err != nil || answer == "" {
		return "", errNoDomain
	}
	return answer, nil
}
