package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"sigs.k8s.io/yaml"
)

const (
	// krewManifest must have the plugin's name.
	krewManifest = "petiole.yaml"
	homepage     = "https://github.com/petiole/petiole"
)

type krewPlugin struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name string `json:"name"`
	} `json:"metadata"`
	Spec krewSpec `json:"spec"`
}

type krewSpec struct {
	Version          string         `json:"version"`
	Homepage         string         `json:"homepage"`
	ShortDescription string         `json:"shortDescription"`
	Description      string         `json:"description"`
	Platforms        []krewPlatform `json:"platforms"`
}

type krewPlatform struct {
	Selector struct {
		MatchLabels map[string]string `json:"matchLabels"`
	} `json:"selector"`
	URI    string     `json:"uri"`
	SHA256 string     `json:"sha256"`
	Bin    string     `json:"bin"`
	Files  []krewFile `json:"files"`
}

type krewFile struct {
	From string `json:"from"`
	To   string `json:"to"`
}

// parseDownloads returns the URL below which the archives will be published.
func parseDownloads(given, version string) (*url.URL, error) {
	if given == "" {
		given = homepage + "/releases/download/v" + version
	}
	parsed, err := url.Parse(given)
	if err != nil || parsed.Scheme != "https" && parsed.Scheme != "http" || parsed.Host == "" || parsed.User != nil {
		return nil, errors.New("DOWNLOADS must be a URL without a login, as in https://example.com/petiole/v1.2.3")
	}
	return parsed, nil
}

func (r release) writeKrewManifest(directories []string) error {
	manifest := krewPlugin{APIVersion: "krew.googlecontainertools.github.com/v1alpha2", Kind: "Plugin", Spec: krewSpec{
		Version: "v" + r.version, Homepage: homepage,
		ShortDescription: "Find devices and give them to pods",
		Description: "Lists the USB devices, serial ports and cameras that Petiole offers to pods,\n" +
			"writes and checks their Configurations, and explains why a pod has no device.\n",
	}}
	manifest.Metadata.Name = strings.TrimSuffix(krewManifest, ".yaml")
	taken := map[string]bool{}
	for _, directory := range directories {
		system, rest, _ := strings.Cut(filepath.Base(directory), "-")
		arch, _, _ := strings.Cut(rest, "-")
		if taken[system+"/"+arch] { // krew knows no versions of ARM, and refuses two entries for one platform.
			continue
		}
		taken[system+"/"+arch] = true
		platform, err := r.krewPlatform(r.archiveOf(directory), system, arch)
		if err != nil {
			return err
		}
		manifest.Spec.Platforms = append(manifest.Spec.Platforms, platform)
	}
	text, err := yaml.Marshal(manifest)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(r.out, krewManifest), text, 0o644)
}

func (r release) krewPlatform(archive, system, arch string) (krewPlatform, error) {
	data, err := os.ReadFile(archive)
	if err != nil {
		return krewPlatform{}, err
	}
	program := plugin
	if system == "windows" {
		program += ".exe"
	}
	platform := krewPlatform{
		URI: r.downloads.JoinPath(filepath.Base(archive)).String(), SHA256: fmt.Sprintf("%x", sha256.Sum256(data)),
		Bin: program, Files: []krewFile{{program, "."}, {"LICENSE", "."}},
	}
	platform.Selector.MatchLabels = map[string]string{"os": system, "arch": arch}
	return platform, nil
}
