package netnstest

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const (
	insideVariable = "PETIOLE_NETNSTEST"
	// emulatorVariable names the program that `go test -exec` runs the tests with, such as qemu-arm.
	emulatorVariable = "PETIOLE_EMULATOR"
)

// Run runs the test again in a process with its own network, mount and PID namespaces, and calls body
// there. self is that process's network: it starts with loopback only, and all goroutines are in it,
// so the code under test needs no help. Whatever was started ends with the process.
//
// What comes before Run runs twice, so put nothing there but t.Parallel.
func Run(t *testing.T, body func(self *Host)) {
	t.Helper()
	if os.Getenv(insideVariable) == t.Name() && os.Getpid() == 1 {
		// Where /proc is partly masked this fails, and the outer one serves.
		_ = unix.Mount("proc", "/proc", "proc", 0, "")
		body(adopt(t, func() error { return nil }))
		return
	}
	if ipProgram() == "" {
		Unavailable(t, "the program ip (iproute2) is missing")
	}
	program, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	var output bytes.Buffer
	child := isolated(t.Context(), program, arguments(t))
	child.Env = append(os.Environ(), insideVariable+"="+t.Name(), "GORACE=atexit_sleep_ms=0 "+os.Getenv("GORACE"))
	child.Stdout, child.Stderr = &output, &output
	if err := child.Start(); err != nil {
		Unavailable(t, "network namespaces need root, or a kernel that allows user namespaces: "+err.Error())
	}
	switch err := child.Wait(); {
	case err != nil:
		t.Fatalf("in its namespaces: %v\n%s", err, &output)
	case strings.Contains(output.String(), "--- SKIP: "+t.Name()+" "):
		Unavailable(t, output.String())
	case !strings.Contains(output.String(), "--- PASS: "+t.Name()+" "):
		t.Fatalf("the test did not run in its namespaces:\n%s", &output)
	default:
		// Indented, so that tools do not count the inner verdicts.
		t.Log("in its namespaces:\n| " + strings.ReplaceAll(strings.TrimSpace(output.String()), "\n", "\n| "))
	}
}

func arguments(t *testing.T) []string {
	levels := strings.Split(t.Name(), "/")
	for i, level := range levels {
		levels[i] = "^" + regexp.QuoteMeta(level) + "$"
	}
	args := []string{"-test.v", "-test.run=" + strings.Join(levels, "/")}
	if deadline, ok := t.Deadline(); ok {
		// The inner process must time out first, as its stacks are the ones that tell.
		args = append(args, "-test.timeout="+(time.Until(deadline)*9/10).String())
	}
	if cover := flag.Lookup("test.gocoverdir"); cover != nil && cover.Value.String() != "" {
		args = append(args, "-test.gocoverdir="+cover.Value.String())
	}
	return args
}

func isolated(ctx context.Context, program string, args []string) *exec.Cmd {
	emulator := os.Getenv(emulatorVariable)
	if emulator == "" {
		command := exec.CommandContext(ctx, program, args...)
		command.SysProcAttr = isolation()
		return command
	}
	// An emulator cannot clone into namespaces, and the kernel cannot start a foreign program.
	options := []string{"--net", "--pid", "--mount", "--kill-child"}
	if os.Geteuid() != 0 {
		options = append(options, "--map-root-user")
	}
	return exec.CommandContext(ctx, "unshare", slices.Concat(options, []string{emulator, program}, args)...)
}

func isolation() *syscall.SysProcAttr {
	// Go makes all mounts private when it is the one to unshare them.
	attributes := &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWPID, Unshareflags: unix.CLONE_NEWNS}
	if os.Geteuid() != 0 {
		attributes.Cloneflags |= unix.CLONE_NEWUSER
		attributes.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		attributes.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	return attributes
}

// Cover lays content over a file, such as /etc/hosts, for all hosts of this test and for nobody else.
func (h *Host) Cover(path, content string) {
	h.t.Helper()
	source := filepath.Join(h.t.TempDir(), "cover")
	h.must(os.WriteFile(source, []byte(content), 0o644))
	h.must(unix.Mount(source, path, "", unix.MS_BIND, ""))
}

// NeedMulticast gives up on the test under an emulator that lacks the socket options, as qemu-user does.
func (h *Host) NeedMulticast() {
	h.t.Helper()
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	h.must(err)
	err = unix.SetsockoptInt(socket, unix.IPPROTO_IP, unix.IP_MULTICAST_ALL, 0)
	h.must(unix.Close(socket))
	if errors.Is(err, unix.ENOPROTOOPT) && os.Getenv(emulatorVariable) != "" {
		Unavailable(h.t, "the emulator lacks IP_MULTICAST_ALL")
	}
	h.must(err)
}

func unshareNetwork() error { return unix.Unshare(unix.CLONE_NEWNET) }

func enterNetwork(namespace *os.File) error {
	return unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET)
}
