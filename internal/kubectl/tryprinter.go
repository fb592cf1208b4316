package kubectl

import (
	"fmt"
	"io"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/internal/kubectl/try"
	"github.com/petiole/petiole/pkg/api"
)

// printer prints the views of try.
type printer struct {
	out   io.Writer
	watch bool
}

func devicesOf(view try.View, key api.Key) []try.Device {
	return slices.DeleteFunc(slices.Clone(view.Devices), func(d try.Device) bool { return d.Configuration != key })
}

// text prints how view differs from before, which is empty at first.
func (p printer) text(view, before try.View) {
	first := before.Configurations == nil
	for i, c := range view.Configurations {
		devices, earlier := devicesOf(view, c.Key), devicesOf(before, c.Key)
		if !first && reflect.DeepEqual(c, before.Configurations[i]) && reflect.DeepEqual(devices, earlier) {
			continue
		}
		if !first || i > 0 {
			say(p.out, "")
		}
		p.configuration(c, len(devices))
		known := map[string]try.Device{}
		for _, d := range earlier {
			known[d.Name] = d
		}
		for _, d := range devices {
			if !reflect.DeepEqual(d, known[d.Name]) {
				p.device(d)
			}
			delete(known, d.Name)
		}
		for _, name := range slices.Sorted(maps.Keys(known)) {
			say(p.out, "  %s is gone", name)
		}
	}
}

func (p printer) configuration(c try.Configuration, devices int) {
	state := text.Count(devices, "device")
	switch {
	case c.Reason == try.NotSelected:
		state = "its nodeSelector leaves this node out"
	case c.Reason == api.ReasonNothingMatched:
		state = "no device matches"
	case c.Reason.Failed():
		state = string(c.Reason)
	}
	stamp := ""
	if p.watch {
		stamp = time.Now().Format(time.TimeOnly) + " "
	}
	say(p.out, "%sConfiguration %s: %s", stamp, c.Key, state)
	if c.DeviceClass != "" {
		say(p.out, "  Pods ask with %s", diagnose.HowToClaim(c.ClaimTemplate))
		say(p.out, "  Claims of your own name DeviceClass %s; each device has %s", c.DeviceClass, text.Count(c.Capacity, "slot"))
		say(p.out, "  With the feature DRAExtendedResource, pods may also request %s", c.Resource)
	} else if c.Resource != "" {
		say(p.out, "  Pods request %s; each device has %s", c.Resource, text.Count(c.Capacity, "slot"))
	}
	if c.Message != "" && p.watch { // Otherwise it is the command's error.
		say(p.out, "  Error: %s", c.Message)
	}
	for _, warning := range c.Warnings {
		say(p.out, "  Warning: %s", warning)
	}
	misses := slices.DeleteFunc(slices.Clone(c.Misses), func(miss string) bool { return slices.Contains(c.Warnings, miss) })
	if len(misses) > 0 {
		say(p.out, "  Nearest misses:")
	}
	for _, miss := range misses {
		say(p.out, "    %s", miss)
	}
}

func (p printer) device(d try.Device) {
	rows := func(label string, values ...string) {
		for _, value := range values {
			say(p.out, "    %-11s%s", label, value)
			label = ""
		}
	}
	say(p.out, "")
	say(p.out, "  %s", d.Name)
	rows("ID", d.ID)
	rows("Resources", d.Resources...)
	rows("Attributes", setAttributes(d.Attributes)...)
	rows("Host nodes", d.Devnodes...)
	if d.Pod == nil {
		rows("Pod gets", "nothing, as there is no slot")
		return
	}
	var files, variables []string
	for _, file := range d.Pod.Devices {
		files = append(files, describeFile(file.ContainerPath, file.Permissions, file.HostPath))
	}
	for _, mount := range d.Pod.Mounts {
		mode := "mount"
		if mount.ReadOnly {
			mode = "read-only mount"
		}
		files = append(files, describeFile(mount.ContainerPath, mode, mount.HostPath))
	}
	if files == nil {
		files = []string{"variables only"}
	}
	rows("Pod gets", files...)
	rows("Opened by", whoMayOpen(d)...)
	suffix := "_" + strings.ToUpper(d.Name[strings.LastIndex(d.Name, "-")+1:])
	for _, name := range slices.Sorted(maps.Keys(d.Pod.Env)) {
		if !strings.HasSuffix(name, suffix) {
			variables = append(variables, name+"="+d.Pod.Env[name])
		}
	}
	if len(variables) < len(d.Pod.Env) {
		variables = append(variables, "(each also with the suffix "+suffix+")")
	}
	rows("Variables", variables...)
}

// whoMayOpen goes by the main device file, and says nothing if its mode is not known.
func whoMayOpen(d try.Device) []string {
	if len(d.Pod.Devices) == 0 || d.Pod.Devices[0].Mode == "" {
		return nil
	}
	mode, group := d.Pod.Devices[0].Mode, d.Properties["DEVICE_GID"]
	access := diagnose.AccessByMode(mode)
	if access == diagnose.OpenToAll || d.Attributes != nil { // DRA always uses CDI.
		return []string{"any user"}
	}
	return []string{
		"any user, where the runtime has CDI, as containerd 2 does",
		fmt.Sprintf("without CDI, a user who is not root cannot open it (group %s, mode %s):", group, mode),
		access.Advice(group),
	}
}

func describeFile(containerPath, mode, hostPath string) string {
	if hostPath == containerPath {
		return fmt.Sprintf("%s (%s)", containerPath, mode)
	}
	return fmt.Sprintf("%s (%s) from %s", containerPath, mode, hostPath)
}
