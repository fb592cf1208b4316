//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/petiole/petiole/test/lab"
)

const brokerPolicy = "deploy/broker-policy.yaml"

// applyFields applies a Configuration whose spec has these fields, in flow style.
func applyFields(t *testing.T, s *lab.Scenario, fields string, flags ...string) error {
	t.Helper()
	file := filepath.Join(t.TempDir(), "configuration.yaml")
	const object = "apiVersion: akri.sh/v0\nkind: Configuration\nmetadata: {name: %s}\nspec: {discoveryHandler: {name: debugEcho}, %s}\n"
	s.Must(os.WriteFile(file, fmt.Appendf(nil, object, s.Namespace, fields), 0o600))
	_, err := s.Kubectl(append([]string{"apply", "-f", file}, flags...)...)
	return err
}

func brokerPod(fields string) string { return "brokerSpec: {brokerPodSpec: {" + fields + "}}" }

func refusal(err error, field string) error {
	if err == nil || !strings.Contains(err.Error(), "unknown field "+field+";") {
		return errors.Join(errors.New("it was not refused for "+field), err)
	}
	return nil
}

func TestAnUnknownBrokerFieldIsRefused(t *testing.T) {
	s := cluster.Parallel(t)
	const pod, dryRun = "spec.brokerSpec.brokerPodSpec.", "--dry-run=server"
	for _, flag := range []string{"--validate=strict", "--validate=false", "--server-side"} {
		s.Must(refusal(applyFields(t, s, brokerPod("containers: [{name: a}, {imag: b}]"), flag, dryRun), pod+"containers.imag"))
	}
	const deepest = "volumes: [{ephemeral: {volumeClaimTemplate: {spec: {selector: {matchExpressions: [{value: a}]}}}}}]"
	for fields, unknown := range map[string]string{
		"brokerSpec: {brokerJobSpec: {template: {spec: {" + deepest + "}}}}": "spec.brokerSpec.brokerJobSpec.template.spec." +
			"volumes.ephemeral.volumeClaimTemplate.spec.selector.matchExpressions.value",
		"brokerSpec: null, instanceServiceSpec: {ports: [{targetport: 80}]}":                              "spec.instanceServiceSpec.ports.targetport",
		brokerPod("affinity: 3, volumes: [null, [a]], dnsConfig: null, nodeSelektor: {a: b}"):             pod + "nodeSelektor",
		brokerPod("containers: [{env: [" + strings.Repeat("{name: a, value: b}, ", 1000) + "{nam: a}]}]"): pod + "containers.env.nam",
	} {
		s.Must(refusal(applyFields(t, s, fields, dryRun), unknown))
	}
	// Free keys, a number for a quantity, a field of an embedded struct, and one that Kubernetes 1.34 does not have.
	s.Must(applyFields(t, s, brokerPod(`nodeSelector: {any: key}, containers: [{resources: {limits: {"{{PLACEHOLDER}}": 1}},`+
		`livenessProbe: {httpGet: {port: 80}}}], schedulingGroup: {podGroupName: a}`)+", configurationServiceSpec: {ports: [{port: 0}]}", dryRun))
}

func TestAStoredUnknownFieldIsKeptAndBlocksNoEdit(t *testing.T) {
	s := cluster.Serial(t)
	const pod = "spec.brokerSpec.brokerPodSpec."
	restore := func() error {
		_, err := s.Command("kubectl", "apply", "-f", brokerPolicy)
		return err
	}
	s.Cleanup(restore)
	s.Run("kubectl", "delete", "-f", brokerPolicy)
	s.Eventually("the policy to lapse", func() error { return applyFields(t, s, brokerPod("containers: [{name: a, future: kept}]")) })
	s.Must(restore())
	s.Eventually("a further unknown field to be refused", func() error {
		return refusal(applyFields(t, s, brokerPod("containers: [{name: a, future: kept, imag: b}]"), "--dry-run=server"), pod+"containers.imag")
	})

	s.Must(applyFields(t, s, "capacity: 2, "+brokerPod("containers: [{name: first}, {name: a, future: kept}]")))
	stored, err := s.Kubectl("get", "akric", s.Namespace, "--output=jsonpath={.spec.capacity} {."+pod+"containers[1].future}")
	s.Must(err)
	if strings.TrimSpace(stored) != "2 kept" {
		t.Errorf("after an edit, the capacity and the field are %q", stored)
	}
}
