//go:build e2e && linux

// Package usb tests discovery against a real kernel's USB stack and a real udevd. The test program
// boots QEMU, and runs itself in the guest, where it has the monitor on a serial port.
package usb

import (
	"bufio"
	"context"
	_ "embed"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

const (
	guestTimeout = 15 * time.Minute
	exitMark     = "guest exit code: "
	plugin       = "/kubectl-petiole"
)

//go:embed init.sh
var initScript []byte

func TestMain(m *testing.M) {
	switch os.Getenv("E2E_USB") {
	case "guest":
		os.Exit(m.Run())
	case "":
		fmt.Println("NOT RUN: the USB tests are for 'make e2e-usb'")
	default:
		flag.Parse()
		if err := boot(); err != nil {
			fmt.Println("FAIL:", err)
			os.Exit(1)
		}
	}
}

// tool also looks where a user's PATH may not.
func tool(name string) string {
	for _, candidate := range []string{name, "/usr/sbin/" + name} {
		if found, err := exec.LookPath(candidate); err == nil {
			return found
		}
	}
	return ""
}

// findKernel checks the machine, and returns the version of a kernel that has the USB drivers.
func findKernel() (version string, err error) {
	if runtime.GOARCH != "amd64" {
		return "", errors.New("the guest shares this machine's /usr, so the machine must be amd64")
	}
	var missing []string
	for program, debianPackage := range map[string]string{"qemu-system-x86_64": "qemu-system-x86", "udevadm": "udev", "modprobe": "kmod", "busybox": "busybox-static", "cpio": "cpio"} {
		if tool(program) == "" {
			missing = append(missing, debianPackage)
		}
	}
	// ldd succeeds only for a program that needs libraries.
	if busybox := tool("busybox"); busybox != "" && exec.Command("ldd", busybox).Run() == nil {
		missing = append(missing, "busybox-static")
	}
	images, _ := filepath.Glob("/boot/vmlinuz-*")
	for _, image := range images {
		candidate := strings.TrimPrefix(image, "/boot/vmlinuz-")
		if _, err := os.Stat("/usr/lib/modules/" + candidate + "/kernel/sound/usb"); err == nil {
			version = candidate
		}
	}
	if version == "" {
		missing = append(missing, "linux-image-amd64")
	}
	slices.Sort(missing)
	if len(missing) > 0 {
		return "", fmt.Errorf("packages are missing; on Debian: apt-get install %s", strings.Join(missing, " "))
	}
	return version, nil
}

func run(dir string, env []string, name string, args ...string) (string, error) {
	command := exec.Command(name, args...)
	command.Dir, command.Env, command.Stderr = dir, append(os.Environ(), env...), os.Stderr
	output, err := command.Output()
	if err != nil {
		err = fmt.Errorf("%s %q: %w", name, args, err)
	}
	return string(output), err
}

// packGuest writes dir/initrd: this program, the plugin, and what it takes to mount the machine's /usr.
func packGuest(dir, kernel string) error {
	root := filepath.Join(dir, "root")
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Join(root, "modules"), 0o755); err != nil {
		return err
	}
	if _, err := run("", []string{"CGO_ENABLED=0"}, "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", root+plugin, "../../cmd/kubectl-petiole"); err != nil {
		return err
	}
	needed, err := run("", nil, tool("modprobe"), "--set-version", kernel, "--show-depends", "--all", "virtio_pci", "9pnet_virtio", "9p")
	if err != nil {
		return err
	}
	copies := map[string]string{self: "test", tool("busybox"): "busybox"}
	for line := range strings.Lines(needed) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == "insmod" && copies[fields[1]] == "" {
			copies[fields[1]] = fmt.Sprintf("modules/%02d-%s", len(copies), filepath.Base(fields[1]))
		}
	}
	files := map[string][]byte{"init": initScript, "pattern": []byte(flag.Lookup("test.run").Value.String())}
	for source, name := range copies {
		files[name], err = os.ReadFile(source)
		if err != nil {
			return err
		}
	}
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(root, name), content, 0o755); err != nil {
			return err
		}
	}
	_, err = run(root, nil, "sh", "-c", "chmod -R a+rX . && find . | cpio --quiet -o -H newc -R 0:0 >../initrd")
	return err
}

// diskImage has two partitions of 1 MiB.
func diskImage() []byte {
	const sectors = 2048
	image := make([]byte, 4*sectors*512)
	for i := range uint32(2) {
		entry := image[446+16*i:]
		entry[4] = 0x83
		binary.LittleEndian.PutUint32(entry[8:], (i+1)*sectors)
		binary.LittleEndian.PutUint32(entry[12:], sectors)
	}
	image[510], image[511] = 0x55, 0xaa
	return image
}

func boot() error {
	kernel, err := findKernel()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "usb")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir) //nolint:errcheck // It is a temporary directory.
	if err := errors.Join(packGuest(dir, kernel), os.WriteFile(filepath.Join(dir, "disk"), diskImage(), 0o644)); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), guestTimeout)
	defer cancel()
	qemu := exec.CommandContext(ctx, tool("qemu-system-x86_64"),
		"-nodefaults", "-nic", "none", "-display", "none", "-no-reboot", "-accel", "tcg", "-m", "768",
		// The guest's clock counts instructions, so a busy machine does not make its drivers seem slow.
		"-icount", "shift=0",
		"-kernel", "/boot/vmlinuz-"+kernel, "-initrd", "initrd", "-append", "console=ttyS0 loglevel=2 panic=-1", "-serial", "stdio",
		"-virtfs", "local,path=/usr,mount_tag=usr,security_model=none,readonly=on,multidevs=remap",
		"-device", "qemu-xhci,p2=8,p3=8", "-audiodev", "none,id=silence",
		"-blockdev", "driver=file,filename=disk,node-name=disk,read-only=on",
		"-chardev", "socket,id=monitor,path=monitor,server=on,wait=off", "-mon", "monitor,mode=control",
		"-chardev", "socket,id=guest,path=monitor", "-device", "virtio-serial", "-device", "virtserialport,chardev=guest,name=monitor",
	)
	qemu.Dir, qemu.Stderr, qemu.SysProcAttr = dir, os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	console, err := qemu.StdoutPipe()
	if err != nil {
		return err
	}
	if err := qemu.Start(); err != nil {
		return err
	}
	outcome := errors.New("the guest did not finish")
	for lines := bufio.NewScanner(console); lines.Scan(); {
		fmt.Println(lines.Text())
		if code, found := strings.CutPrefix(lines.Text(), exitMark); found && code == "0" {
			outcome = nil
		} else if found {
			outcome = errors.New("tests failed in the guest")
		}
	}
	return errors.Join(outcome, qemu.Wait(), ctx.Err())
}
