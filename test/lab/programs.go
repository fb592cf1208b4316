//go:build e2e

package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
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
