package api

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestValidateNamesTheFieldAndTheCause(t *testing.T) {
	const handler = `"discoveryHandler":{"name":"udev"}`
	property := func(body string) string {
		return `"discoveryHandler":{"name":"udev","discoveryProperties":[` + body + `]}`
	}
	for _, test := range [][2]string{
		{handler + `,"capacity":0,"brokerSpec":null,"instanceServiceSpec":null,"brokerProperties":null`, ""},
		{property(`{"name":"empty","value":null}`), ""},
		{`"capacity":1`, "spec.discoveryHandler.name: is required"},
		{`"protocol":{}`, "spec.protocol: is from an old Akri release"},
		{handler + `,"brokerPodSpec":{}`, "move it to spec.brokerSpec.brokerPodSpec"},
		{handler + `,"capacity":10001`, "spec.capacity: is 10001"},
		{handler + `,"allocation":"DRA"`, ""},
		{handler + `,"allocation":"DevicePlugin"`, ""},
		{handler + `,"allocation":"dra"`, `spec.allocation: is "dra"; it must be DevicePlugin or DRA`},
		{handler + `,"brokerSpec":{}`, "exactly one of brokerPodSpec and brokerJobSpec"},
		{handler + `,"brokerProperties":{"A=B":"c"}`, "cannot be the name of an environment variable"},
		{handler + `,"brokerProperties":{"A":"` + strings.Repeat("x", maxPropertyBytes) + `"}`, "the limit is 65536"},
		{handler + `,"resourceName":"zigbee"`, "needs a domain"},
		{handler + `,"resourceName":"kubernetes.io/zigbee"`, "reserved"},
		{handler + `,"resourceName":"akri.sh/two words"`, "spec.resourceName"},
		{handler + `,"containerPath":"/dev/../etc/passwd"`, "plain absolute path"},
		{handler + `,"nodeSelector":{"a b":"c"}`, "spec.nodeSelector"},
		{handler + `,"allowedNamespaces":null`, ""},
		{handler + `,"allowedNamespaces":[]`, "spec.allowedNamespaces: is empty"},
		{handler + `,"allowedNamespaces":["lab","team-*"]`, `"team-*" is not the name of a namespace`},
		{handler + `,"allowedNamespaces":[` + strings.Repeat(`"a",`, MaxAllowedNamespaces) + `"b"]`, "the limit is 256"},
		{property(`{"name":"1st"}`), "discoveryProperties[0]: name"},
		{property(`{"name":"a","value":"b","valueFrom":{}}`), "both value and valueFrom"},
		{property(`{"name":"a","valueFrom":{"secretKeyRef":{"name":"s"}}}`), "needs a name and a key"},
		{`"discoveryHandler":{"name":"udev","discoveryDetails":"` + strings.Repeat("x", MaxDetailsBytes+1) + `"}`, "the limit is 262144"},
	} {
		var spec ConfigurationSpec
		if err := json.Unmarshal([]byte("{"+test[0]+"}"), &spec); err != nil {
			t.Fatal(err)
		}
		faults := spec.Validate()
		if test[1] == "" && len(faults) > 0 || test[1] != "" && (len(faults) != 1 || !strings.Contains(faults[0].Error(), test[1])) {
			t.Errorf("%.100s gave %v, want %q", test[0], faults, test[1])
		}
	}
}
