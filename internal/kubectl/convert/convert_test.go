package convert

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/petiole/petiole/internal/discovery/builtin"
	"github.com/petiole/petiole/internal/kubectl/manifest"
	"github.com/petiole/petiole/internal/kubectl/validate"
)

// convert returns the resources with their capacities, and all that the user is told. It fails the
// test unless the output is plain text that passes validation.
func convert(t testing.TB, domain string, files ...string) (output, resources, told string) {
	t.Helper()
	builtIn, err := builtin.BuiltIn(builtin.Options{HostRoot: "/", Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	var in Input
	for _, file := range files {
		if value, isFlag := strings.CutPrefix(file, "--device="); isFlag {
			in.AddDevice("flag", value)
		} else {
			in.Add(manifest.Read("f", strings.NewReader(file)))
		}
	}
	result, err := in.Convert(Options{
		Domain: domain, AllowedDomains: []string{"squat.ai", "devic.es"}, Handlers: builtIn,
		AskDomain: func() (string, error) { return "", errors.New("asked") },
	})
	if failed := err != nil || result.Problems.Errors() > 0; failed != (result.Manifest == "") {
		t.Fatalf("the output is %q after %v and %v", result.Manifest, err, result.Problems)
	}
	if strings.ContainsFunc(result.Manifest, func(r rune) bool { return r != '\n' && (r < ' ' || r > '~') }) {
		t.Fatalf("the output is not plain: %q", result.Manifest)
	}
	written := validate.Read("output", strings.NewReader(result.Manifest))
	for _, c := range written.Configurations {
		c.Validate(builtIn)
		written.Problems = append(written.Problems, c.Problems...)
		resources += fmt.Sprintf("%s=%d ", c.Object.Spec.ResourceName, c.Object.Spec.Slots())
	}
	if len(written.Problems) > 0 {
		t.Fatalf("the output has %v:\n%s", written.Problems, result.Manifest)
	}
	for _, problem := range result.Problems {
		told += problem.String() + "\n"
	}
	if err != nil {
		told += err.Error()
	}
	return result.Manifest, strings.TrimSpace(resources), told
}

func sample(t testing.TB, name string) string {
	t.Helper()
	content, err := os.ReadFile("testdata/" + name + ".yaml")
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func groups(yaml string) string { return "--device={name: a, groups: [" + yaml + "]}" }

func TestWhatCannotBeKeptIsSaid(t *testing.T) {
	const null = "paths: [{path: /dev/null}]"
	for _, test := range []struct{ device, resources, told string }{
		{groups("{count: 0, " + null + "}"), "squat.ai/a=1", ""},
		{groups("{count: 9, " + null + "}, {count: 3, paths: [{path: /dev/zero}]}"), "squat.ai/a=3", "counts run from 3 to 9"},
		{groups("{count: -1, " + null + "}"), "", "count is -1"},
		{groups("{count: 10001, " + null + "}"), "", "from 0 to 10000"},
		{groups("{count: many, " + null + "}"), "", `count is "many"`},
		{"--device={name: a, count: 5, groups: [{" + null + "}]}", "squat.ai/a=1", "a count outside a group"},
		{groups("{" + null + "}, {usb: [{vendor: 0403, product: 6001}]}"), "", "both paths and usb"},
		{groups("{}"), "", "needs paths or usb"},
		{groups(""), "", "needs a name and groups"},
		{groups("{usb: [{vendor: 0403, product: 0x6001}, {vendor: 1a86, product: 7523}]}"), "squat.ai/a=1", "no longer come together"},
		{groups("{usb: [{vendor: 0403}]}"), "", "needs a vendor and a product"},
		{groups("{usb: [{vendor: xyz, product: 6001}]}"), "", "four hexadecimal digits"},
		{groups("{paths: [{path: /dev/null, readOnly: true}]}"), "squat.ai/a=1", "no effect on a device"},
		{groups("{paths: [{path: /dev/shm, type: Mount, permissions: r}]}"), "squat.ai/a=1", "no effect on a mount"},
		{groups("{paths: [{path: /dev/null, type: File}]}"), "", "must be Device or Mount"},
		{groups("{paths: [{path: /dev/null, permissions: x}]}"), "", "a choice of r"},
		{groups("{paths: [{path: /dev/null, mountPoint: /x}]}"), "squat.ai/a=1", `"mountPoint"`},
		{groups("{paths: [{path: dev/null}]}"), "", "absolute path"},
		{groups("{paths: [{path: /opt/lib, type: Mount}]}"), "squat.ai/a=1", "takes it to exist"},
		{groups("{paths: [{path: /opt/*.so, type: Mount}]}"), "squat.ai/a=1", "matches nothing until"},
		{groups(`{paths: [{path: '/dev/tty[a\-z]'}]}`), "", "would read the [ ] in"},
		{groups("{paths: [{path: '/dev/tty[!0]'}]}"), "squat.ai/a=1", "for none of them, write [^"},
		{groups("{paths: [{path: /dev/a*}, {path: /dev/b*}]}"), "squat.ai/a=1", "natural order"},
		{groups("{paths: [{path: /dev/a*}, {path: /dev/b, optional: true}]}"), "squat.ai/a=1", "go without it"},
		{groups(`{paths: [{path: "/dev/\e[2J]é\n"}]}`), "squat.ai/a=1", ""},
		{"--device={name: two words, groups: [{" + null + "}]}", "", "spec.resourceName"},
		{"--device=fuse,10,/dev/fuse", "", "must be JSON or YAML"},
	} {
		if _, resources, told := convert(t, "squat.ai", test.device); resources != test.resources || !strings.Contains(told, test.told) || test.told == "" && told != "" {
			t.Errorf("%s gave %q and %q, want %q and %q", test.device, resources, told, test.resources, test.told)
		}
	}
}

func TestSettingsAreFoundWhereThePluginFindsThem(t *testing.T) {
	config, flags := sample(t, "config"), sample(t, "daemonset")
	configMap, mounting, _ := strings.Cut(sample(t, "configmap"), "---\n")
	edit := func(source, old, replacement string) string { return strings.Replace(source, old, replacement, 1) }
	const fromConfig, fromFlags = "devic.es/zigbee=1 devic.es/Radio_1=2", "squat.ai/serial=1 squat.ai/fuse=10 squat.ai/capture=1"
	list := "apiVersion: v1\nkind: List\nitems:\n- {apiVersion: apps/v1, kind: DaemonSet, spec: {template: {spec: {containers: [{args: [--device, eth0]}]}}}}\n- " + strings.ReplaceAll(flags, "\n", "\n  ")
	for name, test := range map[string]struct {
		files                   []string
		domain, resources, told string
	}{
		"config":              {[]string{config}, "", fromConfig, "f:9: warning: Radio_1: each matching USB unit"},
		"no domain":           {[]string{edit(config, "domain: devic.es", "")}, "", "", "asked"},
		"other domain":        {[]string{config}, "example.com", "example.com/zigbee=1 example.com/Radio_1=2", "replaces the input's devic.es\nf: warning: add example.com to"},
		"bad domain":          {[]string{config}, "kubernetes.io", "", "cannot be the domain"},
		"flags":               {[]string{flags}, "", fromFlags, "f:31: warning: capture: an optional path"},
		"list":                {[]string{list}, "", fromFlags, ""},
		"a look-alike":        {[]string{edit(list, "[--device, eth0]", "[--oidc-groups-claim=name]")}, "", fromFlags, ""},
		"another image":       {[]string{strings.ReplaceAll(flags, "generic-device-plugin", "mirrored")}, "", fromFlags, ""},
		"a strange flag":      {[]string{edit(flags, "--log-level=debug", "--token=secret")}, "", "", `"--token" is not one of`},
		"mounted":             {[]string{mounting, configMap}, "", "squat.ai/tun=1000", ""},
		"subPath":             {[]string{configMap, edit(mounting, "/settings/}", "/settings/config.yaml, subPath: main.yaml}")}, "", "squat.ai/tun=1000", ""},
		"environment":         {[]string{configMap, edit(mounting, "env:", "env:\n            - {name: DOMAIN, value: devic.es}")}, "", "devic.es/tun=1000", ""},
		"hidden domain":       {[]string{configMap, edit(mounting, "env:", "env:\n            - {name: DOMAIN, valueFrom: {}}")}, "", "", "asked"},
		"hidden variable":     {[]string{configMap, edit(mounting, "value: /settings", "valueFrom: {}")}, "", "", "$(FOLDER) is not in the manifest"},
		"config is missing":   {[]string{mounting}, "", "", "/settings/config.yaml is not in the input"},
		"config beside":       {[]string{mounting, config}, "", fromConfig, ""},
		"flags beat config":   {[]string{config, edit(flags, "--log-level=debug", "--config=/c.yaml")}, "", fromFlags, "devices are left out"},
		"ConfigMap alone":     {[]string{configMap}, "squat.ai", "squat.ai/tun=1000 squat.ai/old=1", ""},
		"script":              {[]string{edit(flags, "args:", "command: [sh, -c]\n          args:")}, "", "", "if a script starts it"},
		"kubelet's directory": {[]string{edit(flags, "--log-level=debug", "--plugin-directory=/k")}, "", fromFlags, "the same kubelet directory"},
		"affinity":            {[]string{edit(flags, "containers:", "affinity: {nodeAffinity: {required: {}}}\n      containers:")}, "", fromFlags, "affinity or nodeName is not carried over"},
		"twice":               {[]string{flags, flags}, "", "", "f:20 has this name too; merge"},
		"for different nodes": {[]string{flags, edit(flags, `"true"`, `"no"`)}, "", fromFlags + " " + fromFlags, ""},
		"for some of both":    {[]string{flags, edit(flags, "radios", "other")}, "", fromFlags + " " + fromFlags, "only one of them is served"},
		"empty":               {[]string{""}, "", "", "has no devices"},
		"broken":              {[]string{flags + "\tx"}, "", "", "not valid YAML"},
		"wrong shape":         {[]string{edit(flags, "args:", "args: 1\n          x:")}, "", "", `f:14: error: "1" is not one of`},
		"cycle":               {[]string{"apiVersion: &a [*a]"}, "", "", "nested more than 100"},
		"huge":                {[]string{"devices: [" + strings.Repeat("{name: a},", 1001) + "]"}, "", "", "the limit is 1000"},
	} {
		if _, resources, told := convert(t, test.domain, test.files...); resources != test.resources || !strings.Contains(told, test.told) {
			t.Errorf("%s gave %q and %q, want %q and %q", name, resources, told, test.resources, test.told)
		}
	}
}

func TestFilesReadTheSameHoweverTheyAreSaved(t *testing.T) {
	for _, name := range []string{"config", "daemonset", "configmap"} {
		source := sample(t, name)
		want, _, wantTold := convert(t, "", source)
		wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(source)
		if err != nil {
			t.Fatal(err)
		}
		for form, saved := range map[string]string{
			"CRLF and BOM": "\ufeff" + strings.ReplaceAll(source, "\n", "\r\n"), "UTF-16": wide, "padded": source + "\n---\n\x00\x00",
			"other case": strings.NewReplacer("readOnly", "readonly", "serial:", `"Serial":`, "count:", "COUNT:").Replace(source),
		} {
			if got, _, told := convert(t, "", saved); got != want || told != wantTold || want == "" {
				t.Errorf("%s with %s gave\n%s%s", name, form, got, told)
			}
		}
	}
}

func FuzzConvert(f *testing.F) {
	for _, name := range []string{"config", "daemonset", "configmap", "helmrelease", "values", "microshift", "smarter"} {
		f.Add(sample(f, name))
	}
	f.Add(groups("{Count: 2, usb: [{vendor: 0403, product: 6001, serial: é}]}"))
	f.Fuzz(func(t *testing.T, source string) {
		if output, _, told := convert(t, "squat.ai", source); output == "" && told == "" {
			t.Error("it failed in silence")
		}
	})
}
