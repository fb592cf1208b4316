//go:build e2e

package chart

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/pkg/api"
)

func TestAlertsFireWhenTheyShould(t *testing.T) {
	t.Parallel()
	rules := asYAML(t, render(t, "prometheus: {rules: {enabled: true}}")["PrometheusRule/petiole"].Object["spec"])
	cases, directory := read(t, "testdata/alerts.yaml"), t.TempDir()
	write(t, directory, "rules.yaml", rules)
	_, err := run(t, "", peer(t, "prometheus", "promtool"), "test", "rules", write(t, directory, "cases.yaml", cases))
	must(t, err)

	manual := read(t, "../../docs/monitoring.md")
	for _, match := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(read(t, chart+"/alerts.yaml"), -1) {
		if name := match[1]; !strings.Contains(cases, "alertname: "+name+"\n") || !strings.Contains(manual, "`"+name+"`") {
			t.Errorf("%s needs a case in testdata/alerts.yaml, and a row in docs/monitoring.md", name)
		}
	}
}

func TestTheChartShipsTheDashboardAsItIs(t *testing.T) {
	t.Parallel()
	object := render(t, "prometheus: {dashboard: {enabled: true}}")["ConfigMap/petiole-dashboard"]
	shipped := decode[corev1.ConfigMap](t, asYAML(t, object.Object))
	if shipped.Labels["grafana_dashboard"] != "1" || shipped.Data["petiole.json"] != read(t, chart+"/dashboard.json") {
		t.Errorf("got %+v", shipped)
	}
}

// luaValue writes JSON as a Lua expression.
func luaValue(t *testing.T, value json.RawMessage) string {
	var fields []string
	switch value[0] {
	case '{':
		var object map[string]json.RawMessage
		must(t, json.Unmarshal(value, &object))
		for key, item := range object {
			fields = append(fields, fmt.Sprintf("[%q] = %s", key, luaValue(t, item)))
		}
	case '[':
		var items []json.RawMessage
		must(t, json.Unmarshal(value, &items))
		for _, item := range items {
			fields = append(fields, luaValue(t, item))
		}
	case '"':
		var text string
		must(t, json.Unmarshal(value, &text))
		return strconv.Quote(text)
	case 'n':
		return "nil"
	default:
		return string(value)
	}
	return "{" + strings.Join(fields, ", ") + "}"
}

// argoHealth runs the health check as Argo CD does: in Lua 5.1, with the object in obj, and no standard libraries.
func argoHealth(t *testing.T, configuration *api.Configuration) string {
	t.Helper()
	script := decode[corev1.ConfigMap](t, read(t, deploy+"/argocd-health.yaml")).Data["resource.customizations.health."+api.Group+"_"+api.KindConfiguration]
	object, err := json.Marshal(configuration)
	must(t, err)
	program := fmt.Sprintf(`
		local health = setfenv(assert(loadstring(%q)), {obj = %s, ipairs = ipairs})()
		io.write(health.status, " ", health.message)`, script, luaValue(t, object))
	lua := peer(t, "lua", "lua5.1")
	libraries, _ := filepath.Glob(filepath.Join(lua, "../../../lib/*-linux-*")) // The pattern is well-formed.
	output, err := run(t, program, "env", "LD_LIBRARY_PATH="+strings.Join(libraries, ":"), lua, "-")
	must(t, err)
	return output
}
