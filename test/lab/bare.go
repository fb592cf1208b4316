//go:build e2e

package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// MainBare is Main for tests that install Petiole themselves. The first call of Bare replaces any
// running lab with a new one, so a run that selects none of these tests disturbs nothing.
func MainBare(m *testing.M, lab **Lab) int {
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	l := &Lab{Root: filepath.Dir(string(goMod)), Nodes: []string{Node1, Node2}, keep: os.Getenv("LAB_KEEP") != ""}
	code := 1
	if err == nil {
		l.Dir, err = l.Command("dir")
	}
	if err == nil {
		*lab = l
		code = m.Run()
		if l.Config != nil && !l.keep {
			_, err = l.Command("down")
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "FAIL: the lab:", err)
		return 1
	}
	return code
}

// Bare is Serial on two nodes that have the image, and nothing deployed. Its namespace is default;
// once the CRDs are there, InNewNamespace gives another.
func (l *Lab) Bare(t *testing.T) *Scenario {
	t.Helper()
	s := &Scenario{Lab: l, Node: Node1, Namespace: "default", t: t, reach: wholeLab, failure: new(failure)}
	l.node2.Lock()
	defer l.node2.Unlock()
	if l.Dynamic == nil {
		s.Must(l.startBare())
	}
	s.Cleanup(func() error { return nil }) // Describes a failure.
	return s
}

func (l *Lab) startBare() (err error) {
	_, err = l.Command("up", "2")
	if err != nil {
		return err
	}
	if err = l.connect(); err != nil {
		return err
	}
	_, err = l.Command("load", filepath.Join(l.Root, "dist", "image.tar"))
	if err != nil {
		return fmt.Errorf("run 'make image' first: %w", err)
	}
	return nil
}
