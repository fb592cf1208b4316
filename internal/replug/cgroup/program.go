//go:build linux

package cgroup

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// instruction is the kernel's struct bpf_insn, on a little-endian machine.
type instruction struct {
	code uint8
	// registers has the destination in its low half, and the source in its high half.
	registers uint8
	offset    int16
	value     uint32
}

// The registers. The context's is left as it is, for the program that follows.
const (
	verdictRegister = iota
	contextRegister
	kindRegister
	accessRegister
	majorRegister
	minorRegister
)

// The offsets in the kernel's struct bpf_cgroup_dev_ctx. Its first field has the kind in its low half, and the access in the other.
const kindAndAccessField, majorField, minorField = 0, 4, 8

// endOfFront has no effect. It shows where the original program begins, so that a later change replaces the rules.
var endOfFront = assign(verdictRegister, 0x7e710101)

func load(register uint8, field int16) instruction {
	return instruction{code: unix.BPF_LDX | unix.BPF_MEM | unix.BPF_W, registers: register | contextRegister<<4, offset: field}
}

func compute(operation, register uint8, value uint32) instruction {
	return instruction{code: unix.BPF_ALU | operation | unix.BPF_K, registers: register, value: value}
}

func assign(register uint8, value uint32) instruction { return compute(unix.BPF_MOV, register, value) }

func skipIf(condition, register uint8, value uint32, count int16) instruction {
	return instruction{code: unix.BPF_JMP | condition | unix.BPF_K, registers: register, offset: count, value: value}
}

// compile returns code that gives the verdict for the rules' numbers, and for any other goes on to what follows it.
func compile(rules []Rule) []instruction {
	code := []instruction{
		load(kindRegister, kindAndAccessField), compute(unix.BPF_AND, kindRegister, 0xffff),
		load(accessRegister, kindAndAccessField), compute(unix.BPF_RSH, accessRegister, 16),
		load(majorRegister, majorField), load(minorRegister, minorField),
	}
	for _, rule := range rules {
		kind := uint32(unix.BPF_DEVCG_DEV_CHAR)
		if rule.Number.Kind == "b" {
			kind = unix.BPF_DEVCG_DEV_BLOCK
		}
		code = append(code,
			skipIf(unix.BPF_JNE, kindRegister, kind, 6),
			skipIf(unix.BPF_JNE, majorRegister, rule.Number.Major, 5),
			skipIf(unix.BPF_JNE, minorRegister, rule.Number.Minor, 4),
			assign(verdictRegister, 0),
			skipIf(unix.BPF_JSET, accessRegister, forbidden(rule.Access), 1),
			assign(verdictRegister, 1),
			instruction{code: unix.BPF_JMP | unix.BPF_EXIT},
		)
	}
	return append(code, endOfFront)
}

// forbidden never has mknod, which runtimes allow for every number.
func forbidden(access string) (bits uint32) {
	if !strings.Contains(access, "r") {
		bits |= unix.BPF_DEVCG_ACC_READ
	}
	if !strings.Contains(access, "w") {
		bits |= unix.BPF_DEVCG_ACC_WRITE
	}
	return bits
}

func withoutFront(code []instruction) []instruction { return code[slices.Index(code, endOfFront)+1:] }

// compares is true of a jump with a condition.
func (i instruction) compares() bool {
	const classBits, operationBits = 0x07, 0xf0
	class, operation := i.code&classBits, i.code&operationBits
	return (class == unix.BPF_JMP || class == unix.BPF_JMP32) && operation != unix.BPF_JA && operation != unix.BPF_EXIT
}
