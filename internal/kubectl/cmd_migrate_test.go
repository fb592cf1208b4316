package kubectl_test

import (
	"path/filepath"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/petiole/petiole/internal/kubectl/migrate"
	"github.com/petiole/petiole/internal/testkit/apitest"
)

func TestMigrate(t *testing.T) {
	server := apitest.New(t, apitest.Options{})
	migrateWith := func(args ...string) outcome {
		return run(t, "", append([]string{"migrate", "--kubeconfig", server.Kubeconfig()}, args...)...)
	}
	migrateWith().expect(t, 1, "nothing to migrate")
	server.PutJSON("customresourcedefinitions", `{"metadata":{"name":"configurations.akri.sh"}}`)
	server.PutJSON(apitest.Nodes, `{"metadata":{"name":"edge-1"}}`)
	server.PutJSON(apitest.Configurations, `{"apiVersion":"akri.sh/v0","kind":"Configuration",
		"metadata":{"namespace":"plant","name":"stick","finalizers":["gone"],"managedFields":[{"manager":"gone-fin","operation":"Apply"}]},
		"spec":{"discoveryHandler":{"name":"udev","discoveryDetails":"udevRules: [\"KERNEL==\\\"a\\u009b2J\\\"\"]"}}}`)

	for _, format := range []string{"text", "json", "yaml"} {
		result := migrateWith("-o", format)
		result.expect(t, 0, "Akri cannot use this rule", "edge-1", "finalizer of gone", "upgrade the CRDs")
		if strings.Contains(result.stdout, "\u009b") {
			t.Errorf("%s lets a control character through", format)
		}
		var report migrate.Report
		if err := yaml.UnmarshalStrict([]byte(result.stdout), &report); format != "text" && (err != nil || len(report.Planned) != 1) {
			t.Errorf("%s: %v\n%s", format, err, result.stdout)
		}
	}
	migrateWith("--node", "edge-1").expect(t, 1, "--node needs --apply")
	migrateWith("--apply", "--node", "").expect(t, 1, "--node needs a name")
	migrateWith("--apply", "-n", "plant").expect(t, 1, "covers every namespace")
	migrateWith("--apply", "--node", "edge-1", "--force").expect(t, 1, "nothing was changed: first upgrade the CRDs")
	if writes := server.Count(apitest.Match{Verb: "write"}); writes > 0 {
		t.Errorf("there were %d writes", writes)
	}

	t.Chdir(t.TempDir())
	migrateWith("--apply").expect(t, 0, "saved a backup in petiole-backup-", "Configuration plant/stick: remove")
	if saved, _ := filepath.Glob("petiole-backup-*/configurations.yaml"); len(saved) != 1 {
		t.Errorf("the backups are %v", saved)
	}
	server.Down()
	migrateWith().expect(t, 1, "no answer from the API server")
}
