package convert

import (
	"strings"
	"testing"
)

func indented(text, margin string) string {
	return margin + strings.ReplaceAll(text, "\n", "\n"+margin) + "\n"
}

func TestSettingsAreFoundWherePeopleKeepThem(t *testing.T) {
	edit := func(source, old, replacement string) string { return strings.Replace(source, old, replacement, 1) }
	flux, values, microShift, config := sample(t, "helmrelease"), sample(t, "values"), sample(t, "microshift"), sample(t, "config")
	const tun, fromConfig = "devic.es/tun=100", "devic.es/zigbee=1 devic.es/Radio_1=2"
	release := func(spec string) string {
		return "kind: HelmRelease\nmetadata: {name: r}\nspec:\n" + indented(spec, "  ")
	}
	configMap := func(name, key, text string) string {
		return "kind: ConfigMap\nmetadata: {name: " + name + "}\ndata:\n  " + key + ": |\n" + indented(text, "    ")
	}
	mounting := release("values:\n  controllers: {a: {pod: {nodeSelector: {x: z}}, containers: {b: {image: {repository: generic-device-plugin}, args: [--config, /c/main.yaml]}}}}\n" +
		"  persistence: {config: {type: configMap, name: mine}}")
	other := "domain: squat.ai\ndevices: [{name: other, groups: [{paths: [{path: /dev/x}]}]}]"
	fromMap := release("valuesFrom: [{kind: ConfigMap, name: v}]\nvalues: {env: {DOMAIN: squat.ai}}\nchart: {spec: {chart: generic-device-plugin}}")
	for name, test := range map[string]struct {
		files                   []string
		resources, told, output string
	}{
		"HelmRelease":           {[]string{flux}, "squat.ai/fuse=20", "", ""},
		"its lines":             {[]string{edit(flux, "count: 20", "count: many")}, "", "f:19: error", ""},
		"switched off":          {[]string{edit(flux, "type: daemonset", "enabled: false")}, "", "has no devices", ""},
		"a Flux variable":       {[]string{edit(flux, "{path: /dev/fuse}", "{path: '/dev/${STICK}'}")}, "squat.ai/fuse=20", "if Flux or Helm fills it in", ""},
		"chart values":          {[]string{values}, tun, "", `"example.com/radios": "true"`},
		"a tab in config.data":  {[]string{edit(values, "        groups:", "    \tgroups:")}, "", "f:10: error: not valid YAML", ""},
		"a subchart":            {[]string{"plugin:\n" + indented(values, "  ")}, tun, "", "radios"},
		"with the image":        {[]string{values + "image: {repository: a/generic-device-plugin}\n"}, tun, "", "radios"},
		"the chart's DOMAIN":    {[]string{"config:\n  data: |\n" + indented(config, "    ")}, "", "the chart may set DOMAIN", ""},
		"inline in values":      {[]string{"image: {tag: a}\n" + config}, fromConfig, "f:10: warning: Radio_1", ""},
		"values in a release":   {[]string{release("values:\n" + indented(values, "  "))}, tun, "", ""},
		"k3s":                   {[]string{"kind: HelmChart\nspec:\n  valuesContent: |\n" + indented(edit(values, "100", "x"), "    ")}, "", "f:14: error", ""},
		"Argo CD":               {[]string{"kind: Application\nspec:\n  sources:\n  - helm:\n      valuesObject:\n" + indented(values, "        ")}, tun, "", ""},
		"Argo CD's parameters":  {[]string{"kind: Application\nspec:\n  source:\n    helm:\n      parameters: [{name: env.DOMAIN, value: a.b}]\n      valuesObject:\n" + indented(values, "        ")}, tun, "f:5: warning: parameters is not read", ""},
		"k3s's set":             {[]string{"kind: HelmChart\nspec:\n  set: {env.DOMAIN: a.b}\n  valuesContent: |\n" + indented(values, "    ")}, tun, "f:3: warning: set is not read", ""},
		"one of two is broken":  {[]string{flux, configMap("a", "a.yaml", "devices:\n- groups: [")}, "squat.ai/fuse=20", "warning: this may be a config file, and is left out: not valid YAML", ""},
		"a bare list":           {[]string{flux, "- {name: a, groups: [{paths: [{path: /dev/a}]}]}\n"}, "squat.ai/fuse=20", "under the key devices", ""},
		"valuesFrom":            {[]string{fromMap, configMap("v", "values.yaml", values)}, "squat.ai/tun=100", "", ""},
		"valuesFrom is missing": {[]string{fromMap}, "", "the values from ConfigMap v are not read", ""},
		"the chart's defaults":  {[]string{release("chart: {spec: {chart: generic-device-plugin}}")}, "", "the chart's own apply", ""},
		"another release":       {[]string{flux, release("valuesFrom: [{kind: Secret, name: s}]\nvalues: {devices: [/dev/a], args: [--device, eth0]}")}, "squat.ai/fuse=20", "", ""},
		"a named ConfigMap":     {[]string{mounting, configMap("old", "main.yaml", other), configMap("mine", "a.yaml", config)}, fromConfig, "Radio_1", `"x": "z"`},
		"two ConfigMaps":        {[]string{mounting, configMap("a", "a.yaml", other), configMap("b", "b.yaml", config)}, "", "only its chart knows", ""},
		"a file beside":         {[]string{config, mounting}, fromConfig, "Radio_1", `"x": "z"`},
		"MicroShift":            {[]string{microShift}, "device.microshift.io/converter=1", "add device.microshift.io to", `vendor: "0x1a86"`},
		"its drop-ins":          {[]string{microShift, "genericDevicePlugin: {domain: devic.es, status: Disabled}"}, "devic.es/converter=1", "is not Enabled", ""},
		"its defaults":          {[]string{"genericDevicePlugin: {status: Enabled}"}, "", "microshift show-config", ""},
		"a word in a comment":   {[]string{"# no apiVersion here\n" + config}, fromConfig, "Radio_1", ""},
		"words in a ConfigMap":  {[]string{config, configMap("a", "a.yaml", "device: a\ngroups: [b]")}, fromConfig, "Radio_1", ""},
		"JSON":                  {[]string{`{"domain": "devic.es", "devices": [{"name": "a", "groups": [{"paths": [{"path": "\/dev\/a"}]}]}]}`}, "devic.es/a=1", "", "/dev/a"},
		"a DaemonSet's pods":    {[]string{flux, "kind: Pod\nmetadata: {ownerReferences: [{}]}\nspec: {containers: [{image: generic-device-plugin}]}"}, "squat.ai/fuse=20", "", ""},
	} {
		output, resources, told := convert(t, "", test.files...)
		if resources != test.resources || !strings.Contains(told, test.told) || test.told == "" && told != "" || !strings.Contains(output, test.output) {
			t.Errorf("%s gave %q and %q, want %q and %q\n%s", name, resources, told, test.resources, test.told, output)
		}
	}
}

func TestValuesAreReadAsThePluginReadsThem(t *testing.T) {
	usb := func(fields string) string { return "usb: [{product: '0001', " + fields + "}]" }
	for _, test := range []struct {
		group, inFlag, inConfig string
		// warned counts the readings, of the two, that differ from what is written.
		warned int
	}{
		{usb("vendor: '0403'"), `vendor: "0403"`, `vendor: "0403"`, 0},
		{usb("vendor: '403'"), `vendor: "0403"`, `vendor: "0403"`, 0},
		{usb("vendor: 1A86"), `vendor: "1a86"`, `vendor: "1a86"`, 0},
		{usb("vendor: 4292"), `vendor: "4292"`, `vendor: "10c4"`, 1},
		{usb("vendor: 0x0403"), `vendor: "1027"`, `vendor: "0403"`, 1},
		{usb("vendor: 0403"), `vendor: "0259"`, `vendor: "0103"`, 2},
		{usb("vendor: '0403', serial: 0001"), `serial: "1"`, `serial: "0001"`, 1},
		{"count: 010, paths: [{path: /dev/a}]", "capacity: 8", "capacity: 8", 0},
		{"count: 1e3, paths: [{path: /dev/a}]", "capacity: 1000", "capacity: 1000", 0},
		{"paths: [{path: /dev/a, type: Mount, readOnly: y}]", "readOnly: true", "readOnly: true", 0},
		{`paths: [{path: '/dev/a\\x20b\*c**'}]`, `"/dev/a\\x20b[*]c*"`, `"/dev/a\\x20b[*]c*"`, 0},
		{`paths: [{path: '/dev/a[!0]'}]`, `"/dev/a[0!]"`, `"/dev/a[0!]"`, 0},
	} {
		device := "{name: a, groups: [{" + test.group + "}]}"
		fromFlag, _, flagTold := convert(t, "squat.ai", "--device="+device)
		fromConfig, _, configTold := convert(t, "squat.ai", "devices: ["+device+"]")
		if !strings.Contains(fromFlag, test.inFlag) || !strings.Contains(fromConfig, test.inConfig) || strings.Count(flagTold+configTold, "without quotes") != test.warned {
			t.Errorf("%s gave\n%s%s\nand\n%s%s", test.group, fromFlag, flagTold, fromConfig, configTold)
		}
	}
}

func TestSmarterDeviceManager(t *testing.T) {
	list := sample(t, "smarter")
	entry := func(match string) string { return "- {nummaxdevices: 2, devicematch: '" + match + "'}\n" }
	const nodes = "kind: Node\nstatus: {capacity: {smarter-devices/ttyUSB7: 1, smarter-devices/serial_by-id_usb-A_B: 1}}"
	const daemonSet = "kind: DaemonSet\nspec: {template: {spec: {nodeSelector: {a: b}, volumes: [{name: v, configMap: {name: c}}],\n" +
		"  containers: [{image: 'a/smarter-device-manager:1', volumeMounts: [{name: v, mountPath: /root/config}]}]}}}\n---\n" +
		"kind: ConfigMap\nmetadata: {name: c}\ndata: {unused: '[{devicematch: ^a$}]', conf.yaml: '[{devicematch: ^snd$, nummaxdevices: 5}]'}"
	for name, test := range map[string]struct {
		files                   []string
		resources, told, output string
	}{
		"the list":       {[]string{list}, "fuse=20 net_tun=100 ttyUSB0=1 ttyUSB1=1 ttyUSB2=1 ttyUSB3=1", "f:5: warning: ^ttyUSB[0-9]*$ gives a resource for each file", "/dev/net/tun\n          permissions: \"rw\""},
		"with Nodes":     {[]string{list, nodes}, "fuse=20 net_tun=100 ttyUSB7=1", "add smarter-devices to", "/dev/ttyUSB7"},
		"a directory":    {[]string{entry("^serial/by-id/"), nodes}, "serial_by-id_usb-A_B=2", "", "/dev/serial/by-id/usb-A_B"},
		"none on Nodes":  {[]string{entry("^a$") + entry("^video.*"), nodes}, "a=2", "no Node in the input has", ""},
		"with a pod":     {[]string{entry("^i2c-.+$"), "kind: Pod\nspec: {containers: [{resources: {limits: {smarter-devices/i2c-11: 1}}}]}"}, "i2c-11=2", "", ""},
		"choices":        {[]string{entry("^(kvm|tty[AB])$")}, "kvm=2 ttyA=2 ttyB=2", "", ""},
		"no anchors":     {[]string{entry("fuse")}, "fuse=2", "this has only fuse", ""},
		"no names":       {[]string{entry(".*")}, "", "does not tell the names", ""},
		"the later wins": {[]string{list + entry("^fuse$"), nodes}, "net_tun=100 ttyUSB7=1 fuse=2", "", ""},
		"NVIDIA":         {[]string{entry("nvidia-gpu") + entry("^a$")}, "a=2", "nvidia-gpu is left out", ""},
		"a bad pattern":  {[]string{entry("(")}, "", "missing closing )", ""},
		"DaemonSet":      {[]string{daemonSet}, "snd=5", "", `"a": "b"`},
		"chart values":   {[]string{"config: |\n  " + entry("^a$")}, "a=2", "", ""},
		"as a list":      {[]string{"nodeSelector: {a: b}\nconfig:\n" + entry("^a$")}, "a=2", "", `"a": "b"`},
	} {
		output, resources, told := convert(t, "squat.ai", test.files...)
		resources = strings.ReplaceAll(resources, "smarter-devices/", "")
		if resources != test.resources || !strings.Contains(told, test.told) || !strings.Contains(output, test.output) {
			t.Errorf("%s gave %q and %q, want %q and %q\n%s", name, resources, told, test.resources, test.told, output)
		}
	}
}
