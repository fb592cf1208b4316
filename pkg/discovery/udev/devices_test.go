package udev

import (
	"errors"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/petiole/petiole/internal/testkit/handlertest"
	"github.com/petiole/petiole/internal/testkit/sysfstest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

const (
	xhci = "/devices/pci0000:00/0000:00:14.0"
	// anyNode leaves out the raw files of USB units, which would gather their parts.
	anyNode = `ENV{DEVNAME}!="", SUBSYSTEM!="usb"`
)

func fileLists(result discovery.Result) []string {
	var lists []string
	for _, device := range result.Devices {
		lists = append(lists, strings.Join(handlertest.Paths(device), " "))
	}
	return lists
}

func TestConfigurationsThatUsersWrote(t *testing.T) {
	_, handler := newHost(t, sysfstest.Sample(t))
	for file, want := range map[string][]string{
		"01-zigbee-by-serial":       {"/dev/ttyUSB5 /dev/bus/usb/001/009"},
		"02-zwave-tty":              {"/dev/ttyACM1"},
		"03-coral-usb":              {"/dev/bus/usb/002/002", "/dev/bus/usb/002/004"},
		"04-gpu-dri":                {"/dev/dri/renderD128"},
		"05-helm-udev-video-broker": {"/dev/video0"},
		"06-sound-grouped":          {"/dev/snd/controlC1 /dev/snd/pcmC1D0c"},
		"07-helm-gpio-null-fields":  {"/dev/gpiochip0"},
		"15-two-adapters-grouped":   {"/dev/ttyUSB0", "/dev/ttyUSB5"},
		"16-tun-shared":             {"/dev/net/tun"},
	} {
		content, err := os.ReadFile(sysfstest.Input(t, "configurations/"+file+".yaml"))
		must(t, err)
		var configuration api.Configuration
		must(t, yaml.Unmarshal(content, &configuration))
		source := configuration.Spec.DiscoveryHandler.DiscoveryDetails
		warnings, err := handler.Validate(source)
		must(t, err)
		result := handlertest.Start(t, handler, source).First()
		if got := fileLists(result); !slices.Equal(got, want) || len(warnings)+len(result.Warnings)+len(result.Misses) > 0 {
			t.Errorf("%s: got %q, %q, %q; want %q", file, got, warnings, result.Warnings, want)
		}
	}
}

func TestWholeDevice(t *testing.T) {
	host, handler := newHost(t, sysfstest.Sample(t))
	if err := errors.Join(os.Chmod(host.Path("/dev/ttyACM0"), 0o660), os.Chmod(host.Path("/dev/bus/usb/001/005"), 0o664)); err != nil {
		t.Fatal(err)
	}
	got := handlertest.StartRequest(t, handler, discovery.Request{
		Details:    rules(`ATTRS{serial}=="DE2000001"`) + "groupRecursive: true\npermissions: rw",
		Properties: map[string][]byte{"devicePluginResourceName": []byte("example.com/zigbee")},
	}).First().Devices
	want := []discovery.Device{{
		ID:       xhci + "/usb1/1-4",
		Identity: api.Identity{Serial: "1cf1:0030:DE2000001", Port: "pci-0000:00:14.0/usb2-4"},
		Properties: map[string]string{
			"UDEV_DEVPATH": xhci + "/usb1/1-4", "UDEV_DEVNODE_0": "/dev/ttyACM0", "UDEV_DEVNODE_1": "/dev/bus/usb/001/005",
			"USB_RESOURCE_EXAMPLE_COM_ZIGBEE_1": "1:5",
			"DEVICE_VENDOR":                     "1cf1", "DEVICE_PRODUCT": "0030", "DEVICE_SERIAL": "DE2000001", "DEVICE_GID": strconv.Itoa(os.Getgid()),
		},
		Nodes: []discovery.Node{
			{Role: "1.0-ttyACM", Path: "/dev/ttyACM0", Permissions: "rw", Mode: "0660", StablePath: "/dev/serial/by-id/usb-dresden_elektronik_ingenieurtechnik_GmbH_ConBee_II_DE2000001-if00"},
			{Role: "usb", Path: "/dev/bus/usb/001/005", Permissions: "rw", Mode: "0664"},
		},
		Attachment: "/dev/bus/usb/001/005",
	}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func secondCamera(sample sysfstest.Entries) sysfstest.Entries {
	return sample.Only("c920").Labelled("second").Move("1-9", 40).WithSerial("FFFF0000").
		Renumber("video0", "video9").Renumber("video1", "video10").Renumber("media0", "media1").
		Renumber("card1", "card7").Renumber("controlC1", "controlC7").Renumber("pcmC1D0c", "pcmC7D0c")
}

func TestUSBUnits(t *testing.T) {
	sample := sysfstest.Sample(t)
	odd := sample.Only("rtl-sdr").Move("1-8", 41).Edit(func(e *sysfstest.Entry) { e.Attrs["idProduct"] = "1e10" })
	_, handler := newHost(t, slices.Concat(sample, secondCamera(sample), odd))
	for source, want := range map[string][]string{
		"usb: [{vendor: 046D, product: 0x82d}]": {
			"/dev/video0 /dev/video1 /dev/snd/controlC1 /dev/snd/pcmC1D0c /dev/media0 /dev/bus/usb/001/006",
			"/dev/video9 /dev/video10 /dev/snd/controlC7 /dev/snd/pcmC7D0c /dev/media1 /dev/bus/usb/001/040",
		},
		"usb: [{vendor: 0403}]":                              {"/dev/ttyUSB3 /dev/ttyUSB4 /dev/bus/usb/001/004"},
		"usb: [{vendor: 0781}]":                              {"/dev/sda /dev/sda1 /dev/sg0 /dev/bus/usb/001/008"},
		"usb: [{vendor: 0bda, product: 1e10}]":               {"/dev/bus/usb/001/041"},
		"usb: [{vendor: 0bda, product: 5411}]":               {"/dev/bus/usb/001/003"},
		"usb: [{vendor: 10c4, serial: 0001}]":                {"/dev/ttyUSB0 /dev/bus/usb/001/002"},
		"usb: [{vendor: 10c4, serial: '00*'}]":               nil,
		"usb: {vendor: 1a6e}\nusbBusFolder: true":            {"/dev/bus/usb/002"},
		"usb: {vendor: 1cf1}\n" + rules(`KERNEL=="ttyACM*"`): {"/dev/ttyACM1", "/dev/ttyACM0 /dev/bus/usb/001/005"},
		rules(`SUBSYSTEM=="sound", ATTR{id}=="C920"`):        {"/dev/snd/controlC1 /dev/snd/pcmC1D0c", "/dev/snd/controlC7 /dev/snd/pcmC7D0c"},
	} {
		result := handlertest.Start(t, handler, source).First()
		if got := fileLists(result); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", source, got, want)
		}
		if strings.Contains(source, "usbBusFolder") && !result.Devices[0].Nodes[0].Common {
			t.Errorf("the bus directory is not common: %+v", result.Devices)
		}
	}
}

func TestPCIPassthroughAndDevicesWithoutFiles(t *testing.T) {
	_, handler := newHost(t, sysfstest.Entries{
		{Devpath: "/devices/pci0000:00/0000:00:1c.0", Subsystem: "pci"},
		{
			Devpath: "/devices/pci0000:00/0000:00:1c.0/0000:03:00.0", Subsystem: "pci", Driver: "vfio-pci",
			Attrs: map[string]string{"vendor": "0x10de", "device": "0x1eb8"}, Links: map[string]string{"iommu_group": "/kernel/iommu_groups/17"},
		},
		{Devpath: "/devices/platform/serial0/bluetooth/hci0", Subsystem: "bluetooth"},
	})
	devices := handlertest.StartRequest(t, handler, discovery.Request{
		Details:    rules(`DRIVER=="vfio-pci"`, `SUBSYSTEM=="bluetooth"`) + "permissions: r",
		Properties: map[string][]byte{"devicePluginResourceName": []byte("a.b/gpu"), "vfioPassthrough": []byte("TRUE")},
	}).Count(2).Devices
	files := []discovery.Node{{Role: "vfio-group", Path: "/dev/vfio/17", Permissions: "rwm"}, {Role: "vfio", Path: "/dev/vfio/vfio", Permissions: "rwm", Common: true}}
	if gpu := devices[0]; !slices.Equal(gpu.Nodes, files) || gpu.Properties["PCI_RESOURCE_A_B_GPU"] != "0000:03:00.0" || gpu.Properties["DEVICE_VENDOR"] != "10de" {
		t.Errorf("got %+v", gpu)
	}
	if radio := devices[1]; radio.Nodes != nil || !reflect.DeepEqual(radio.Properties, map[string]string{"UDEV_DEVPATH": radio.ID, "UDEV_INTERFACE": "hci0"}) {
		t.Errorf("got %+v", radio)
	}
}

func TestIdentities(t *testing.T) {
	_, handler := newHost(t, sysfstest.Sample(t))
	got, ports := map[string]api.Identity{}, map[string]bool{}
	for _, device := range handlertest.Start(t, handler, rules(anyNode, `ATTR{idVendor}=="1a6e"`)).First().Devices {
		got[device.Nodes[0].Path], ports[device.Identity.Port] = device.Identity, true
	}
	if len(ports) != len(got) {
		t.Errorf("%d devices have %d ports", len(got), len(ports))
	}
	const usb = "pci-0000:00:14.0/usb"
	for file, want := range map[string]api.Identity{
		"/dev/ttyUSB0":         {Serial: "10c4:ea60:0001/1.0/port0/ttyUSB", Port: usb + "2-1/1.0/port0/ttyUSB"},
		"/dev/ttyUSB2":         {Port: usb + "2-2.2/1.0/port0/ttyUSB"},
		"/dev/ttyUSB4":         {Port: usb + "2-3/1.1/port0/ttyUSB"},
		"/dev/video1":          {Serial: "046d:082d:A1B2C3DF/1.0/video1", Port: usb + "2-5/1.0/video1"},
		"/dev/snd/pcmC1D0c":    {Serial: "046d:082d:A1B2C3DF/1.2/card/pcmD0c", Port: usb + "2-5/1.2/card/pcmD0c"},
		"/dev/sda1":            {Serial: "0781:5567:4C530000000000000001/1.0/host/0:0:0/disk/part1", Port: usb + "2-7/1.0/host/0:0:0/disk/part1"},
		"/dev/bus/usb/002/002": {Port: usb + "3-1"},
		"/dev/dri/renderD128":  {Port: "pci-0000:00:02.0/renderD"},
		"/dev/fuse":            {Port: "/devices/virtual/misc/fuse"},
	} {
		if got[file] != want {
			t.Errorf("%s: got %+v, want %+v", file, got[file], want)
		}
	}
}

func TestIdentitiesAndRolesIgnoreKernelNumbers(t *testing.T) {
	sample := sysfstest.Sample(t)
	renumbered := sample.Renumber("ttyUSB0", "ttyUSB20").Renumber("video0", "video9").Renumber("video1", "video10").
		Renumber("card1", "card7").Renumber("controlC1", "controlC7").Renumber("pcmC1D0c", "pcmC7D0c").Renumber("renderD128", "renderD129").
		Renumber("host2", "host5").Renumber("target2:0:0", "target5:0:0").Renumber("2:0:0:0", "5:0:0:0").
		Renumber("sda", "sdc").Renumber("sda1", "sdc1").Renumber("sg0", "sg3").Renumber("media0", "media4").
		Edit(func(e *sysfstest.Entry) {
			e.Devpath = strings.NewReplacer("/usb1", "/usb3", "/1-", "/3-").Replace(e.Devpath)
		})
	for _, source := range []string{rules(anyNode), rules(`ATTRS{removable}=="removable"`) + "groupRecursive: true"} {
		var summaries [2][]string
		for i, entries := range []sysfstest.Entries{sample, renumbered} {
			_, handler := newHost(t, entries)
			for _, device := range handlertest.Start(t, handler, source).First().Devices {
				summary := device.Identity.Port + " " + device.Identity.Serial
				for _, file := range device.Nodes {
					summary += " " + file.Role
				}
				summaries[i] = append(summaries[i], summary)
			}
			slices.Sort(summaries[i])
		}
		if len(summaries[0]) < 10 || !slices.Equal(summaries[0], summaries[1]) {
			t.Errorf("before %q\nafter  %q", summaries[0], summaries[1])
		}
	}
}

func TestCoralStaysOneDevice(t *testing.T) {
	sample := sysfstest.Sample(t)
	before := sample.Only("coral-before-firmware").Move("1-6", 9)
	after := sample.Only("coral-after-firmware").Move("2-1", 3)
	after[0].Links["port"] = xhci + "/usb2/2-0:1.0/usb2-port1"
	socket := sysfstest.Entry{Devpath: after[0].Links["port"], Links: map[string]string{"peer": xhci + "/usb1/1-0:1.0/usb1-port6"}}
	host, handler := newHost(t, slices.Concat(sample.Only("host"), sysfstest.Entries{socket}, before))
	run := handlertest.Start(t, handler, "usb: [{vendor: 1a6e}, {vendor: 18d1}]")
	first := run.Nodes("/dev/bus/usb/001/009").Devices[0]
	host.Unplug("coral-before-firmware")
	host.Plug(after)
	if second := run.Nodes("/dev/bus/usb/002/003").Devices[0]; second.Identity != first.Identity || second.Nodes[0].Role != first.Nodes[0].Role {
		t.Errorf("before %+v, after %+v", first, second)
	}
}

func TestSiblingKeepsItsIdentityWhenAnotherLeaves(t *testing.T) {
	inputs := sysfstest.Virtual("event", 13, 9, 2).Edit(func(e *sysfstest.Entry) {
		e.Devpath = xhci + "/usb1/1-6/1-6:1.0/input/" + e.Device
	})
	host, handler := newHost(t, slices.Concat(sysfstest.Sample(t), inputs))
	run := handlertest.Start(t, handler, rules(`SUBSYSTEM=="event"`))
	before := run.Count(2).Devices[1]
	host.Unplug("event9")
	if after := run.Count(1).Devices[0]; !reflect.DeepEqual(after, before) {
		t.Errorf("before %+v, after %+v", before, after)
	}
}

func TestStablePathNeedsASerialAndNoTwin(t *testing.T) {
	sample := sysfstest.Sample(t)
	host, handler := newHost(t, sample.Without("ch340-b"))
	if file := handlertest.Start(t, handler, rules(`KERNEL=="ttyUSB1"`)).First().Devices[0].Nodes[0]; file.StablePath != "" {
		t.Errorf("without a serial: %+v", file)
	}
	run := handlertest.Start(t, handler, rules(`KERNEL=="ttyUSB0"`))
	stable := func(want bool) func(discovery.Result) bool {
		return func(r discovery.Result) bool { return (r.Devices[0].Nodes[0].StablePath != "") == want }
	}
	run.Until("a stable path", stable(true))
	host.Plug(sample.Only("cp2102").Labelled("twin").Move("1-9", 40).Renumber("ttyUSB0", "ttyUSB9").
		Edit(func(e *sysfstest.Entry) { e.Symlinks = nil })) // The twin has not yet taken the link, but may.
	run.Until("no stable path", stable(false))
	host.Unplug("twin")
	run.Until("a stable path again", stable(true))
}

func TestTextFromDevicesIsTamed(t *testing.T) {
	entries := sysfstest.Sample(t).Only("host", "rtl-sdr").Edit(func(e *sysfstest.Entry) {
		e.Attrs["serial"] = "a\x00b\x1b[2J\n\xff" + strings.Repeat("x", 5000)
	})
	_, handler := newHost(t, entries)
	device := handlertest.Start(t, handler, "usb: {vendor: 0bda}").First().Devices[0]
	miss := handlertest.Start(t, handler, "usb: {vendor: 0bda, serial: b}").First().Misses[0]
	for _, text := range []string{device.Properties["DEVICE_SERIAL"], device.Identity.Serial, miss} {
		if !strings.Contains(text, `a\x00b\x1b`) || len(text) > 300 || strings.ContainsAny(text, "\x00\x1b\n") {
			t.Errorf("got %q", text)
		}
	}
}

func TestDeviceFileMissingFromDevIsNamed(t *testing.T) {
	host, handler := newHost(t, sysfstest.Sample(t).Only("fuse"))
	must(t, os.Remove(host.Path("/dev/fuse")))
	if warnings := handlertest.Start(t, handler, rules(anyNode)).Count(1).Warnings; len(warnings) != 1 || !strings.Contains(warnings[0], "lacks /dev/fuse") {
		t.Errorf("got %q", warnings)
	}
}
