package kubectl

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/util/retry"

	"github.com/petiole/petiole/internal/contract"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

type dismiss struct {
	connection
	all bool
	out io.Writer
}

func dismissCommand() *cobra.Command {
	var d dismiss
	command := &cobra.Command{
		Use:   "dismiss DEVICE... | configuration/NAME | --all",
		Short: "Forget lost devices that are gone for good",
		Long:  "Takes devices off the list of lost ones, which ends their alerts. A device that comes back and is lost again is listed again.",
		Example: `  kubectl petiole dismiss cam-03b7c1
  kubectl petiole dismiss configuration/cam`,
		RunE: d.run,
	}
	d.connection = addConnectionFlags(command)
	command.Flags().BoolVar(&d.all, "all", false, "dismiss every lost device of the namespace")
	command.ValidArgsFunction = cobra.NoFileCompletions
	return command
}

func (d *dismiss) run(command *cobra.Command, args []string) error {
	if d.all == (len(args) > 0) {
		return errors.New("name lost devices or configuration/NAME, or else give --all; kubectl petiole devices lists them")
	}
	d.out = command.OutOrStdout()
	return d.withClient(command.Context(), func(ctx context.Context, client *kube.Client, namespace string) error {
		configs, err := client.Configurations().List(ctx, kube.Selector{Namespace: namespace})
		if err != nil && len(configs) == 0 {
			return fmt.Errorf("cannot list Configurations: %w", err)
		}
		chosen, err := d.choose(configs, args, namespace)
		if err != nil {
			return err
		}
		if len(chosen) == 0 {
			say(d.out, "There is no lost device to dismiss.")
		}
		for _, key := range slices.SortedFunc(maps.Keys(chosen), api.Key.Compare) {
			if err := annotateDismissed(ctx, client.Configurations(), key, chosen[key]); err != nil {
				return fmt.Errorf("cannot annotate Configuration %s: %w", key, err)
			}
			for _, lost := range chosen[key] {
				say(d.out, "%s dismissed", lost.Name)
			}
		}
		return nil
	})
}

// choose returns the named losses by Configuration. One wrong name dismisses nothing.
func (d *dismiss) choose(configs []api.Configuration, args []string, namespace string) (map[api.Key][]api.DeviceRecord, error) {
	chosen, unmatched := map[api.Key][]api.DeviceRecord{}, slices.Clone(args)
	for i := range configs {
		config := &configs[i]
		namesConfig := func(arg string) bool {
			kind, name, _ := strings.Cut(arg, "/")
			return kindOf(kind) == kindConfiguration && name == config.Name
		}
		unmatched = slices.DeleteFunc(unmatched, namesConfig)
		for _, lost := range contract.LostDevices(config) {
			if d.all || slices.ContainsFunc(args, namesConfig) || slices.Contains(args, lost.Name) {
				chosen[config.Key()] = append(chosen[config.Key()], lost)
				unmatched = slices.DeleteFunc(unmatched, func(arg string) bool { return arg == lost.Name })
			}
		}
	}
	if len(unmatched) > 0 {
		return nil, fmt.Errorf("%q is neither a lost device nor configuration/NAME in namespace %s; kubectl petiole devices lists them", unmatched[0], namespace)
	}
	return chosen, nil
}

// annotateDismissed also drops the entries that the controller has acted on, so that the annotation does not grow.
func annotateDismissed(ctx context.Context, resource kube.Resource[api.Configuration], key api.Key, losses []api.DeviceRecord) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		config, err := resource.Get(ctx, key)
		if err != nil {
			return err
		}
		dismissals := contract.DismissalsOf(config)
		maps.DeleteFunc(dismissals, func(name string, until time.Time) bool {
			return !until.IsZero() && name != "*" &&
				!slices.ContainsFunc(config.Status.LostDevices, func(lost api.DeviceRecord) bool { return lost.Name == name })
		})
		for _, lost := range losses {
			dismissals.Add(lost.Name, lost.LastSeen.UTC())
		}
		patch := kube.Object{}
		patch.Set(config.ResourceVersion, "metadata", "resourceVersion")
		patch.Set(dismissals.String(), "metadata", "annotations", contract.DismissedAnnotation)
		return resource.MergePatch(ctx, key, patch.JSON(), "")
	})
}
