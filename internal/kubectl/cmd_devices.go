package kubectl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/contract/pool"
	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/internal/kubectl/survey"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// deviceList is the output of devices. Its JSON form is a public promise.
type deviceList struct {
	Devices []diagnose.Device `json:"devices"`
	// Lost has its own key, so that a script which counts devices does not count these.
	Lost   []diagnose.LostDevice `json:"lost,omitempty"`
	Unread []string              `json:"unread,omitempty"`
}

func (l *deviceList) all() []diagnose.Device {
	if l == nil {
		return nil
	}
	return diagnose.AndLost(l.Devices, l.Lost)
}

type devices struct {
	connection
	output        format
	all, watch    bool
	node          string
	configuration string

	out, err io.Writer
	table    table
	columns  deviceColumns
	last     *deviceList
}

func devicesCommand() *cobra.Command {
	var d devices
	command := &cobra.Command{
		Use:   "devices [CONFIGURATION]",
		Short: "List the devices, their slots and the pods that hold them, and those that were lost",
		Example: `  kubectl petiole devices -A
  kubectl petiole devices zigbee --watch`,
		Args: cobra.MaximumNArgs(1),
		RunE: d.run,
	}
	d.connection = addConnectionFlags(command)
	d.output.addFlag(command, formatWide, formatJSON, formatYAML)
	command.Flags().BoolVarP(&d.all, "all-namespaces", "A", false, "list the devices of every namespace")
	command.Flags().BoolVarP(&d.watch, "watch", "w", false, "go on, and print each change")
	command.Flags().StringVar(&d.node, "node", "", "list only the devices that this node sees")
	command.ValidArgsFunction = d.completeSubject(kindConfiguration)
	completeFlag(command, "node", d.completeNames("nodes"))
	return command
}

func (d *devices) run(command *cobra.Command, args []string) error {
	if len(args) > 0 {
		named, err := parseSubject(args, kindConfiguration)
		if err != nil {
			return err
		}
		d.configuration = named.name
	}
	d.out, d.err = command.OutOrStdout(), command.ErrOrStderr()
	d.table.out, d.columns = d.out, deviceColumns{namespaces: d.all, wide: d.output.isWide()}
	err := d.withClient(command.Context(), func(ctx context.Context, client *kube.Client, namespace string) error {
		return survey.OfDevices(client, namespace, d.all).Follow(ctx, func(cluster *diagnose.Cluster) error {
			if err := d.show(cluster, namespace); err != nil || d.watch {
				return err
			}
			return survey.ErrStop
		})
	})
	if d.watch && errors.Is(command.Context().Err(), context.Canceled) {
		return nil // That is how a watch ends.
	}
	return err
}

func (d *devices) show(cluster *diagnose.Cluster, namespace string) error {
	unwanted := func(device diagnose.Device) bool {
		return d.configuration != "" && device.Configuration != d.configuration || d.node != "" && !slices.Contains(device.Nodes, d.node)
	}
	lost := slices.DeleteFunc(cluster.LostDevices(), func(l diagnose.LostDevice) bool { return unwanted(l.AsDevice()) })
	list, last := deviceList{Devices: slices.DeleteFunc(cluster.Devices(), unwanted), Lost: lost, Unread: cluster.Unread()}, d.last
	if last == nil && !d.watch && d.configuration != "" && len(list.Devices) == 0 && cluster.Has(diagnose.Configurations) &&
		!slices.ContainsFunc(cluster.Configurations, func(c api.Configuration) bool { return c.Name == d.configuration }) {
		return fmt.Errorf("there is no Configuration %s %s; kubectl get akric -A lists them", d.configuration, d.scope(namespace))
	}
	d.last = &list
	if reflect.DeepEqual(last, &list) {
		return nil
	}
	if d.output.isData() {
		return writeData(d.out, d.output, list, d.watch)
	}
	if last == nil || !slices.Equal(last.Unread, list.Unread) {
		defer sayUnread(d.err, list.Unread)
	}
	if last == nil && len(list.Devices)+len(list.Lost) == 0 {
		d.sayNone(cluster, namespace)
	}
	d.printChanges(last.all(), list.all(), cluster.Now)
	claimable := slices.IndexFunc(list.Devices, func(device diagnose.Device) bool { return device.ClaimTemplate != "" })
	if last == nil && claimable >= 0 {
		template := list.Devices[claimable].ClaimTemplate
		say(d.err, "To ask for %s%s, write %s.", templatePrefix, template, diagnose.HowToClaim(template))
	}
	return nil
}

func (d *devices) printChanges(before, after []diagnose.Device, now time.Time) {
	header := d.columns.fullHeader()
	d.columns = d.columns.fitting(after, now)
	known := map[api.Key]diagnose.Device{}
	for _, device := range before {
		known[device.Key] = device
	}
	var rows [][]string
	for _, device := range after {
		if old, seen := known[device.Key]; !seen || !slices.Equal(d.columns.fullRow(old), d.columns.fullRow(device)) {
			rows = append(rows, d.columns.fullRow(device))
		}
		delete(known, device.Key)
	}
	for _, key := range slices.SortedFunc(maps.Keys(known), api.Key.Compare) {
		gone := known[key]
		gone.Health, gone.Holders = "Gone", nil
		rows = append(rows, d.columns.fullRow(gone))
	}
	if rows != nil && (d.table.widths == nil || !slices.Equal(header, d.columns.fullHeader())) {
		rows = slices.Insert(rows, 0, d.columns.fullHeader())
	}
	d.table.print(rows...)
}

func (d *devices) scope(namespace string) string {
	if d.all {
		return "in any namespace"
	}
	return "in namespace " + namespace
}

func (d *devices) sayNone(cluster *diagnose.Cluster, namespace string) {
	where, hint := d.scope(namespace), d.hint(cluster)
	if d.node != "" {
		where = "on node " + d.node + " " + where
		var others []string
		for _, device := range cluster.Devices() {
			if d.configuration == "" || device.Configuration == d.configuration {
				others = append(others, device.Nodes...)
			}
		}
		if others != nil {
			hint = "Others are on " + diagnose.Some(others) + "."
		}
	}
	say(d.err, "No devices %s. %s", where, hint)
}

func (d *devices) hint(cluster *diagnose.Cluster) string {
	for i := range cluster.Configurations {
		if c := &cluster.Configurations[i]; d.configuration == "" || c.Name == d.configuration {
			return fmt.Sprintf("To see why: kubectl petiole why configuration/%s -n %s", c.Name, c.Namespace)
		}
	}
	if d.all {
		return "kubectl petiole scan lists what the nodes have, and suggest writes a Configuration."
	}
	return "Add -A for all namespaces."
}

// templatePrefix marks a ResourceClaimTemplate in the column of resources.
const templatePrefix = "template/"

// setAttributes lists those that have a value, but for the three that repeat the device's names.
func setAttributes(attributes map[string]string) (pairs []string) {
	for _, name := range slices.Sorted(maps.Keys(attributes)) {
		isName := slices.Contains([]string{pool.NamespaceAttribute, pool.ConfigurationAttribute, pool.InstanceAttribute}, name)
		if value := attributes[name]; value != "" && !isName {
			pairs = append(pairs, name+"="+value)
		}
	}
	return pairs
}

// replugNote follows a pod's name in the table.
func replugNote(replug api.Replug) string {
	switch {
	case replug.Exposed:
		return " (can open another device)"
	case replug.Result == api.ReplugFailed:
		return " (did not follow a re-plug)"
	case replug.Count > 0:
		return " (" + text.Count(int(replug.Count), "re-plug") + ")"
	}
	return ""
}

// deviceColumns chooses the columns of a table of devices.
type deviceColumns struct {
	namespaces, wide bool
	// names and lastSeen come last, and only once a device has a value for them.
	names, lastSeen bool
	now             time.Time
}

func (c deviceColumns) fitting(devices []diagnose.Device, now time.Time) deviceColumns {
	c.now = now
	for _, d := range devices {
		c.names = c.names || d.DisplayName != "" || d.Address != ""
		c.lastSeen = c.lastSeen || !d.LastSeen.IsZero()
	}
	return c
}

func (c deviceColumns) withOptional(row []string, name, address, lastSeen string) []string {
	if c.names {
		row = append(row, cmp.Or(name, "<none>"), cmp.Or(address, "<none>"))
	}
	if c.lastSeen {
		row = append(row, lastSeen)
	}
	return row
}

func (c deviceColumns) fullHeader() []string {
	return c.withOptional(c.header(), "NAME", "ADDRESS", "LAST SEEN")
}

func (c deviceColumns) fullRow(d diagnose.Device) []string {
	lastSeen := "<none>"
	if !d.LastSeen.IsZero() {
		lastSeen = diagnose.Ago(d.LastSeen, c.now)
	} else if d.Health == diagnose.Healthy {
		lastSeen = "now"
	}
	return c.withOptional(c.row(d), d.DisplayName, d.Address, lastSeen)
}

func (c deviceColumns) choose(all ...string) []string {
	const narrow = 7
	if !c.wide {
		all = all[:narrow]
	}
	if !c.namespaces {
		all = all[1:]
	}
	return all
}

func (c deviceColumns) header() []string {
	return c.choose("NAMESPACE", "DEVICE", "RESOURCE", "NODES", "HEALTH", "SLOTS", "PODS",
		"OWN RESOURCE", "DEVICE FILE", "GROUP", "MODE", "IDENTITY", "ATTRIBUTES")
}

func (c deviceColumns) row(d diagnose.Device) []string {
	var pods []string
	for _, holder := range d.Holders {
		pods = append(pods, cmp.Or(strings.TrimPrefix(holder.Pod, d.Namespace+"/"), "<unnamed on "+holder.Node+">")+replugNote(holder.Replug))
	}
	join := diagnose.Some
	if c.wide {
		join = func(names []string) string { return strings.Join(names, ", ") }
	}
	resources := append(slices.Clone(d.Resources), "", "")
	if d.ClaimTemplate != "" {
		resources[0] = strings.TrimSuffix(templatePrefix+d.ClaimTemplate+","+resources[0], ",")
	}
	row := c.choose(d.Namespace, d.Name, resources[0], join(d.Nodes), string(d.Health), fmt.Sprintf("%d/%d", len(d.Holders), d.Capacity), join(pods),
		resources[1], cmp.Or(d.Properties["UDEV_DEVNODE"], d.Properties["DEVICE_PATH"]), d.Properties["DEVICE_GID"], d.Mode,
		cmp.Or(d.Identity.Serial, d.Identity.Port))
	for i := range row {
		row[i] = cmp.Or(strings.ReplaceAll(row[i], ", ", ","), "<none>")
	}
	if c.wide { // A value keeps its spaces, since a selector must have them too.
		row = append(row, cmp.Or(strings.Join(setAttributes(d.Attributes), ","), "<none>"))
	}
	return row
}
