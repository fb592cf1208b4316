//go:build e2e && linux

package kernel_test

import (
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/petiole/petiole/internal/contract/order"
	"github.com/petiole/petiole/internal/replug/cgroup"
)

// No driver has this major. So an open gives ENXIO if the cgroup allows it, and else EPERM.
const unassigned = 60

// sandbox is a container of runc's on cgroup v2, which the lab has only where the machine has nothing else.
type sandbox struct {
	t           *testing.T
	id, unified string
	dir         string
}

func unifiedRoot(t *testing.T) string {
	for _, dir := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/unified"} {
		var system unix.Statfs_t
		if unix.Statfs(dir, &system) == nil && system.Type == unix.CGROUP2_SUPER_MAGIC && os.Geteuid() == 0 {
			return dir
		}
	}
	cannotRun(t, errors.New("it also needs cgroup v2"))
	return ""
}

// runc sees only cgroup v2, in a mount namespace of its own.
func (s sandbox) runc(args ...string) *exec.Cmd {
	script := `mount --bind "$0" /sys/fs/cgroup && exec runc --root state "$@"`
	command := exec.Command("unshare", append([]string{"--mount", "sh", "-c", script, s.unified}, args...)...)
	command.Dir = s.dir
	return command
}

func (s sandbox) run(args ...string) string {
	s.t.Helper()
	output, err := s.runc(args...).CombinedOutput()
	if err != nil {
		s.t.Fatalf("runc %q: %v: %s", args, err, output)
	}
	return strings.TrimSpace(string(output))
}

// newSandbox starts a container that has the files /dev/1 to /dev/4, and may open those that rules allow.
func newSandbox(t *testing.T, rules ...oci.LinuxDeviceCgroup) sandbox {
	random := make([]byte, cgroup.IDLength/2)
	_, _ = rand.Read(random) // It never fails.
	s := sandbox{t: t, id: hex.EncodeToString(random), unified: unifiedRoot(t), dir: t.TempDir()}
	busybox, err := exec.LookPath("busybox")
	if err != nil {
		cannotRun(t, err)
	}
	program, err := os.ReadFile(busybox)
	must(t, errors.Join(err, os.Mkdir(filepath.Join(s.dir, "root"), 0o755)))
	must(t, os.WriteFile(filepath.Join(s.dir, "root", "busybox"), program, 0o755))
	spec := oci.Spec{
		Version: "1.0.2", Root: &oci.Root{Path: "root"}, Process: &oci.Process{Args: []string{"/busybox", "sleep", "600"}, Cwd: "/"},
		Mounts: []oci.Mount{{Destination: "/proc", Type: "proc", Source: "proc"}, {Destination: "/dev", Type: "tmpfs", Source: "tmpfs"}},
		Linux: &oci.Linux{
			CgroupsPath: "/petiole-test-" + s.id, Resources: &oci.LinuxResources{Devices: rules},
			Namespaces: []oci.LinuxNamespace{{Type: oci.MountNamespace}, {Type: oci.PIDNamespace}, {Type: oci.NetworkNamespace}},
		},
	}
	for minor := range int64(4) {
		spec.Linux.Devices = append(spec.Linux.Devices, oci.LinuxDevice{Path: fmt.Sprint("/dev/", minor+1), Type: "c", Major: unassigned, Minor: minor + 1})
	}
	config, err := json.Marshal(spec)
	must(t, errors.Join(err, os.WriteFile(filepath.Join(s.dir, "config.json"), config, 0o600)))
	t.Cleanup(func() { s.run("delete", "--force", s.id) })
	must(t, s.runc("run", "--detach", s.id).Run())
	return s
}

// expect takes the access to /dev/1 to /dev/4, and to /dev/null.
func (s sandbox) expect(when, want string) {
	s.t.Helper()
	const script = `can() { case $( (eval "true $1/dev/$2") 2>&1 ) in *permitted*) printf - ;; *) printf $3 ;; esac; }
for f in 1 2 3 4 null; do can '<' $f r; can '>' $f w; printf ' '; done`
	if got := s.run("exec", s.id, "/busybox", "sh", "-c", script); got != want {
		s.t.Errorf("%s the container has %q, want %q", when, got, want)
	}
}

func (s sandbox) set(wantChange bool, rules ...cgroup.Rule) {
	s.t.Helper()
	group, err := cgroup.Find(s.unified, s.id)
	must(s.t, err)
	if changed, err := group.Set(rules); err != nil || changed != wantChange {
		s.t.Fatalf("setting %d rules gave %v, %v; want %v", len(rules), changed, err, wantChange)
	}
}

func rule(minor uint32, access string) cgroup.Rule {
	return cgroup.Rule{Number: order.Number{Kind: "c", Major: unassigned, Minor: minor}, Access: access}
}

func allow(minor int64) oci.LinuxDeviceCgroup {
	return oci.LinuxDeviceCgroup{Allow: true, Type: "c", Major: new(int64(unassigned)), Minor: &minor, Access: "rw"}
}

func TestExactNumbersChangeInPlaceOnCgroupV2(t *testing.T) {
	s := newSandbox(t, oci.LinuxDeviceCgroup{Access: "rwm"}, allow(1), allow(4))
	s.expect("at first", "rw -- -- rw rw")
	s.set(true, rule(1, ""), rule(2, "rw"))
	s.set(false, rule(1, ""), rule(2, "rw"))
	s.expect("after a re-plug", "-- rw -- rw rw")
	s.run("update", "--cpu-share", "0", s.id)
	s.expect("after runc update", "-- rw -- rw rw")

	// The earlier rules go, and a block device's rule says nothing of a character device.
	s.set(true, rule(3, "r"), cgroup.Rule{Number: order.Number{Kind: "b", Major: unassigned, Minor: 4}})
	s.expect("after other rules", "rw -- r- rw rw")

	// More changes than a cgroup can have programs, and as many rules as eight USB buses have addresses.
	var many []cgroup.Rule
	for minor := range uint32(1024) {
		many = append(many, rule(minor+5, ""))
	}
	for count := range 70 {
		s.set(true, many[:count]...)
	}
	s.set(true, append(many, rule(1, ""), rule(2, "w"))...)
	s.expect("after many changes", "-- -w -- rw rw")
}

func TestAPrivilegedContainersRulesStay(t *testing.T) {
	s := newSandbox(t, oci.LinuxDeviceCgroup{Allow: true, Access: "rwm"})
	s.set(false, rule(1, ""))
	s.expect("after an unplug", "rw rw rw rw rw")
}
