package kubectl

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/internal/kubectl/survey"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

func whyCommand() *cobra.Command {
	var output format
	kinds := []string{kindPod, kindConfiguration, kindDeployment}
	command := &cobra.Command{
		Use:   "why POD | configuration/NAME | deployment/NAME",
		Short: "Say why a pod has no device, or a Configuration does not work",
		Long:  "Gives one diagnosis, and the next step. The exit code is 0 if nothing is wrong, and 1 otherwise.",
		Example: `  kubectl petiole why zigbee-6d5f7c9b8-x2x4q
  kubectl petiole why configuration/zigbee -o wide`,
	}
	cluster := addConnectionFlags(command)
	output.addFlag(command, formatWide, formatJSON, formatYAML)
	command.ValidArgsFunction = cluster.completeSubject(kinds...)
	command.RunE = func(command *cobra.Command, args []string) error {
		named, err := parseSubject(args, kinds...)
		if err != nil {
			return err
		}
		return cluster.withClient(command.Context(), func(ctx context.Context, client *kube.Client, namespace string) error {
			d, err := explain(ctx, client, named.kind, api.Key{Namespace: namespace, Name: named.name})
			if err != nil {
				return err
			}
			return printDiagnosis(command.OutOrStdout(), output, d)
		})
	}
	return command
}

func explain(ctx context.Context, client *kube.Client, kind string, key api.Key) (diagnose.Diagnosis, error) {
	lists := survey.OfWorkloads(client, key.Namespace)
	if kind == kindConfiguration {
		lists = survey.OfConfiguration(client, key)
	}
	cluster, err := lists.Read(ctx)
	if err != nil {
		return diagnose.Diagnosis{}, err
	}
	switch kind {
	case kindConfiguration:
		return cluster.Configuration(key, 1), nil
	case kindPod:
		var pod *corev1.Pod
		pod, err = kube.NewResource[corev1.Pod](client, survey.Resource("pods")).Get(ctx, key)
		if err == nil {
			return cluster.Pod(pod), nil
		}
	default:
		var deployment *appsv1.Deployment
		deployment, err = kube.NewResource[appsv1.Deployment](client, survey.Resource("deployments")).Get(ctx, key)
		if err == nil {
			return cluster.Deployment(deployment), nil
		}
	}
	if apierrors.IsNotFound(err) {
		err = fmt.Errorf("namespace %s has no %s %s%s", key.Namespace, kind, key.Name, otherKindsHint(cluster, key))
	}
	return diagnose.Diagnosis{}, err
}

// otherKindsHint suggests objects of other kinds that have the name, for a user who left out the kind.
func otherKindsHint(cluster *diagnose.Cluster, key api.Key) string {
	var others []string
	if slices.ContainsFunc(cluster.Deployments, func(d appsv1.Deployment) bool { return d.Name == key.Name }) {
		others = append(others, kindDeployment+"/"+key.Name)
	}
	if slices.ContainsFunc(cluster.Configurations, func(c api.Configuration) bool { return c.Key() == key }) {
		others = append(others, kindConfiguration+"/"+key.Name)
	}
	if others == nil {
		return ""
	}
	return "; did you mean " + strings.Join(others, " or ") + "?"
}

// printDiagnosis prints a diagnosis, and fails unless it is OK.
func printDiagnosis(out io.Writer, output format, d diagnose.Diagnosis) error {
	if output.isData() {
		if err := writeData(out, output, d, false); err != nil {
			return err
		}
	} else {
		say(out, "%s %s: %s", d.Kind, d.Key, d.Reason)
		say(out, "%s", d.Message)
		if d.Next != "" {
			say(out, "Next: %s", d.Next)
		}
		sayUnread(out, d.Unread)
	}
	if output.isWide() && len(d.Devices) > 0 {
		columns := deviceColumns{namespaces: true, wide: true}
		rows := [][]string{columns.header()}
		for _, device := range d.Devices {
			rows = append(rows, columns.row(device))
		}
		say(out, "")
		(&table{out: out}).print(rows...)
	}
	if d.State != diagnose.OK {
		return errReported
	}
	return nil
}
