//go:build linux

package cgroup

import (
	"errors"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// These are the six calls of bpf(2) that it takes. A library for them would not fit the program's 6 MiB.
// Each struct is the start of the kernel's union bpf_attr, as that command reads it.

// maxPrograms is the kernel's limit for one cgroup.
const maxPrograms = 64

var errUnreadable = errors.New("the kernel hides the instructions of the device filter, as it does with net.core.bpf_jit_harden=2")

func bpf[T any](command uintptr, what string, attributes *T) (int, error) {
	result, _, errno := unix.Syscall(unix.SYS_BPF, command, uintptr(unsafe.Pointer(attributes)), unsafe.Sizeof(*attributes)) //nolint:gosec // The system call takes a pointer.
	if errno != 0 {
		return 0, os.NewSyscallError(what, errno)
	}
	return int(result), nil
}

// address stays valid until pins is released.
func address[T any](pins *runtime.Pinner, pointer *T) uint64 {
	pins.Pin(pointer)
	return uint64(uintptr(unsafe.Pointer(pointer))) //nolint:gosec // The kernel takes pointers as 64-bit numbers.
}

func descriptor(file *os.File) uint32 { return uint32(file.Fd()) }

func attachedPrograms(group *os.File) (ids []uint32, attachFlags uint32, err error) {
	var pins runtime.Pinner
	defer pins.Unpin()
	ids = make([]uint32, maxPrograms)
	query := struct {
		target, attachType, queryFlags, attachFlags uint32
		ids                                         uint64
		count                                       uint32
		// Newer kernels write further fields, whatever size they are given.
		_ [9]uint32
	}{target: descriptor(group), attachType: unix.BPF_CGROUP_DEVICE, ids: address(&pins, &ids[0]), count: maxPrograms}
	if _, err := bpf(unix.BPF_PROG_QUERY, "listing BPF programs", &query); err != nil {
		return nil, 0, err
	}
	return ids[:query.count], query.attachFlags, nil
}

func openProgram(id uint32) (*os.File, error) {
	fd, err := bpf(unix.BPF_PROG_GET_FD_BY_ID, "opening a BPF program", &id)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "BPF program"), nil
}

// programInfo is the start of the kernel's struct bpf_prog_info.
type programInfo struct {
	_         [5]uint32
	codeBytes uint32
	_         uint64
	code      uint64
	_         [3]uint32
	maps      uint32
	_         uint64
	name      [unix.BPF_OBJ_NAME_LEN]byte
}

func describe(program *os.File, info *programInfo) error {
	var pins runtime.Pinner
	defer pins.Unpin()
	_, err := bpf(unix.BPF_OBJ_GET_INFO_BY_FD, "reading a BPF program", &struct {
		program, size uint32
		info          uint64
	}{descriptor(program), uint32(unsafe.Sizeof(*info)), address(&pins, info)})
	return err
}

func readProgram(program *os.File) (name string, code []instruction, err error) {
	var sizes programInfo
	switch err := describe(program, &sizes); {
	case err != nil:
		return "", nil, err
	case sizes.codeBytes == 0:
		return "", nil, errUnreadable
	case sizes.maps > 0:
		return "", nil, errors.New("another program has replaced the device filter with one that uses maps")
	}
	var pins runtime.Pinner
	defer pins.Unpin()
	code = make([]instruction, sizes.codeBytes/uint32(unsafe.Sizeof(instruction{})))
	whole := programInfo{codeBytes: sizes.codeBytes, code: address(&pins, &code[0])}
	if err := describe(program, &whole); err != nil {
		return "", nil, err
	}
	if whole.code == 0 {
		return "", nil, errUnreadable
	}
	return unix.ByteSliceToString(whole.name[:]), code, nil
}

func loadProgram(name string, code []instruction) (*os.File, error) {
	var pins runtime.Pinner
	defer pins.Unpin()
	request := struct {
		kind, count   uint32
		code, licence uint64
		_             [6]uint32
		name          [unix.BPF_OBJ_NAME_LEN]byte
	}{kind: unix.BPF_PROG_TYPE_CGROUP_DEVICE, count: uint32(len(code)), code: address(&pins, &code[0]), licence: address(&pins, new([16]byte))}
	copy(request.name[:], name)
	for {
		fd, err := bpf(unix.BPF_PROG_LOAD, "loading a BPF program", &request)
		if err == nil {
			return os.NewFile(uintptr(fd), "BPF program"), nil
		}
		if !errors.Is(err, unix.EAGAIN) { // Any signal stops the verifier, and Go's scheduler sends some.
			return nil, err
		}
	}
}

type attachment struct{ target, program, attachType, flags uint32 }

func attach(group, program *os.File, flags uint32) error {
	_, err := bpf(unix.BPF_PROG_ATTACH, "attaching a BPF program", &attachment{descriptor(group), descriptor(program), unix.BPF_CGROUP_DEVICE, flags})
	return err
}

func detach(group, program *os.File) error {
	_, err := bpf(unix.BPF_PROG_DETACH, "detaching a BPF program", &attachment{descriptor(group), descriptor(program), unix.BPF_CGROUP_DEVICE, 0})
	return err
}
