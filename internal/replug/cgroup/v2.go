//go:build linux

package cgroup

import (
	"errors"
	"fmt"
	"hash/fnv"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// filter is a program that is attached to a cgroup.
type filter struct {
	program *os.File
	name    string
	// original is the program as the runtime or systemd wrote it.
	original []instruction
}

// setPrograms is for cgroup v2, where every attached BPF program must allow an open. So each is replaced by a copy
// with the rules in front. The copy is attached before the old one goes, and meanwhile only what both allow is allowed.
func setPrograms(dir string, rules []Rule) (changed bool, err error) {
	group, err := os.Open(dir)
	if err != nil {
		return false, err
	}
	defer group.Close()
	ids, attachFlags, err := attachedPrograms(group)
	if err != nil {
		return false, err
	}
	front := compile(rules)
	name := nameOf(front)
	var current, stale []filter
	for _, id := range ids {
		program, err := openProgram(id)
		if err != nil {
			return false, err
		}
		defer program.Close()
		found, code, err := readProgram(program)
		if err != nil {
			return false, err
		}
		switch f := (filter{program, found, withoutFront(code)}); {
		case f.name == name:
			current = append(current, f)
		case slices.ContainsFunc(f.original, instruction.compares): // Any other allows everything.
			stale = append(stale, f)
		}
	}
	for _, old := range stale {
		// systemd attaches its program again at each reload, and one copy is enough.
		if !slices.ContainsFunc(current, func(f filter) bool { return slices.Equal(f.original, old.original) }) {
			if err := attachNew(group, name, slices.Concat(front, old.original), attachFlags); err != nil {
				return changed, err
			}
			current = append(current, old)
		}
		changed = true
		if attachFlags&unix.BPF_F_ALLOW_MULTI == 0 {
			continue // Such a cgroup has one program, which the copy has replaced.
		}
		if err := detach(group, old.program); err != nil && !errors.Is(err, unix.ENOENT) {
			return changed, err
		}
	}
	return changed, nil
}

func attachNew(group *os.File, name string, code []instruction, attachFlags uint32) error {
	program, err := loadProgram(name, code)
	if err != nil {
		return err
	}
	defer program.Close()
	return attach(group, program, attachFlags)
}

// nameOf fits the 15 bytes of a program's name.
func nameOf(front []instruction) string {
	sum := fnv.New64a()
	_, _ = fmt.Fprint(sum, front) // A hash takes all that it is given.
	return fmt.Sprintf("rp_%012x", sum.Sum64()>>16)
}
