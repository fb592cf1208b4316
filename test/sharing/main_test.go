//go:build e2e

// Package sharing tests network devices that several nodes see, on a lab of three nodes.
package sharing

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/petiole/petiole/test/lab"
)

// cluster is set once, before any test runs.
var cluster *lab.Lab

func TestMain(m *testing.M) { os.Exit(lab.MainOn(3, m, &cluster)) }

// build compiles one of the project's commands, and returns the program's path.
func build(t *testing.T, folder string) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), filepath.Base(folder))
	command := exec.CommandContext(t.Context(), "go", "build", "-trimpath", "-buildvcs=false", "-o", program, "./"+folder)
	command.Dir, command.Env = cluster.Root, append(os.Environ(), "CGO_ENABLED=0")
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return program
}

// startOn runs a program on a bare host of the lab, until the test ends.
func startOn(s *lab.Scenario, host string, address int, program, commandLine string) {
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
