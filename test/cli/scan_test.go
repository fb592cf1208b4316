//go:build e2e

package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/petiole/petiole/internal/discovery/scan/unit"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

func TestFromALaptop(t *testing.T) {
	admin := scene{Scenario: cluster.Parallel(t), t: t, host: "cp"}
	admin.program = admin.Build("cmd/kubectl-petiole")
	loop := admin.NewLoop().Plug()
	const uuid = "00000000-0000-4000-8000-000000000171"
	admin.StartOn("camera171", 171, "camera", admin.Build("test/mockcamera")+" -uuid "+uuid+" -scopes onvif://www.onvif.org/name/Attic")

	user := admin
	user.flags = []string{"--as=" + admin.Namespace}
	mayOnlyScan(admin, user)

	// From a row of the scan to a running pod.
	user.start("scan", "--all").ends(0, "node1 "+filepath.Base(loop.Path())+" virtual", "node2 "+filepath.Base(loop.Path())+" virtual")
	apply := func(device, name string, tried ...string) {
		t.Helper()
		suggested := user.start("suggest", "--node", lab.Node1, device, "--name", name)
		suggested.ends(0)
		file := filepath.Join(t.TempDir(), "device.yaml")
		admin.Must(os.WriteFile(file, []byte(suggested.stdout.String()), 0o600))
		user.start("try", "--node", lab.Node1, "-f", file).ends(0, append(tried, ": 1 device")...)
		admin.kubectl("apply", "--validate=strict", "-f", file)
	}
	disk, camera := admin.Namespace+"-disk", admin.Namespace+"-camera"
	apply(loop.Path(), disk, "Host nodes "+loop.Path())
	apply("10.77.0.171", camera, "ONVIF_DEVICE_UUID="+uuid)
	for name, want := range map[string]string{disk: loop.Path(), camera: "http://10.77.0.171:8080/"} {
		admin.Eventually("the example's pod to show its device", func() error {
			said, err := admin.Kubectl("logs", "deployment/"+name)
			return errors.Join(err, lacks(said, want))
		})
	}

	type row struct {
		unit.Unit
		Nodes []string `json:"nodes"`
	}
	admin.Eventually("the scan to name both Configurations", func() error {
		var output struct{ Units []row }
		p := user.start("scan", "--all", "--network", "-o", "json")
		if err := errors.Join(p.check(0), json.Unmarshal([]byte(p.stdout.String()), &output)); err != nil {
			return err
		}
		has := func(name string, is func(row) bool) bool {
			return slices.ContainsFunc(output.Units, func(r row) bool {
				return is(r) && slices.Contains(r.Configurations, api.Key{Namespace: admin.Namespace, Name: name})
			})
		}
		if !has(disk, func(r row) bool { return slices.Contains(r.Files, loop.Path()) }) ||
			!has(camera, func(r row) bool { return r.Serial == uuid && strings.Contains(r.Name, "Attic") && len(r.Nodes) == 2 }) {
			return fmt.Errorf("it gives %s", p)
		}
		return nil
	})
	plain := user.start("scan", "--network")
	plain.ends(0, "node1,node2")
	if strings.Contains(plain.String(), loop.Path()) {
		t.Errorf("a virtual device is listed without --all")
	}
	for _, node := range []string{lab.Node1, lab.Node2} {
		admin.AgentStatuses().Wait(node, "to be rid of the scan", func(status *api.AgentStatus) bool {
			return status.Spec.Scan == nil && status.Status.Scan == nil
		})
	}
}

// mayOnlyScan gives the user the shipped role, and checks what it allows.
func mayOnlyScan(admin, user scene) {
	bind := func(role string) {
		name := admin.Namespace + "-" + role
		admin.kubectl("create", "clusterrolebinding", name, "--clusterrole", role, "--user", admin.Namespace)
		admin.Cleanup(func() error {
			_, err := admin.Kubectl("delete", "clusterrolebinding", name)
			return err
		})
	}
	bind("view")
	user.start("scan", "--node", lab.Node1).ends(1, "forbidden", "--clusterrole petiole-scan")
	bind("petiole-scan")
	user.settles(0, "scan --node "+lab.Node1)
	for patch, refusal := range map[string]string{
		`{"status":{"version":"forged"}}`:                                                                "you may change only spec.scan",
		`{"metadata":{"finalizers":["example.com/a"]}}`:                                                  "you may change only spec.scan",
		`{"spec":{"scan":{"key":"k","question":"` + strings.Repeat("x", api.MaxQuestionBytes+1) + `"}}}`: "Too long",
	} {
		_, err := admin.Kubectl("patch", "agentstatus", lab.Node1, "--dry-run=server", "--type=merge", "--patch", patch, user.flags[0])
		if err == nil || !strings.Contains(err.Error(), refusal) {
			admin.t.Errorf("the patch %.60s gives %.300v", patch, err)
		}
	}
}
