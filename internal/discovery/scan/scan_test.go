package scan_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/petiole/petiole/internal/discovery/builtin"
	"github.com/petiole/petiole/internal/discovery/scan"
	"github.com/petiole/petiole/internal/discovery/scan/unit"
	"github.com/petiole/petiole/internal/testkit/sysfstest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newHost(t *testing.T, entries sysfstest.Entries) scan.Host {
	root := sysfstest.New(t, sysfstest.Options{}, entries).Root
	handlers, err := builtin.BuiltIn(builtin.Options{HostRoot: root, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	return scan.Host{Root: root, Handlers: handlers}
}

func ask(t *testing.T, host scan.Host, question scan.Question) scan.Answer {
	t.Helper()
	answer, err := host.Answer(t.Context(), question)
	if err != nil {
		t.Fatal(err)
	}
	return answer
}

func rows(units []unit.Unit) (lines []string) {
	for _, u := range units {
		lines = append(lines, fmt.Sprintf("%s|%s|%s|%s|%s", u.Bus, u.Name, u.IDs, u.Serial, strings.Join(slices.Concat(u.Files, u.Interfaces), " ")))
	}
	return lines
}

func TestEachPhysicalUnitIsOneRow(t *testing.T) {
	entries := slices.Concat(sysfstest.Sample(t), sysfstest.Buses("AAAA", 0))
	host := newHost(t, entries)
	got := rows(ask(t, host, scan.Question{List: &scan.List{}}).Units)
	want := strings.Split(strings.TrimSpace(physical), "\n")
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		t.Errorf("the rows are\n%s", strings.Join(got, "\n"))
	}

	var files, wantFiles []string
	for _, u := range ask(t, host, scan.Question{List: &scan.List{All: true}}).Units {
		files = append(files, u.Files...)
	}
	for _, e := range entries {
		if e.Devnode != "" {
			wantFiles = append(wantFiles, e.Devnode)
		}
	}
	slices.Sort(files)
	slices.Sort(wantFiles)
	if !slices.Equal(files, wantFiles) {
		t.Errorf("all units have %q; want each of %q once", files, wantFiles)
	}
}

const physical = `
usb|CP2102 USB to UART Bridge Controller|10c4:ea60|0001|/dev/ttyUSB0 /dev/bus/usb/001/002
usb|Realtek Semiconductor Corp. USB hub|0bda:5411||/dev/bus/usb/001/003
usb|QinHeng Electronics USB Serial|1a86:7523||/dev/ttyUSB1 /dev/bus/usb/001/010
usb|QinHeng Electronics USB Serial|1a86:7523||/dev/ttyUSB2 /dev/bus/usb/001/011
usb|Sigma Designs, Inc. USB device|0658:0200||/dev/ttyACM1 /dev/bus/usb/001/012
usb|FTDI Dual RS232-HS|0403:6010||/dev/ttyUSB3 /dev/ttyUSB4 /dev/bus/usb/001/004
usb|ConBee II|1cf1:0030|DE2000001|/dev/ttyACM0 /dev/bus/usb/001/005
usb|Logitech, Inc. HD Pro Webcam C920|046d:082d|A1B2C3DF|/dev/video0 /dev/video1 /dev/snd/controlC1 /dev/snd/pcmC1D0c /dev/media0 /dev/bus/usb/001/006
usb|Realtek RTL2838UHIDIR|0bda:2838|00000001|/dev/bus/usb/001/007
usb|SanDisk Cruzer Blade|0781:5567|4C530000000000000001|/dev/sda /dev/sda1 /dev/sg0 /dev/bus/usb/001/008
usb|ITead Sonoff Zigbee 3.0 USB Dongle Plus|10c4:ea60|00112233445566778899aabbccddeeff|/dev/ttyUSB5 /dev/bus/usb/001/009
usb|Coral USB Accelerator|1a6e:089a||/dev/bus/usb/002/002
usb|Coral USB Accelerator|18d1:9302||/dev/bus/usb/002/004
scsi|WDC WD40EFRX-68N||t10.ATA     WDC (Red) WD-AAAA0\0\0|/dev/sdc /dev/sdc1 /dev/sg4
scsi|WDC WD40EFRX-68N||t10.ATA     WDC (Red) WD-AAAA1\0\0|/dev/sdd /dev/sdd1 /dev/sg5
scsi|HL-DT-ST DVDRAM GH24NSD1|||/dev/sr0 /dev/sg6
pci|GPU (i915)|8086:3ea5||/dev/dri/renderD128 /dev/dri/card0
pci|Samsung SSD 970 EVO Plus 1TB|144d:a808|SAAAA1|/dev/nvme0n1 /dev/nvme0n1p1 /dev/nvme0n2 /dev/nvme0
pci|KIOXIA KCD6XLUL960G|1e0f:0007|MAAAA2|/dev/nvme1n1 /dev/nvme1
pci|PCI device (apex)|1ac1:089a||/dev/apex_0
pci|PCI device (apex)|1ac1:089a||/dev/apex_1
pci|GPU (vfio-pci)|10de:1eb8||
pci|network controller (igc)|8086:15f3||eth0
platform|gpio at INT34BB:00|||/dev/gpiochip0
platform|bcm2835 (i2c@7e804000)|||/dev/i2c-1
amba|tty at fe201000.serial|||/dev/ttyAMA0
amba|tty at fe201400.serial|||/dev/ttyAMA1
spi|spidev at spi0.0|||/dev/spidev0.0
spi|spidev at spi0.1|||/dev/spidev0.1
mmc|8GTF4R||0xAAAA|/dev/mmcblk0 /dev/mmcblk0boot0 /dev/mmcblk0boot1
i2c|ds3231|||/dev/rtc0
`

func TestUnitsNameTheirConfigurations(t *testing.T) {
	host := newHost(t, slices.Concat(sysfstest.Sample(t), sysfstest.Buses("AAAA", 0)))
	queries := map[string]scan.Query{
		"port":   {Handler: "udev", Details: `udevRules: ['KERNEL=="ttyUSB4"']`},
		"link":   {Handler: "path", Details: "paths: [/dev/serial/by-id/usb-0658_0200-if00]"},
		"folder": {Handler: "path", Details: "paths: [/dev/dri]"},
		"bus":    {Handler: "udev", Details: "{usb: [{vendor: 0bda, product: 2838}], usbBusFolder: true}"},
		"nic":    {Handler: "udev", Details: `udevRules: ['KERNEL=="eth0"']`},
	}
	for name, query := range queries {
		for _, device := range ask(t, host, scan.Question{Try: []scan.Query{query}}).Outcomes[0].Devices {
			host.Offered = append(host.Offered, scan.Offered{Configuration: api.Key{Namespace: "a", Name: name}, Device: device})
		}
	}
	var got []string
	for _, u := range ask(t, host, scan.Question{List: &scan.List{All: true}}).Units {
		for _, key := range u.Configurations {
			got = append(got, key.Name+"="+u.IDs)
		}
	}
	slices.Sort(got)
	if want := []string{"bus=0bda:2838", "folder=8086:3ea5", "link=0658:0200", "nic=8086:15f3", "port=0403:6010"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestOneBadQueryHarmsNoOther(t *testing.T) {
	host := newHost(t, sysfstest.Sample(t).Only("host", "conbee2"))
	outcomes := ask(t, host, scan.Question{Try: []scan.Query{
		{Handler: "nope"}, {Handler: "udev", Details: "usb: ["}, {Handler: "udev", Details: "usb: [{vendor: 1cf1}]", ResourceName: "a/b"},
	}}).Outcomes
	if !strings.Contains(outcomes[0].Error, "not built in") || outcomes[1].Error == "" ||
		len(outcomes[2].Devices) != 1 || outcomes[2].Devices[0].Properties["USB_RESOURCE_A_B"] == "" {
		t.Errorf("got %+v", outcomes)
	}
	if _, err := host.Answer(t.Context(), scan.Question{Try: make([]scan.Query, scan.MaxQueries+1)}); err == nil || !strings.Contains(err.Error(), "up to 32") {
		t.Errorf("too many queries give %v", err)
	}
}

func newAsker(t testing.TB, question scan.Question) *scan.Asker {
	asker, err := scan.NewAsker(question)
	if err != nil {
		t.Fatal(err)
	}
	return asker
}

func TestOnlyTheAskerCanReadTheAnswer(t *testing.T) {
	asker := newAsker(t, scan.Question{Suggest: "stick"})
	reply := scan.Reply(asker.Request, func(q scan.Question) (scan.Answer, error) { return scan.Answer{Warnings: []string{q.Suggest}}, nil })
	if answer, err := asker.Open(reply); err != nil || !slices.Equal(answer.Warnings, []string{"stick"}) {
		t.Errorf("the asker reads %+v, %v", answer, err)
	}
	if _, err := newAsker(t, scan.Question{Suggest: "stick"}).Open(reply); err == nil {
		t.Error("another key opens it")
	}
}

func TestSizesAreBounded(t *testing.T) {
	if _, err := scan.NewAsker(scan.Question{Suggest: strings.Repeat("x", api.MaxQuestionBytes)}); err == nil {
		t.Error("an oversized question is sent")
	}
	var noise bytes.Buffer
	for noise.Len() < 512<<10 {
		noise.WriteString(rand.Text())
	}
	for _, content := range []string{noise.String(), strings.Repeat("x", 4<<20)} {
		asker := newAsker(t, scan.Question{Suggest: "x"})
		reply := scan.Reply(asker.Request, func(scan.Question) (scan.Answer, error) {
			return scan.Answer{Outcomes: []scan.Outcome{{Devices: []discovery.Device{{ID: content}}}}}, nil
		})
		if _, err := asker.Open(reply); err == nil || !strings.Contains(err.Error(), "ask for fewer") || len(reply.Answer) > 1<<10 {
			t.Errorf("an answer of %d bytes gives %v", len(reply.Answer), err)
		}
	}
}

// Whatever is written into spec.scan gets a reply, which its asker can read if the key is sound.
func FuzzRequest(f *testing.F) {
	for _, question := range []string{"", "{", `{"list":{}}`, `{"later":true}`, `{"try":[{"password":"x"}]}`, strings.Repeat("[", 20_000)} {
		f.Add(question, "AAAA")
	}
	f.Fuzz(func(t *testing.T, question, key string) {
		understood := false
		respond := func(scan.Question) (scan.Answer, error) { understood = true; return scan.Answer{}, nil }
		if reply := scan.Reply(api.ScanRequest{Key: key, Question: question}, respond); reply.Key != key || understood && reply.Answer == nil {
			t.Errorf("the reply is %+v", reply)
		}
		asker := newAsker(t, scan.Question{})
		asker.Request.Question, understood = question, false
		if _, err := asker.Open(scan.Reply(asker.Request, respond)); (err == nil) != understood || err != nil && !strings.Contains(err.Error(), "the question") {
			t.Errorf("understood is %t, and the error %v", understood, err)
		}
	})
}

func TestASerialLikeAUUIDNamesItsLocalDevice(t *testing.T) {
	const serial = "6f1c2a40-9b1e-4c55-8a07-3d2e5f60718a"
	sample := sysfstest.Sample(t)
	host := sysfstest.New(t, sysfstest.Options{}, slices.Concat(sample.Only("host"), sample.Only("conbee2").WithSerial(serial)))
	ended, cancel := context.WithCancel(t.Context())
	cancel() // So that a failure does not multicast.
	answer, err := scan.Host{Root: host.Root}.Answer(ended, scan.Question{Suggest: serial})
	if err != nil || !strings.Contains(answer.Suggestion.Details, serial) {
		t.Errorf("got %+v, %v", answer.Suggestion, err)
	}
}
