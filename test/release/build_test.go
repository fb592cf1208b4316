//go:build e2e

package release

import (
	"encoding/base64"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/crypto/bcrypt"

	"github.com/petiole/petiole/internal/testkit/netnstest"
	"github.com/petiole/petiole/test/lab"
)

// clone is a checkout that has only what Git would carry.
type clone struct {
	t   *testing.T
	dir string
	// docker is the directory of Docker's settings.
	docker string
}

// newClone commits the working tree to a repository of its own first, so that edits are tested too.
func newClone(t *testing.T, s *lab.Scenario) clone {
	origin := t.TempDir()
	c := clone{t, t.TempDir(), t.TempDir()}
	c.must("git", "init", "--quiet", origin)
	c.must("git", "--git-dir", origin+"/.git", "--work-tree", s.Root, "add", "--all")
	c.must("git", "-C", origin, "commit", "--quiet", "--message", "First")
	c.must("git", "clone", "--quiet", "file://"+origin, ".")
	return c
}

func (c clone) run(program string, args ...string) (string, error) {
	command := exec.CommandContext(c.t.Context(), program, args...)
	command.Dir = c.dir
	for _, variable := range os.Environ() {
		// What `make e2e` was given, and the user's logins, are not for this build.
		switch name, _, _ := strings.Cut(variable, "="); name {
		case "MAKEFLAGS", "VERSION", "IMAGE", "CHARTS", "DOWNLOADS", "HELM":
		default:
			if !strings.HasPrefix(name, "GIT_") {
				command.Env = append(command.Env, variable)
			}
		}
	}
	command.Env = append(command.Env,
		"DOCKER_CONFIG="+c.docker, "HELM_REGISTRY_CONFIG="+c.docker+"/helm.json", "PLATFORMS=linux/"+runtime.GOARCH, "GIT_CONFIG_GLOBAL="+os.DevNull,
		"GIT_AUTHOR_NAME=test", "GIT_AUTHOR_EMAIL=test@lab.local", "GIT_COMMITTER_NAME=test", "GIT_COMMITTER_EMAIL=test@lab.local")
	output, err := command.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", command, err, output)
	}
	return string(output), err
}

func (c clone) must(program string, args ...string) string {
	c.t.Helper()
	output, err := c.run(program, args...)
	if err != nil {
		c.t.Fatal(err)
	}
	return output
}

func (c clone) tag(version string) {
	c.must("git", "commit", "--quiet", "--allow-empty", "--message", "Release "+version)
	c.must("git", "tag", "v"+version)
}

// takeRelease moves the release out of the checkout, and checks its sums.
func (c clone) takeRelease() (directory string) {
	c.t.Helper()
	directory = filepath.Join(c.t.TempDir(), "release")
	c.must("mv", "dist/release", directory)
	checked := c.must("env", "--chdir", directory, "sha256sum", "--check", "--strict", "SHA256SUMS")
	if files, _ := os.ReadDir(directory); strings.Count(checked, ": OK\n") != len(files)-1 {
		c.t.Errorf("of %v, the sums cover\n%s", files, checked)
	}
	return directory
}

// registry is Docker's. It wants a password on this machine's loopback. Each host of the lab has
// the same content at the same address on its own loopback, read-only.
type registry struct{ address string }

const user, password = "publisher", "for this test only"

func startRegistry(t *testing.T, s *lab.Scenario) registry {
	program := netnstest.Peer(t, "registry/usr/bin/docker-registry")
	free, err := net.Listen("tcp", "127.0.0.1:0")
	s.Must(err)
	r, dir := registry{free.Addr().String()}, t.TempDir()
	s.Must(free.Close())

	hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
	s.Must(err)
	common := fmt.Sprintf("version: 0.1\nhttp: {addr: %q}\nstorage:\n  filesystem: {rootdirectory: %q}\n", r.address, dir+"/content")
	for name, content := range map[string]string{
		"htpasswd":   user + ":" + string(hash),
		"write.yaml": common + fmt.Sprintf("auth: {htpasswd: {realm: test, path: %q}}", dir+"/htpasswd"),
		"read.yaml":  common + "  maintenance: {readonly: {enabled: true}}",
	} {
		s.Must(os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	server := exec.CommandContext(t.Context(), program, "serve", dir+"/write.yaml")
	s.Must(server.Start())
	t.Cleanup(func() { _ = server.Wait() }) // The context has killed it.
	for _, host := range append([]string{"cp"}, s.Nodes...) {
		s.StartOn(host, 0, "registry", program+" serve "+dir+"/read.yaml")
	}
	s.Eventually("the registry", func() error {
		connection, err := net.Dial("tcp", r.address)
		if err != nil {
			return err
		}
		return connection.Close()
	})
	return r
}

func (r registry) image() string { return r.address + "/team/petiole" }
func (r registry) chart() string { return "oci://" + r.address + "/team/charts/petiole" }

// login leaves what `docker login` does.
func (r registry) login(c clone, password string) error {
	secret := base64.StdEncoding.EncodeToString([]byte(user + ":" + password))
	return os.WriteFile(filepath.Join(c.docker, "config.json"), fmt.Appendf(nil, `{"auths":{%q:{"auth":%q}}}`, r.address, secret), 0o600)
}
