package kubectl

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/internal/kubectl/survey"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

func whyCommand() *cobra.Command {
	var output format
	kinds := []string{kindPod, kindConfiguration, kindDeployment, kindStatefulSet, kindDaemonSet, kindJob, kindNode}
	command := &cobra.Command{
		Use:   "why [POD | KIND/NAME]",
		Short: "Say why a workload has no device, or a Configuration or a node does not work",
		Long: `Gives one diagnosis, and the next step. KIND is pod, configuration, deployment, statefulset, daemonset, job or node.
With no argument, it lists all that is wrong in the namespace. The exit code is 0 if nothing is wrong, and 1 otherwise.`,
		Example: `  kubectl petiole why -n home
  kubectl petiole why zigbee-6d5f7c9b8-x2x4q
  kubectl petiole why node/edge
  kubectl petiole why configuration/zigbee -o wide`,
	}
	cluster := addConnectionFlags(command)
	output.addFlag(command, formatWide, formatJSON, formatYAML)
	command.ValidArgsFunction = cluster.completeSubject(kinds...)
	command.RunE = func(command *cobra.Command, args []string) error {
		if len(args) == 0 {
			return cluster.withClient(command.Context(), func(ctx context.Context, client *kube.Client, namespace string) error {
				read, err := survey.OfNamespace(client, namespace).Read(ctx)
				if err != nil {
					return err
				}
				return printOverview(command.OutOrStdout(), output, read.Overview(namespace))
			})
		}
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

func explain(ctx context.Context, client *kube.Client, kind string, key api.Key) (d diagnose.Diagnosis, err error) {
	lists := survey.OfWorkloads(client, key.Namespace)
	switch kind {
	case kindConfiguration:
		lists = survey.OfConfiguration(client, key)
	case kindNode:
		lists = survey.OfNodes(client, key.Namespace)
	}
	cluster, err := lists.Read(ctx)
	if err != nil {
		return d, err
	}
	switch kind {
	case kindConfiguration:
		d = cluster.WithLosses(cluster.Configuration(key, 1))
	case kindNode:
		d = cluster.Node(key.Name)
	case kindPod:
		d, err = getAndDiagnose(ctx, client, kind, key, cluster.Pod)
	case kindDeployment:
		d, err = getAndDiagnose(ctx, client, kind, key, cluster.Deployment)
	case kindStatefulSet:
		d, err = getAndDiagnose(ctx, client, kind, key, cluster.StatefulSet)
	case kindDaemonSet:
		d, err = getAndDiagnose(ctx, client, kind, key, cluster.DaemonSet)
	case kindJob:
		d, err = getAndDiagnose(ctx, client, kind, key, cluster.Job)
	}
	if apierrors.IsNotFound(err) {
		err = fmt.Errorf("namespace %s has no %s %s%s", key.Namespace, kind, key.Name, otherKindsHint(cluster, key))
	}
	return d, err
}

func getAndDiagnose[T any](ctx context.Context, client *kube.Client, kind string, key api.Key, judge func(*T) diagnose.Diagnosis) (diagnose.Diagnosis, error) {
	object, err := kube.NewResource[T](client, survey.Resource(kind+"s")).Get(ctx, key)
	if err != nil {
		return diagnose.Diagnosis{}, err
	}
	return judge(object), nil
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
	for i := range cluster.Pods {
		if kind, name := diagnose.WorkloadOf(&cluster.Pods[i]); name == key.Name {
			others = append(others, strings.ToLower(kind)+"/"+name)
		}
	}
	if slices.ContainsFunc(cluster.Nodes, func(n corev1.Node) bool { return n.Name == key.Name }) {
		others = append(others, kindNode+"/"+key.Name)
	}
	if others == nil {
		return ""
	}
	return "; did you mean " + strings.Join(slices.Compact(slices.Sorted(slices.Values(others))), " or ") + "?"
}

// printDiagnosis prints a diagnosis, and fails unless it is OK.
func printDiagnosis(out io.Writer, output format, d diagnose.Diagnosis) error {
	if !output.isData() {
		sayDiagnosis(out, output, d)
	} else if err := writeData(out, output, d, false); err != nil {
		return err
	}
	if d.State != diagnose.OK {
		return errReported
	}
	return nil
}

func sayDiagnosis(out io.Writer, output format, d diagnose.Diagnosis) {
	say(out, "%s %s: %s", d.Kind, strings.TrimPrefix(d.Namespace+"/"+d.Name, "/"), d.Reason)
	say(out, "%s", d.Message)
	if d.Next != "" {
		say(out, "Next: %s", d.Next)
	}
	sayUnread(out, d.Unread)
	if output.isWide() && len(d.Devices) > 0 {
		columns := deviceColumns{namespaces: true, wide: true}.fitting(d.Devices, time.Now())
		rows := [][]string{columns.fullHeader()}
		for _, device := range d.Devices {
			rows = append(rows, columns.fullRow(device))
		}
		say(out, "")
		(&table{out: out}).print(rows...)
	}
}

// printOverview fails if anything is wrong.
func printOverview(out io.Writer, output format, o diagnose.Overview) error {
	if !output.isData() {
		sayOverview(out, output, o)
	} else if err := writeData(out, output, o, false); err != nil {
		return err
	}
	if len(o.Problems) > 0 {
		return errReported
	}
	return nil
}

func sayOverview(out io.Writer, output format, o diagnose.Overview) {
	for _, d := range o.Problems {
		sayDiagnosis(out, output, d)
		say(out, "")
	}
	among := fmt.Sprintf("%s and %s with devices", text.Count(o.Configurations, "Configuration"), text.Count(o.Workloads, "workload"))
	switch {
	case len(o.Problems) > 0:
		say(out, "%s in namespace %s, among %s.", text.Count(len(o.Problems), "problem"), o.Namespace, among)
	case o.Configurations+o.Workloads == 0:
		say(out, "Namespace %s has no Configuration, and no workload that asks for a device. For another, use -n.", o.Namespace)
	default:
		say(out, "Nothing is wrong in namespace %s, among %s.", o.Namespace, among)
	}
	sayUnread(out, o.Unread)
}
