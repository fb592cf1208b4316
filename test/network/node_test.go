//go:build e2e

package network

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/petiole/petiole/internal/testkit/netnstest"
)

// nodeScript runs a script of testdata with the npm packages of one peer, and a home of its own.
func nodeScript(t *testing.T, peer, script string, args ...string) *exec.Cmd {
	t.Helper()
	home := t.TempDir()
	cmd := exec.Command("node", append([]string{filepath.Join("testdata", script)}, args...)...)
	cmd.Env = append(os.Environ(), "NODE_PATH="+netnstest.Peer(t, peer+"/node_modules"), "HOME="+home, "XDG_CONFIG_HOME="+home)
	return cmd
}
