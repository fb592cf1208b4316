// These tests hold the promises that concern pkg as a whole: what it imports, and what it exports.
package pkg_test

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/petiole/petiole/"

// imports returns what the matching packages and all below them import, as built for a release.
// This module's packages are named without the module.
func imports(t *testing.T, pattern string) map[string][]string {
	t.Helper()
	list := exec.CommandContext(t.Context(), "go", "list", "-deps", "-tags", "grpcnotrace,nethttpomithttp2,http2legacy",
		"-f", `{{.ImportPath}} {{join .Imports " "}}`, module+pattern)
	list.Env, list.Stderr = append(os.Environ(), "GOOS=linux", "CGO_ENABLED=0"), os.Stderr
	output, err := list.Output()
	if err != nil {
		t.Fatalf("%s: %v", list, err)
	}
	graph := map[string][]string{}
	sources := []string{"go.mod"}
	for line := range strings.Lines(string(output)) {
		names := strings.Fields(strings.ReplaceAll(line, module, ""))
		graph[names[0]] = names[1:]
		if strings.HasPrefix(line, module) {
			sources = append(sources, names[0])
		}
	}
	// The test cache knows only of what this process opens.
	for _, source := range sources {
		file, err := os.Open("../" + source)
		if err != nil {
			t.Fatal(err)
		}
		_ = file.Close()
	}
	return graph
}

func within(name, folder string) bool { return strings.HasPrefix(name+"/", folder+"/") }

func isTestSupport(name string) bool {
	// The first is a part of the runtime, and the second only ends in those letters.
	if name == "internal/synctest" || strings.HasSuffix(name, "/latest") {
		return false
	}
	return strings.HasSuffix(name, "test") || within(name, "testing") || within(name, "test")
}

// chainTo returns a chain of imports that leads from name to a package that is forbidden, or nil.
func chainTo(graph map[string][]string, name string, forbidden func(string) bool, seen map[string]bool) []string {
	for _, next := range graph[name] {
		if seen[next] {
			continue
		}
		seen[next] = true
		if forbidden(next) {
			return []string{name, next}
		}
		if rest := chainTo(graph, next, forbidden, seen); rest != nil {
			return slices.Insert(rest, 0, name)
		}
	}
	return nil
}

func TestPublicPackagesDoNotImportEachOther(t *testing.T) {
	graph := imports(t, "pkg/...")
	if len(graph["pkg/kube"]) == 0 {
		t.Fatal("go list did not name pkg/kube")
	}
	for name := range graph {
		if !within(name, "pkg") {
			continue
		}
		isHandler := name == "pkg/handler" || strings.HasPrefix(name, "pkg/discovery/")
		// Helpers count too, so none that uses another public package can serve as a way round.
		chain := chainTo(graph, name, func(other string) bool {
			allowed := other == "pkg/api" || isHandler && other == "pkg/discovery"
			return within(other, "pkg") && !allowed || isTestSupport(other)
		}, map[string]bool{})
		if chain != nil {
			t.Errorf("docs/architecture.md forbids %s", strings.Join(chain, " -> "))
		}
	}
}

func TestTheAgentLinksNothingHeavy(t *testing.T) {
	graph := imports(t, "cmd/agent")
	if len(graph["cmd/agent"]) == 0 {
		t.Fatal("go list did not name cmd/agent")
	}
	for why, forbidden := range map[string]func(string) bool{
		"the built-in types cost memory":                       func(name string) bool { return within(name, "k8s.io/api") },
		"the typed clientset costs memory":                     func(name string) bool { return within(name, "k8s.io/client-go/kubernetes") },
		"templates keep the linker from dropping dead methods": func(name string) bool { return name == "text/template" },
		"its types cost 0.4 MB":                                func(name string) bool { return within(name, "github.com/gopcua") },
		"it is for tests":                                      isTestSupport,
	} {
		if chain := chainTo(graph, "cmd/agent", forbidden, map[string]bool{}); chain != nil {
			t.Errorf("%s: %s", strings.Join(chain, " -> "), why)
		}
	}
}

func TestReplugLinksNoNetwork(t *testing.T) {
	graph := imports(t, "cmd/replug")
	if len(graph["cmd/replug"]) == 0 {
		t.Fatal("go list did not name cmd/replug")
	}
	forbidden := func(name string) bool {
		return name == "net" || name == "os/exec" || within(name, "k8s.io") || isTestSupport(name)
	}
	if chain := chainTo(graph, "cmd/replug", forbidden, map[string]bool{}); chain != nil {
		t.Errorf("docs/security.md forbids %s", strings.Join(chain, " -> "))
	}
}

func TestInternalPackagesKeepToTheirLayers(t *testing.T) {
	graph := imports(t, "internal/...")
	anyOf := func(directories ...string) func(string) bool {
		return func(name string) bool {
			return slices.ContainsFunc(directories, func(directory string) bool { return within(name, directory) })
		}
	}
	for _, rule := range []struct {
		from      string
		forbidden func(string) bool
	}{
		{"internal/inventory", anyOf("pkg/deviceplugin", "pkg/kube", "internal/backend", "internal/agent")},
		{"internal/backend/plugin/offer", anyOf("pkg/kube", "internal/agent")},
		{"internal/backend/dra/ledger", anyOf("internal/agent")},
		{"internal/agent", anyOf("internal/controller", "internal/kubectl")},
		{"internal/backend", anyOf("internal/controller", "internal/kubectl")},
		{"internal/controller", anyOf("internal/agent", "internal/backend", "internal/kubectl")},
		{"internal/kubectl", anyOf("internal/agent", "internal/controller")},
		{"internal/discovery", anyOf("internal/agent", "internal/backend", "internal/inventory", "internal/controller", "internal/kubectl")},
		{"internal/contract", anyOf("internal/agent", "internal/backend", "internal/inventory", "internal/controller", "internal/kubectl")},
		{"internal/base", func(name string) bool { return isOurInternal(name) && !within(name, "internal/base") }},
	} {
		checked := 0
		for name := range graph {
			if !within(name, rule.from) {
				continue
			}
			checked++
			if chain := chainTo(graph, name, rule.forbidden, map[string]bool{}); chain != nil {
				t.Errorf("docs/architecture.md forbids %s", strings.Join(chain, " -> "))
			}
		}
		if checked == 0 {
			t.Errorf("go list named nothing in %s", rule.from)
		}
	}
}

// isOurInternal tells this module's from the standard library's, whose names also start with internal/.
func isOurInternal(name string) bool {
	_, err := os.Stat("../" + name)
	return within(name, "internal") && err == nil
}

func TestInternalHasFewEntries(t *testing.T) {
	const limit = 10
	entries, err := os.ReadDir("../internal")
	if err != nil || len(entries) > limit {
		t.Errorf("internal has %d entries (%v); put a new package under one of its subjects", len(entries), err)
	}
}
