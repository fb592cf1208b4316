//go:build e2e

package lab

import (
	"os/exec"
	"path/filepath"
)

// Released is the commit of the last release.
const Released = "f5a1f8a"

// buildRelease gives the image a tag of its own, so that only an upgrade of the manifests replaces it.
// Its agent also gets the right that the lab's OwnerReferencesPermissionEnforcement asks for, or it may never write its status.
const buildRelease = `git archive "$0" | tar -xC "$1"
	make -C "$1" image VERSION=0.0.0-g"$0" IMAGE=petiole.local/petiole:"$0"
	sed -i "s/newTag: dev/newTag: $0/" "$1"/deploy/kustomization.yaml
	sed -i "/resources: \[agentstatuses\]/{n;s/create, update\]/create, update, delete]/}" "$1"/deploy/rbac.yaml`

// InstallReleased builds the last release, and rolls it out on a Bare lab.
func (s *Scenario) InstallReleased() {
	s.t.Helper()
	checkout := s.t.TempDir()
	command := exec.CommandContext(s.t.Context(), "bash", "-eo", "pipefail", "-c", buildRelease, Released, checkout)
	command.Dir = s.Root
	if output, err := command.CombinedOutput(); err != nil {
		s.t.Fatalf("building %s, which needs a clone with its history: %v\n%s", Released, err, output)
	}
	s.Run("load", filepath.Join(checkout, "dist", "image.tar"))
	s.Run("kubectl", "apply", "-k", filepath.Join(checkout, "deploy"))
	s.WaitRollout()
}

// Install applies this checkout's manifests to a Bare lab, as users install and upgrade. It does not wait.
func (s *Scenario) Install() {
	s.t.Helper()
	s.Run("kubectl", "apply", "-k", filepath.Join(s.Root, "deploy"))
}

// WaitRollout waits until all of Petiole's pods are up to date and ready.
func (s *Scenario) WaitRollout() {
	s.t.Helper()
	s.Run("kubectl", "-n", AgentNamespace, "rollout", "status", "daemonset,deployment", "--timeout=3m")
}
