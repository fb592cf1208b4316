package kubectl_test

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"go.uber.org/goleak"

	"github.com/petiole/petiole/internal/kubectl"
	"github.com/petiole/petiole/internal/kubectl/try"
	"github.com/petiole/petiole/internal/testkit/sysfstest"
	"github.com/petiole/petiole/pkg/api"
)

const (
	conbee     = "usb: [{vendor: 1cf1}]"
	conbeePath = "/devices/pci0000:00/0000:00:14.0/usb1/1-4"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type outcome struct {
	code           int
	stdout, stderr string
}

func run(t *testing.T, stdin string, args ...string) outcome {
	var stdout, stderr strings.Builder
	code := kubectl.Run(t.Context(), args, kubectl.Streams{In: strings.NewReader(stdin), Out: &stdout, Err: &stderr})
	return outcome{code, stdout.String(), stderr.String()}
}

func (o outcome) expect(t *testing.T, code int, words ...string) {
	t.Helper()
	if o.code != code || slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(o.stdout+o.stderr, word) }) {
		t.Errorf("want exit code %d and %q; got %d and\n%s%s", code, words, o.code, o.stdout, o.stderr)
	}
}

func (o outcome) view(t *testing.T) (view try.View) {
	t.Helper()
	if err := json.Unmarshal([]byte(o.stdout), &view); err != nil || o.code != 0 {
		t.Fatalf("%v: %+v", err, o)
	}
	return view
}

func configuration(name, details string, spec ...string) string {
	return "---\napiVersion: akri.sh/v0\nkind: Configuration\nmetadata: {name: " + name + "}\nspec:\n  discoveryHandler:\n    name: udev\n" +
		"    discoveryDetails: |\n      " + details + "\n  " + strings.Join(spec, "\n  ") + "\n"
}

func newHost(t *testing.T, labels ...string) *sysfstest.Host {
	return sysfstest.New(t, sysfstest.Options{}, sysfstest.Sample(t).Only(append(labels, "host")...))
}

func runTry(t *testing.T, host *sysfstest.Host, source string, args ...string) outcome {
	return run(t, source, append([]string{"try", "-f", "-", "--host-root", host.Root, "--node-name", "edge"}, args...)...)
}

func TestTryShowsWhatAPodGets(t *testing.T) {
	host := newHost(t, "conbee2")
	source := configuration("stick", conbee, "containerPath: /dev/zigbee", "resourceName: squat.ai/zigbee", "brokerProperties: {BAUD: '9600'}")
	digest := api.Digest(conbeePath, "edge", api.DigestBytes)
	runTry(t, host, source).expect(t, 0, "default/stick: 1 device", "squat.ai/zigbee-"+digest, "BAUD=9600", "UDEV_DEVNODE=/dev/zigbee",
		"/dev/zigbee (rwm) from /dev/serial/by-id/usb-dresden", "suffix _"+strings.ToUpper(digest))

	// These keys are a promise, so they are spelt out here.
	var output map[string][]struct {
		Name       string            `json:"name"`
		ID         string            `json:"id"`
		Devnodes   []string          `json:"devnodes"`
		Properties map[string]string `json:"properties"`
	}
	if err := json.Unmarshal([]byte(runTry(t, host, source, "-o", "json").stdout), &output); err != nil || len(output["devices"]) != 1 {
		t.Fatal(output, err)
	}
	if d := output["devices"][0]; d.Name != "stick-"+digest || d.ID != conbeePath || d.Properties["DEVICE_SERIAL"] != "DE2000001" ||
		d.Properties["BAUD"] != "9600" || !slices.Equal(d.Devnodes, []string{"/dev/ttyACM0", "/dev/bus/usb/001/005"}) {
		t.Errorf("the device is %+v", d)
	}

	hostname, _ := os.Hostname()
	run(t, source, "try", "-f-", "--host-root", host.Root).expect(t, 0, api.Digest(conbeePath, strings.ToLower(hostname), api.DigestBytes))
}

func TestTrySaysWhoCanOpenTheDevice(t *testing.T) {
	host := newHost(t, "conbee2")
	for mode, words := range map[os.FileMode]string{0o666: "Opened by  any user\n", 0o660: "supplementalGroups: [", 0o600: "mode 0600):\n               set securityContext: {runAsUser: 0}"} {
		if err := os.Chmod(host.Path("/dev/ttyACM0"), mode); err != nil {
			t.Fatal(err)
		}
		runTry(t, host, configuration("stick", conbee)).expect(t, 0, words)
	}
}

func TestTryOutcomes(t *testing.T) {
	host := newHost(t, "conbee2")
	miss, selective := configuration("a", "usb: [{vendor: 1cf1, product: 0031}]"), configuration("a", conbee, "nodeSelector: {zone: a}")
	for name, c := range map[string]struct {
		source, flags string
		code          int
		words         []string
	}{
		"near miss":     {miss, "", 0, []string{"no device matches", "0031", `it is "0030"`}},
		"empty list":    {miss, "-o json", 0, []string{`"devices": []`, `it is \"0030\"`}},
		"invalid":       {configuration("a", `udevRules: [KERNEL="x"]`), "", 1, []string{"<stdin>:9:25: error"}},
		"no handler":    {strings.Replace(miss, "name: udev", "name: mine", 1), "--watch", 1, []string{`"mine" is not one of`}},
		"domain":        {configuration("a", conbee, "resourceName: example.com/a"), "", 1, []string{"--allowed-domains"}},
		"domain given":  {configuration("a", conbee, "resourceName: example.com/a"), "--allowed-domains example.com", 0, []string{"Pods request example.com/a"}},
		"no slot":       {configuration("a", conbee, "capacity: 0"), "", 0, []string{"there is no slot"}},
		"no labels":     {selective, "", 0, []string{"1 device", "ignored without --node-labels"}},
		"selected":      {selective, "--node-labels zone=a", 0, []string{"1 device"}},
		"left out":      {selective, "--node-labels zone=b", 0, []string{"leaves this node out"}},
		"overlap":       {configuration("a", conbee) + configuration("b", conbee), "", 0, []string{"default/b also matches /dev/ttyACM0"}},
		"namesakes":     {configuration("a", conbee) + configuration("a, namespace: lab", conbee), "", 0, []string{"request akri.sh/a;", "request lab.akri.sh/a;"}},
		"replaced":      {configuration("a", conbee) + miss, "", 0, []string{"replaces the Configuration of the same name at <stdin>:2", "no device matches"}},
		"other kinds":   {"kind: Pod", "", 1, []string{"there is no Configuration"}},
		"empty":         {"", "", 1, []string{"there is no object"}},
		"format":        {miss, "-o xml", 1, []string{"one of text, json, yaml"}},
		"no root":       {miss, "--host-root " + host.Path("absent"), 1, []string{"--host-root"}},
		"root is wrong": {miss, "--host-root " + host.Path("dev"), 1, []string{"DiscoveryFailed", "sys"}},
	} {
		t.Run(name, func(t *testing.T) {
			runTry(t, host, c.source, strings.Fields(c.flags)...).expect(t, c.code, c.words...)
		})
	}
}

func TestTryWatch(t *testing.T) {
	for format, steps := range map[string][]string{
		"text": {"/dev/ttyACM0", " is gone", "/dev/ttyACM3"},
		"json": {"/dev/ttyACM0", `{"devices":[],`, "/dev/ttyACM3"},
	} {
		host := newHost(t, "conbee2")
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		reader, writer := io.Pipe()
		code := make(chan int)
		go func() {
			streams := kubectl.Streams{In: strings.NewReader(configuration("a", conbee)), Out: writer, Err: writer}
			result := kubectl.Run(ctx, []string{"try", "-wf-", "-o", format, "--host-root", host.Root, "--node-name=edge"}, streams)
			_ = writer.Close()
			code <- result
		}()
		lines, printed := bufio.NewScanner(reader), ""
		waitFor := func(word string) {
			for lines.Scan() {
				printed += lines.Text() + "\n"
				if strings.Contains(lines.Text(), word) {
					return
				}
			}
			t.Errorf("%s: no %q in\n%s", format, word, printed)
		}
		waitFor(steps[0])
		stick := host.Unplug("conbee2")
		waitFor(steps[1])
		printed = ""
		host.Plug(stick.Renumber("ttyACM0", "ttyACM3").Move("1-8", 30))
		waitFor(steps[2])
		if name := "a-" + api.Digest(conbeePath, "edge", api.DigestBytes); !strings.Contains(printed, name) {
			t.Errorf("%s: the stick did not come back as %s:\n%s", format, name, printed)
		}
		cancel()
		_, _ = io.Copy(io.Discard, reader)
		if got := <-code; got != 0 {
			t.Errorf("%s: an interrupted watch exits %d", format, got)
		}
	}
}

func TestTextCannotSteerATerminal(t *testing.T) {
	const hostile = "x\x1b[2J\u009b\u202e\x7f"
	host := newHost(t)
	host.Plug(sysfstest.Sample(t).Only("conbee2").WithSerial(hostile))
	source := configuration("a", conbee, `brokerProperties: {A: "x\e[2J\x9b\u202e\x7f"}`) + configuration("b", "usb: [{vendor: 1cf1, serial: x}]")
	asJSON := runTry(t, host, source, "-o", "json")
	if got := asJSON.view(t).Devices[0].Properties["A"]; got != hostile {
		t.Errorf("JSON changed the value to %q", got)
	}
	for _, o := range []outcome{
		asJSON, runTry(t, host, source), run(t, "", "suggest", "--host-root", host.Root, "/dev/ttyACM0"),
		run(t, "", "suggest", "/dev/"+hostile), run(t, "", "validate", "-f", hostile), run(t, "", hostile),
	} {
		if all := o.stdout + o.stderr; all == "" || strings.ContainsFunc(all, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
			t.Errorf("the output is %q", all)
		}
	}
}

func TestValidate(t *testing.T) {
	paths, _ := filepath.Glob(sysfstest.Input(t, "configurations/*.yaml"))
	for _, path := range paths {
		if o := run(t, "", "validate", "-f", path); strings.Contains(path, "legacy") {
			o.expect(t, 1, path+":7: error: spec.protocol: is from an old Akri release")
		} else {
			o.expect(t, 0, "1 Configuration checked: 0 errors")
		}
	}
	run(t, "", "validate", "-f", sysfstest.Input(t, "configurations")).expect(t, 1, "16 Configurations checked: 2 errors")
	run(t, "kind: Pod", "validate", "-f", "absent.yaml", "-f", "-", paths[0]).expect(t, 1, "absent.yaml: error:", "1 Configuration checked", "1 other object skipped")
	run(t, configuration("a", conbee, "resourceName: example.com/a"), "validate", "-f", "-").expect(t, 0, "<stdin>:10: warning: spec.resourceName")
	run(t, "", "validate").expect(t, 1, "name a file with -f")
}

func TestSuggestionsWork(t *testing.T) {
	host := sysfstest.New(t, sysfstest.Options{}, sysfstest.Sample(t))
	const link = "/dev/serial/by-id/usb-0658_0200-if00"
	for device, node := range map[string]string{
		"/dev/ttyUSB0": "/dev/ttyUSB0", "/dev/ttyUSB2": "/dev/ttyUSB2", link: "/dev/ttyACM1", "/dev/null": "/dev/null",
		"/dev/dri/renderD128": "/dev/dri/renderD128", "/dev/bus/usb/001/007": "/dev/bus/usb/001/007",
	} {
		suggestion := run(t, "", "suggest", "--host-root", host.Root, device)
		tried := runTry(t, host, suggestion.stdout, "-o", "json")
		devices := tried.view(t).Devices
		if tried.stderr != "" || len(devices) != 1 || !slices.Equal(devices[0].Devnodes, []string{node}) ||
			devices[0].Pod.Devices[0].ContainerPath != device || !strings.Contains(suggestion.stdout, "{"+devices[0].Resources[0]+": 1}") {
			t.Errorf("%s\n%s%s", suggestion.stdout, tried.stdout, tried.stderr)
		}
	}
	run(t, "", "suggest", "--host-root", host.Root, "/dev/ttyUSB9").expect(t, 1, `cannot find "/dev/ttyUSB9"`)
	run(t, "", "suggest", "--name", "A b", "/dev/null").expect(t, 1, `--name "A b"`)
}

func TestVersion(t *testing.T) { run(t, "", "version").expect(t, 0, "dev") }
