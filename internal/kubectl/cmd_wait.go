package kubectl

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/internal/kubectl/survey"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

var errTimedOut = errors.New("timed out")

type wait struct {
	connection
	output  format
	timeout time.Duration
	devices int

	progress io.Writer
	started  time.Time
	last     diagnose.Diagnosis
	// since is when last got its reason.
	since time.Time
}

func waitCommand() *cobra.Command {
	var w wait
	command := &cobra.Command{
		Use:   "wait configuration/NAME",
		Short: "Wait until a Configuration offers a device, and its brokers run",
		Long: `Waits for the Configuration's present spec, and shows progress on standard error. The exit code is 0 once it
works. It is 1, with the cause, as soon as a failure is known to last, or else at the timeout.`,
		Example: `  kubectl apply -f zigbee.yaml && kubectl petiole wait configuration/zigbee
  kubectl petiole wait configuration/cameras --devices 4 --timeout 5m`,
		RunE: w.run,
	}
	w.connection = addConnectionFlags(command)
	w.output.addFlag(command, formatWide, formatJSON, formatYAML)
	command.Flags().DurationVar(&w.timeout, "timeout", 2*time.Minute, "how long to wait")
	command.Flags().IntVar(&w.devices, "devices", 1, "how many devices to wait for; spec.minDevices counts if it is more")
	command.ValidArgsFunction = w.completeSubject(kindConfiguration)
	return command
}

func (w *wait) run(command *cobra.Command, args []string) error {
	named, err := parseSubject(args, kindConfiguration)
	switch {
	case err != nil:
		return err
	case w.timeout <= 0:
		return errors.New("--timeout must be above zero; to look once, use kubectl petiole why")
	case w.devices < 0:
		return errors.New("--devices must not be negative")
	}
	w.progress, w.started = command.ErrOrStderr(), time.Now()
	err = w.withClient(command.Context(), func(ctx context.Context, client *kube.Client, namespace string) error {
		// Cancel rather than set a deadline, which kube would report as an API server that does not answer.
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		defer time.AfterFunc(w.timeout, func() { cancel(errTimedOut) }).Stop()
		key := api.Key{Namespace: namespace, Name: named.name}
		return survey.OfConfiguration(client, key).Follow(ctx, func(cluster *diagnose.Cluster) error {
			return w.consider(cluster.Configuration(key, w.devices), cluster.Now)
		})
	})
	switch {
	case errors.Is(err, errTimedOut) && w.since.IsZero():
		return errors.New("no answer from the API server within --timeout")
	case errors.Is(err, errTimedOut):
		say(w.progress, "error: timed out after %s", w.timeout)
	case err != nil && command.Context().Err() != nil:
		return errors.New("interrupted")
	case err != nil:
		return err
	}
	return printDiagnosis(command.OutOrStdout(), w.output, w.last)
}

func (w *wait) consider(d diagnose.Diagnosis, now time.Time) error {
	before := w.last
	w.last = d
	if d.Reason != before.Reason {
		w.since = now
	}
	if d.State == diagnose.OK || d.State == diagnose.Failed && d.GiveUpAfter == 0 || d.GiveUpAfter > 0 && now.Sub(w.since) >= d.GiveUpAfter {
		return survey.ErrStop
	}
	// Every new Configuration is unreported for a moment, so use a milder message.
	if message := d.Message; message != before.Message {
		if d.Reason == diagnose.NotReported {
			message = "No agent has reported on it yet."
		}
		say(w.progress, "%5.1fs  %s", now.Sub(w.started).Seconds(), message)
	}
	return nil
}
