package kubectl_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

const fuseFlag = `--device={"name": "fuse", "groups": [{"count": 10, "paths": [{"path": "/dev/fuse"}]}]}`

func TestConvertedSettingsGiveTheSameDevices(t *testing.T) {
	host := newHost(t, "conbee2", "ch340-a", "ch340-b", "fuse", "tun")
	const samples = "convert/testdata/"
	converted := run(t, "", "convert", "-n", "plant", "-f", samples+"daemonset.yaml", "--config", samples+"config.yaml", "--listen=:8080")
	converted.expect(t, 0, "daemonset.yaml:31: warning: capture:")
	run(t, converted.stdout, "validate", "-f-").expect(t, 0, "5 Configurations checked: 0 errors, 0 warnings")

	var got []string
	for _, d := range runTry(t, host, converted.stdout, "-o", "json", "--node-labels", "example.com/radios=true").view(t).Devices {
		line := d.Configuration.String() + " " + strings.Join(d.Resources, ",")
		for _, node := range d.Pod.Devices {
			line += " " + node.ContainerPath + ":" + node.Permissions
		}
		for _, mount := range d.Pod.Mounts {
			line += fmt.Sprintf(" %s=%s:%t", mount.ContainerPath, mount.HostPath, mount.ReadOnly)
		}
		got = append(got, line)
	}
	slices.Sort(got)
	want := []string{
		"plant/capture squat.ai/capture /dev/ports/ttyUSB1:rwm /dev/net/tun:r /misc=/sys/class/misc:true",
		"plant/capture squat.ai/capture /dev/ports/ttyUSB2:rwm /dev/net/tun:r /misc=/sys/class/misc:true",
		"plant/fuse squat.ai/fuse /dev/fuse:rwm",
		"plant/radio-1 devic.es/Radio_1 /dev/ttyACM0:rw /dev/bus/usb/001/005:rw",
		"plant/serial squat.ai/serial /dev/ttyACM0:rwm",
		"plant/serial squat.ai/serial /dev/ttyUSB1:rwm",
		"plant/serial squat.ai/serial /dev/ttyUSB2:rwm",
		"plant/zigbee devic.es/zigbee /dev/zigbee:rw",
	}
	if !slices.Equal(got, want) {
		t.Errorf("the devices are\n%s", strings.Join(got, "\n"))
	}
	if elsewhere := runTry(t, host, converted.stdout, "-o", "json", "--node-labels", "a=b").view(t); len(elsewhere.Devices) != 2 {
		t.Errorf("a node that the DaemonSet does not select has %d devices, not the config file's 2", len(elsewhere.Devices))
	}
}

func TestConvertFailsWithNoOutput(t *testing.T) {
	for words, args := range map[string][]string{
		"set --domain":       {fuseFlag},
		"has no devices":     {},
		"--device #2":        {"--domain=squat.ai", fuseFlag, "--device={name: a}"},
		"missing.yaml":       {"-f", "missing.yaml"},
		"cannot be a namesp": {"-n", "A", fuseFlag},
	} {
		failed := run(t, "squat.ai\n", append([]string{"convert"}, args...)...)
		failed.expect(t, 1, words)
		if failed.stdout != "" {
			t.Errorf("%v printed %s", args, failed.stdout)
		}
	}
}
