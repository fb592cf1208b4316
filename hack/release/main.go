// Command release does the steps of `make dist` and `make push` that follow compiling.
//
//	release FLAGS check             refuses a bad version or image before anything is built
//	release FLAGS check-push        the same, for a release that is to be pushed
//	release FLAGS pack FOLDER...    adds archives, krew's manifest, the chart, install.yaml and checksums to the image
//	release FLAGS push              publishes the image, then the chart
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"

	"oras.land/oras-go/v2/registry"
)

// placeholder is the repository that deploy/ names. No registry serves it.
const placeholder = "petiole.local/petiole"

type release struct {
	version string
	image   registry.Reference
	// root is the project's directory, and out the release's.
	root, out string
	helm      string
	// downloads is where the archives will be published.
	downloads *url.URL
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Args[1:])
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) (err error) {
	r, to := release{root: "."}, destination{}
	flags := flag.NewFlagSet("release", flag.ExitOnError)
	flags.StringVar(&r.version, "version", "", "the version, as in 1.2.3")
	image := flags.String("image", "", "the image, with its registry and tag")
	flags.StringVar(&r.out, "o", "dist/release", "the release's directory")
	flags.StringVar(&r.helm, "helm", "helm", "Helm's program")
	downloads := flags.String("downloads", "", "the URL below which the archives will be; by default the project's release of this version")
	flags.StringVar(&to.charts, "charts", "", "the chart's parent in a registry; by default charts, beside the image")
	flags.BoolVar(&to.plainHTTP, "plain-http", false, "the registry has no TLS")
	_ = flags.Parse(args) // It exits on an error.
	r.image, err = parseNames(r.version, *image)
	if err != nil {
		return err
	}
	r.downloads, err = parseDownloads(*downloads, r.version)
	if err != nil {
		return err
	}
	switch flags.Arg(0) {
	case "check":
		return nil
	case "check-push":
		_, err := r.chartParent(to)
		return err
	case "pack":
		return r.pack(ctx, flags.Args()[1:])
	case "push":
		return r.push(ctx, to)
	}
	return errors.New("the commands are check, check-push, pack and push")
}

func parseNames(version, image string) (registry.Reference, error) {
	// A chart's version must be semantic, and a tag cannot hold the + of build metadata.
	const number = `(0|[1-9][0-9]*)`
	const word = `(` + number + `|[0-9]*[A-Za-z-][0-9A-Za-z-]*)`
	if !regexp.MustCompile(`^` + number + `(\.` + number + `){2}(-` + word + `(\.` + word + `)*)?$`).MatchString(version) {
		return registry.Reference{}, fmt.Errorf("VERSION is %q; it must be like 1.2.3 or 1.2.3-rc.1", version)
	}
	reference, err := parseReference("IMAGE", image)
	if err == nil && (strings.Contains(image, "@") || reference.Reference == "") {
		err = fmt.Errorf("IMAGE is %q; it must end in a tag, since the build decides the digest", image)
	}
	return reference, err
}

func parseReference(variable, name string) (registry.Reference, error) {
	// Runtimes take any other first part for a user of their default registry.
	if host, _, found := strings.Cut(name, "/"); !found || !strings.ContainsAny(host, ".:") && host != "localhost" {
		return registry.Reference{}, fmt.Errorf("%s is %q; it must start with a registry's host, as in registry.example/team/petiole", variable, name)
	}
	reference, err := registry.ParseReference(name)
	if err != nil {
		return reference, fmt.Errorf("%s is %q: %w", variable, name, err)
	}
	return reference, nil
}

func (r release) repository() string { return r.image.Registry + "/" + r.image.Repository }

// file returns the path of the artifact with this ending.
func (r release) file(ending string) string { return filepath.Join(r.out, "petiole-"+r.version+ending) }

func (r release) runHelm(ctx context.Context, args ...string) error {
	if output, err := exec.CommandContext(ctx, r.helm, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("helm %s: %w: %s", args[0], err, bytes.TrimSpace(output))
	}
	return nil
}
