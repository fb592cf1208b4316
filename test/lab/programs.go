//go:build e2e

package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
)

// Build compiles one of the project's commands, and returns the program's path.
func (s *Scenario) Build(directory string) string {
	s.t.Helper()
	program := filepath.Join(s.t.TempDir(), filepath.Base(directory))
	command := exec.CommandContext(s.t.Context(), "go", "build", "-trimpath", "-buildvcs=false", "-o", program, "./"+directory)
	command.Dir, command.Env = s.Root, append(os.Environ(), "CGO_ENABLED=0")
	if output, err := command.CombinedOutput(); err != nil {
		s.t.Fatalf("%v\n%s", err, output)
	}
	return program
}

// StartOn runs a program on a bare host of the lab, until the test ends.
func (s *Scenario) StartOn(host string, address int, program, commandLine string) {
	s.t.Helper()
	if _, err := os.Stat(filepath.Join(s.Dir, host)); err != nil {
		s.Run("host", host, fmt.Sprint(address))
	}
	s.Must(os.WriteFile(filepath.Join(s.Dir, host, program+".cmd"), []byte(commandLine), 0o600))
	s.Run("start", host, program)
	s.Cleanup(func() error {
		_, _ = s.Command("kill", host, program) // The test may have done so.
		return nil
	})
}

// AgentProgram is the file that `make image` has packed.
func (l *Lab) AgentProgram() string { return filepath.Join(l.Root, "dist", runtime.GOARCH, "agent") }

// InstallEarly gives the node the unit's command line, without capabilities as there. The lab has no systemd.
func (s *Scenario) InstallEarly() {
	unit, err := os.ReadFile(s.Root + "/deploy/systemd/petiole-early.service")
	s.Must(err)
	flags := regexp.MustCompile(`(?m)^ExecStart=\S+ (.*)$`).FindSubmatch(unit)[1]
	program, err := os.ReadFile(s.AgentProgram())
	s.Must(err)
	const path = FixtureRoot + "/petiole-agent"
	s.Must(os.WriteFile(s.Path(s.Node, path), program, 0o755))
	s.Cleanup(func() error { return os.Remove(s.Path(s.Node, path)) })
	files := filepath.Join(s.Dir, s.Node, "early")
	s.Must(os.WriteFile(files+".log", nil, 0o644))
	s.Must(os.WriteFile(files+".cmd", fmt.Appendf(nil,
		`sh -c 'mkdir -p /run/cdi; umask 077; env -i AGENT_NODE_NAME=%s setpriv --bounding-set=-all --no-new-privs %s %s; echo exit $?'`, s.Node, path, flags), 0o644))
}
