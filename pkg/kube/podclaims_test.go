package kube

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestContainersWithFollowsEveryWayToAResourceClaim(t *testing.T) {
	var pod Pod
	err := json.Unmarshal([]byte(`{
		"spec": {
			"resourceClaims": [{"name": "own", "resourceClaimTemplateName": "zigbee"}, {"name": "pair", "resourceClaimName": "ports"}],
			"initContainers": [{"name": "flash", "resources": {"claims": [{"name": "own"}]}}],
			"containers": [
				{"name": "hub", "resources": {"claims": [{"name": "own"}, {"name": "pair", "request": "left"}]}},
				{"name": "both", "resources": {"claims": [{"name": "pair", "request": "left"}, {"name": "pair", "request": "right"}]}},
				{"name": "whole", "resources": {"claims": [{"name": "pair"}]}},
				{"name": "plain"}, {"name": "plainer"}
			]
		},
		"status": {
			"resourceClaimStatuses": [{"name": "own", "resourceClaimName": "pod-own-x7"}],
			"extendedResourceClaimStatus": {"resourceClaimName": "pod-extended", "requestMappings": [
				{"containerName": "plain", "requestName": "first"},
				{"containerName": "plain", "requestName": "second"},
				{"containerName": "plainer", "requestName": "third"}
			]}
		}
	}`), &pod)
	if err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct{ claim, request, want string }{
		{"pod-own-x7", "device", "flash hub"},
		{"own", "device", ""},
		{"ports", "left", "hub both whole"},
		{"ports", "right", "both whole"},
		{"ports", "", "hub both whole"},
		{"pod-extended", "second", "plain"},
		{"pod-extended", "", "plain plainer"},
		{"another", "", ""},
	} {
		if got := strings.Join(pod.ContainersWith(test.claim, test.request), " "); got != test.want {
			t.Errorf("request %q of %s goes to %q, want %q", test.request, test.claim, got, test.want)
		}
	}
}
