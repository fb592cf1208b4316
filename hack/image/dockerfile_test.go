package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	oci "github.com/opencontainers/image-spec/specs-go/v1"
)

const root = "../.."

func read(name string) string { return string(must(os.ReadFile(filepath.Join(root, name)))) }

func TestDockerfileHasTheImagesSettings(t *testing.T) {
	files := unpack("p:1", programs{"linux/amd64": {program("agent", "a")}})
	settings := decode[oci.Image](files.follow(t, decode[oci.Manifest](files.follow(t, files.images(t)[0])).Config)).Config
	want := "COPY --from=build /programs/ /\n" +
		"ENV " + strings.Join(settings.Env, " ") + "\n" +
		`ENTRYPOINT ["` + strings.Join(settings.Entrypoint, `", "`) + "\"]\n"
	if _, got, _ := strings.Cut(read("Dockerfile"), "FROM scratch\n"); got != want {
		t.Errorf("the last stage is\n%swant\n%s", got, want)
	}
}

func TestDockerfileCompilesAsMakeImageDoes(t *testing.T) {
	dockerfile := read("Dockerfile")
	version := regexp.MustCompile(`(?m)^go (\S+)`).FindStringSubmatch(read("go.mod"))[1]
	if !strings.Contains(dockerfile, " golang:"+version+" ") {
		t.Errorf("the Dockerfile does not build with Go %s, as go.mod asks", version)
	}
	if !strings.Contains(dockerfile, "\nRUN make image-programs IMAGE_DIR=/programs ") || !strings.Contains(read("Makefile"), "\nimage: image-programs ") {
		t.Error("the Dockerfile and `make image` do not both use `make image-programs`")
	}
}

func TestDockerignoreLetsEverySourceThrough(t *testing.T) {
	args := []string{"list", "-deps", "-f", `{{if and .Module .Module.Main}}{{.Dir}}{{range .EmbedFiles}}{{"\n"}}{{$.Dir}}/{{.}}{{end}}{{end}}`}
	for _, command := range must(os.ReadDir(root + "/cmd")) {
		if !strings.HasPrefix(command.Name(), "kubectl-") {
			args = append(args, "./cmd/"+command.Name())
		}
	}
	list := exec.Command("go", args...)
	list.Dir, list.Stderr = root, os.Stderr
	needed := []string{"Makefile", "go.mod", "go.sum"}
	for line := range strings.Lines(string(must(list.Output()))) {
		needed = append(needed, filepath.ToSlash(must(filepath.Rel(must(filepath.Abs(root)), strings.TrimSpace(line)))))
	}
	if !slices.Contains(needed, "pkg/api") {
		t.Fatalf("the programs need only %q", needed)
	}
	rules := strings.Fields(read(".dockerignore"))
	for _, path := range needed {
		if !slices.ContainsFunc(rules, func(rule string) bool { return strings.HasPrefix("!"+path+"/", rule+"/") }) {
			t.Errorf(".dockerignore hides %s", path)
		}
	}
}
