package validate_test

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/petiole/petiole/internal/discovery/builtin"
	"github.com/petiole/petiole/internal/kubectl/validate"
)

// told returns the problems of a whole run.
func told(tb testing.TB, source string) (lines []string) {
	tb.Helper()
	builtIn, err := builtin.BuiltIn(builtin.Options{HostRoot: "/", Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		tb.Fatal(err)
	}
	all, err := validate.Files([]string{"-"}, strings.NewReader(source), builtIn, []string{"squat.ai"})
	for _, problem := range all.Problems {
		lines = append(lines, strings.TrimPrefix(problem.String(), "<stdin>:"))
	}
	if err != nil {
		lines = append(lines, err.Error())
	}
	return lines
}

func expectOne(t *testing.T, source, want string) {
	t.Helper()
	if got := told(t, source); len(got) != min(len(want), 1) || want != "" && !strings.Contains(got[0], want) {
		t.Errorf("%s\ngave %q, want %q", source, got, want)
	}
}

func TestBrokers(t *testing.T) {
	const own = `resources: {limits: {"{{PLACEHOLDER}}": 1}}`
	pod := func(fields string) string { return "  brokerSpec: {brokerPodSpec: {" + fields + "}}\n" }
	container := func(fields string) string { return pod("containers: [{name: a, image: b, " + fields + "}]") }
	job := func(fields string) string {
		return "  brokerSpec: {brokerJobSpec: {template: {spec: {containers: [{name: a, image: b, " + own + "}], " + fields + "}}}}\n"
	}
	for spec, want := range map[string]string{
		container(own):                         "",
		container(""):                          `9: warning: spec.brokerSpec.brokerPodSpec: no container has resources.limits: {"{{PLACEHOLDER}}": 1}`,
		container(`args: ["{{PLACEHOLDER}}"]`): "no container has",
		container(`resources: {limits: {"{{PLACEHOLDER}}": 0}}`):            "no container has",
		container(`resources: {limits: {"{{ placeholder }}": 1}}`):          `error: spec.brokerSpec.brokerPodSpec.containers[0].resources.limits.{{ placeholder }}: is no resource`,
		container(`resources: {limits: {{{PLACEHOLDER}}: 1}}`):              `write "{{PLACEHOLDER}}" in quotes`,
		container(`resources: {limit: {"{{PLACEHOLDER}}": 1}}`):             `did you mean "limits"?`,
		container(`resources: {requests: {"{{PLACEHOLDER}}": 1}}`):          "must be in resources.limits",
		container(`resources: {limits: {"{{PLACEHOLDER}}": 2}}`):            "is 2, but spec.capacity is 1",
		container(own) + "  perDeviceResources: false\n":                    "no resource can stand for it",
		container("") + "  perDeviceResources: false\n":                     "",
		container(own) + "  perDeviceResources: false\n  allocation: DRA\n": "",
		container(own + ", volumeMounts: [{name: data, mountPath: /d}]"):    `volumeMounts[0].name: the pod has no volume "data"`,
		pod(""): "containers: is required",
		pod("containers: [{name: a, " + own + "}]"):                                                  "containers[0].image: is required",
		pod("containers: [{name: A, image: b, " + own + "}]"):                                        `name: is "A"`,
		pod("containers: [{name: a, image: b}], initContainers: [{name: a, image: b, " + own + "}]"): "containers[0].name: another container",
		job("restartPolicy: Never"):                                                                  "",
		job(""):                                                                                      "restartPolicy: must be OnFailure or Never",
	} {
		expectOne(t, valid+spec, want)
	}
}

func TestWorkloads(t *testing.T) {
	workload := func(kind, spec, pod string) string {
		return "kind: " + kind + "\nmetadata: {name: app, namespace: home}\nspec:\n  template: {spec: {" + pod + "}}\n  " + spec + "\n"
	}
	limit := func(resource string) string {
		return "containers: [{resources: {limits: {cpu: 1, " + resource + ": 1}}}]"
	}
	job := func(resource string) string { return workload("Job", "", limit(resource)) }
	rolled := func(spec string) string { return workload("Deployment", spec, limit("akri.sh/stick")) }
	claim := func(name string) string {
		return "resourceClaims: [{name: a, resourceClaimTemplateName: " + name + "}]"
	}
	const never, dra = "a rolling update never ends", "allocation: DRA"
	for _, c := range []struct{ workload, spec, want string }{
		{job("akri.sh/stick"), "", ""},
		{job("akri.sh/stick-a9edf2"), "", ""},
		{job("default.akri.sh/stick"), "", ""},
		{job("nvidia.com/stick"), "", ""},
		{job("akri.sh/stik"), "", `4: warning: Job app: no Configuration in the input offers "akri.sh/stik"; did you mean "akri.sh/stick"?`},
		{job("akri.io/stick"), "", `did you mean "akri.sh/stick"?`},
		{job("squat.ai/stick"), "", `did you mean "akri.sh/stick"?`},
		{job("stick"), "", `error: Job app: no Configuration in the input offers "stick"; did you mean`},
		{job("akri.sh/camera"), "", `offers "akri.sh/camera"`},
		{job("akri.sh/stick"), "resourceName: squat.ai/radio", `has the resourceName "squat.ai/radio"`},
		{job("squat.ai/radio"), "resourceName: squat.ai/radio", ""},
		{job("akri.sh/stick-a9edf2"), "perDeviceResources: false", "offers none"},
		{job(`"{{PLACEHOLDER}}"`), "", "only in a Configuration's brokerSpec"},
		{strings.Replace(job("akri.sh/stick"), "limits", "requests", 1), "", "error: Job app: akri.sh/stick: a device must be in resources.limits"},
		{"kind: Pod\nspec: {" + limit("akri.sh/stik") + "}\n", "", "did you mean"},
		{"kind: CronJob\nspec: {jobTemplate: {spec: {template: {spec: {" + limit("akri.sh/stik") + "}}}}}\n", "", "did you mean"},
		{rolled(""), "", "4: warning: Deployment app: akri.sh/stick has capacity 1, so without a spare device " + never},
		{rolled("strategy: {type: RollingUpdate}"), "", "5: warning"},
		{rolled("strategy: {type: Recreate}"), "", ""},
		{rolled("strategy: {rollingUpdate: {maxUnavailable: 1}}"), "", ""},
		{rolled("strategy: {rollingUpdate: {maxSurge: 0}}"), "", ""},
		{rolled("replicas: 0"), "", ""},
		{rolled("replicas: 3"), "", never},
		{rolled("replicas: 4"), "", ""},
		{rolled(""), "capacity: 2", ""},
		{rolled("replicas: 2"), "capacity: 2", never},
		{rolled(""), "minDevices: 2", ""},
		{workload("StatefulSet", "", limit("akri.sh/stick")), "", ""},
		{workload("DaemonSet", "", limit("akri.sh/stick")), "", ""},
		{workload("DaemonSet", "updateStrategy: {rollingUpdate: {maxSurge: 10%}}", limit("akri.sh/stick")), "", "set maxSurge to 0"},
		{workload("Deployment", "", claim("stick")), dra, never},
		{workload("Job", "", claim("stik")), dra, `did you mean "stick"?`},
		{workload("Job", "", claim("stick")), "", "only with allocation: DRA"},
		{workload("Job", "", claim("sticks")) + "---\nkind: ResourceClaimTemplate\nmetadata: {name: sticks}\n", dra, ""},
		{job("akri.sh/stick"), "allowedNamespaces: [lab]", ""},
	} {
		expectOne(t, c.workload+"---\n"+valid+"  "+c.spec+"\n", c.want)
	}
	expectOne(t, job("akri.sh/stick"), "")
	inPlant := job("akri.sh/stick") + "---\n" + strings.Replace(valid, "name: stick", "name: stick, namespace: plant", 1)
	expectOne(t, inPlant+"  allowedNamespaces: [lab]\n", "lack home")
	expectOne(t, inPlant+"  allowedNamespaces: [home]\n", "")
}

func TestAFloodOfProblemsIsCut(t *testing.T) {
	if got := told(t, strings.Repeat("a: b\n---\n", 5000)); len(got) != 1001 || !strings.Contains(got[1000], "the rest was not read") {
		t.Errorf("there are %d problems, the last %q", len(got), got[len(got)-1])
	}
}
