//go:build e2e

package lab

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// Etcdctl runs etcd's client.
func (s *Scenario) Etcdctl(args ...string) string {
	s.t.Helper()
	s.need(wholeLab)
	return s.Run(append([]string{"exec", "cp", "etcdctl"}, args...)...)
}

// Compact drops etcd's history. The API server's own goes when it restarts.
func (s *Scenario) Compact() {
	s.t.Helper()
	var answer struct{ Header struct{ Revision int64 } }
	s.Must(json.Unmarshal([]byte(s.Etcdctl("put", "/lab/compact", "now", "-w", "json")), &answer))
	s.Etcdctl("compact", fmt.Sprint(answer.Header.Revision))
}

// SaveEtcd takes a snapshot, and returns its path.
func (s *Scenario) SaveEtcd() string {
	s.t.Helper()
	snapshot := filepath.Join(s.t.TempDir(), "snapshot")
	s.Etcdctl("snapshot", "save", snapshot)
	return snapshot
}

// RestoreEtcd returns once the API server serves a snapshot. Kubernetes asks that all its programs that cache
// the old state start afresh, and the two functions do that. Petiole's programs are not restarted.
func (s *Scenario) RestoreEtcd(snapshot string) (startControllers, restartKubelets func()) {
	s.t.Helper()
	stop := func(host, program string) (start func()) {
		s.Run("kill", host, program)
		return s.Undo(func() error { _, err := s.Command("start", host, program); return err })
	}
	startManager, startScheduler := stop("cp", "controller-manager"), stop("cp", "scheduler")
	restartKubelets = s.Undo(func() error {
		for _, node := range s.Nodes {
			stop(node, "kubelet")()
		}
		return nil
	})
	startAPIServer, startEtcd := stop("cp", "apiserver"), stop("cp", "etcd")
	data := filepath.Join(s.Dir, "cp", "etcd")
	s.Etcdctl("snapshot", "restore", snapshot, "--data-dir", data+".restored")
	s.Must(errors.Join(os.RemoveAll(data), os.Rename(data+".restored", data)))
	startEtcd()
	startAPIServer()
	s.WaitAPI()
	return func() { startManager(); startScheduler() }, restartKubelets
}
