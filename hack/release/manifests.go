package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/petiole/petiole/hack/internal/archive"
)

// installYAML joins what `kubectl apply -k deploy` applies, with the release's image.
func (r release) installYAML() ([]byte, error) {
	directory := filepath.Join(r.root, "deploy")
	data, err := os.ReadFile(filepath.Join(directory, "kustomization.yaml"))
	if err != nil {
		return nil, err
	}
	var kustomization struct {
		APIVersion string `yaml:"apiVersion"`
		Kind       string
		Resources  []string
		Images     yaml.Node
	}
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	decoder.KnownFields(true)
	if err := decoder.Decode(&kustomization); err != nil {
		return nil, fmt.Errorf("install.yaml can follow only the resources of deploy/kustomization.yaml: %w", err)
	}
	joined := fmt.Appendf(nil, "# Petiole %s. To uninstall: kubectl delete -f install.yaml -l app.kubernetes.io/part-of=petiole\n", r.version)
	for _, name := range kustomization.Resources {
		data, err := os.ReadFile(filepath.Join(directory, name))
		if err != nil {
			return nil, err
		}
		joined = fmt.Appendf(joined, "---\n%s\n", bytes.TrimSpace(bytes.TrimPrefix(data, []byte("---"))))
	}
	image := regexp.MustCompile(`\bimage: "?` + regexp.QuoteMeta(placeholder) + `:[\w.-]+"?`)
	if !image.Match(joined) {
		return nil, fmt.Errorf("no manifest in deploy/ has the image %s", placeholder)
	}
	return image.ReplaceAllLiteral(joined, []byte("image: "+r.image.String())), nil
}

// chart has Helm package the chart, and then gives it the release's image and takes the times out.
func (r release) chart(ctx context.Context) ([]byte, error) {
	if err := r.runHelm(ctx, "package", filepath.Join(r.root, "deploy", "chart"), "--version", r.version, "--app-version", r.version, "--destination", r.out); err != nil {
		return nil, err
	}
	packaged, err := os.ReadFile(r.file(".tgz"))
	if err != nil {
		return nil, err
	}
	files, err := archive.Untar(packaged)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(files, func(f archive.File) bool { return f.Name == "petiole/values.yaml" })
	if i < 0 {
		return nil, fmt.Errorf("%s has no values.yaml", r.file(".tgz"))
	}
	files[i].Data, err = r.withImage(files[i].Data)
	if err != nil {
		return nil, fmt.Errorf("the chart's values.yaml: %w", err)
	}
	return archive.TarGzip(files)
}

// withImage changes two lines of the chart's values, and keeps the rest as users will read it.
func (r release) withImage(values []byte) ([]byte, error) {
	var parsed struct {
		Image struct{ Repository, Tag yaml.Node }
	}
	if err := yaml.Unmarshal(values, &parsed); err != nil {
		return nil, err
	}
	// An empty tag means the chart's appVersion. `helm upgrade --reuse-values` would keep any other.
	tag := r.image.Reference
	if tag == r.version {
		tag = ""
	}
	lines := strings.Split(string(values), "\n")
	for _, field := range []struct {
		key, value string
		node       yaml.Node
	}{{"repository", r.repository(), parsed.Image.Repository}, {"tag", tag, parsed.Image.Tag}} {
		if field.node.Kind != yaml.ScalarNode || !strings.HasPrefix(strings.TrimSpace(lines[field.node.Line-1]), field.key+":") {
			return nil, fmt.Errorf("image.%s must be there, on a line of its own", field.key)
		}
		line := &lines[field.node.Line-1]
		start, _, _ := strings.Cut(*line, ":")
		*line = strings.TrimRight(start+": "+strconv.Quote(field.value)+" "+field.node.LineComment, " ")
	}
	return []byte(strings.Join(lines, "\n")), nil
}
