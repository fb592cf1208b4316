//go:build linux

package cgroup

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/petiole/petiole/internal/contract/order"
)

func lettersOf(access uint8) (letters string) {
	for letter, bit := range map[string]uint8{"r": unix.BPF_DEVCG_ACC_READ, "w": unix.BPF_DEVCG_ACC_WRITE, "m": unix.BPF_DEVCG_ACC_MKNOD} {
		if access&bit != 0 {
			letters += letter
		}
	}
	return letters
}

func bitsOf(letters string) (access uint8) {
	for _, bit := range []uint8{unix.BPF_DEVCG_ACC_READ, unix.BPF_DEVCG_ACC_WRITE, unix.BPF_DEVCG_ACC_MKNOD} {
		if strings.Contains(letters, lettersOf(bit)) {
			access |= bit
		}
	}
	return access
}

func numberOf(kind, major, minor uint8) order.Number {
	return order.Number{Kind: []string{"c", "b"}[kind%2], Major: uint32(major), Minor: uint32(minor) << 12}
}

// rulesOf makes a rule of every four bytes, with no number twice.
func rulesOf(data []byte) (rules []Rule) {
	for four := range slices.Chunk(data[:min(len(data), 64)/4*4], 4) {
		number := numberOf(four[0], four[1], four[2])
		if !slices.ContainsFunc(rules, func(r Rule) bool { return r.Number == number }) {
			rules = append(rules, Rule{Number: number, Access: lettersOf(four[3])})
		}
	}
	return rules
}

// run does what the kernel does with a device program.
func run(t *testing.T, code []instruction, number order.Number, access uint8) (verdict uint32) {
	kind := map[string]uint32{"c": unix.BPF_DEVCG_DEV_CHAR, "b": unix.BPF_DEVCG_DEV_BLOCK}[number.Kind]
	fields := map[int16]uint32{0: uint32(access)<<16 | kind, 4: number.Major, 8: number.Minor}
	var registers [11]uint32
	for at := 0; ; at++ {
		i := code[at]
		target, jumps := &registers[i.registers&0xf], false
		switch i.code {
		case unix.BPF_LDX | unix.BPF_MEM | unix.BPF_W:
			*target = fields[i.offset]
		case unix.BPF_ALU | unix.BPF_MOV:
			*target = i.value
		case unix.BPF_ALU | unix.BPF_AND:
			*target &= i.value
		case unix.BPF_ALU | unix.BPF_RSH:
			*target >>= i.value
		case unix.BPF_JMP | unix.BPF_JNE:
			jumps = *target != i.value
		case unix.BPF_JMP | unix.BPF_JSET:
			jumps = *target&i.value != 0
		case unix.BPF_JMP | unix.BPF_EXIT:
			return registers[0]
		default:
			t.Fatalf("unknown instruction %+v", i)
		}
		if jumps {
			at += int(i.offset)
		}
	}
}

func FuzzAProgramJudgesOnlyItsOwnNumbers(f *testing.F) {
	f.Add([]byte{0, 188, 0, 0, 0, 188, 1, 2}, uint8(0), uint8(188), uint8(1), uint8(6))
	f.Add([]byte{1, 8, 0, 7}, uint8(0), uint8(8), uint8(0), uint8(2))
	f.Fuzz(func(t *testing.T, data []byte, kind, major, minor, access uint8) {
		const originals = 42
		original := []instruction{assign(verdictRegister, originals), {code: unix.BPF_JMP | unix.BPF_EXIT}}
		rules, opened, access := rulesOf(data), numberOf(kind, major, minor), access%8
		code := slices.Concat(compile(rules), original)
		want := uint32(originals)
		if at := slices.IndexFunc(rules, func(r Rule) bool { return r.Number == opened }); at >= 0 {
			want = 0
			if access&^bitsOf(rules[at].Access+"m") == 0 {
				want = 1
			}
		}
		if got := run(t, code, opened, access); got != want {
			t.Errorf("%v gives %d for %v %s, want %d", rules, got, opened, lettersOf(access), want)
		}
		if !slices.Equal(withoutFront(code), original) || !slices.Equal(withoutFront(original), original) {
			t.Errorf("the original is not found again behind %v", rules)
		}
	})
}

func FuzzADeviceListEndsAsOrdered(f *testing.F) {
	f.Add([]byte{0, 188, 0, 7, 1, 188, 0, 2}, uint8(0), uint8(188), uint8(0), uint8(2))
	f.Fuzz(func(t *testing.T, data []byte, kind, major, minor, access uint8) {
		rule := Rule{Number: numberOf(kind, major, minor), Access: lettersOf(access)}
		dir, list, had := t.TempDir(), "c *:* m\n", uint8(0)
		for _, entry := range rulesOf(data) {
			list += fmt.Sprintln(entry.Number, entry.Access)
			if entry.Number == rule.Number {
				had = bitsOf(entry.Access)
			}
		}
		for name, content := range map[string]string{"devices.list": list, "devices.allow": "", "devices.deny": ""} {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		changed, err := setList(dir, []Rule{rule})
		written := func(name string) uint8 {
			line, _ := os.ReadFile(filepath.Join(dir, name))
			letters, ours := strings.CutPrefix(string(line), rule.Number.String()+" ")
			if len(line) > 0 && !ours {
				t.Errorf("%s got %q", name, line)
			}
			return bitsOf(letters)
		}
		has, want := had&^written("devices.deny")|written("devices.allow"), bitsOf(rule.Access)
		if err != nil || has != want || changed != (had != want) {
			t.Errorf("%q and %v give %q, %v, %v", list, rule, lettersOf(has), changed, err)
		}
	})
}

func FuzzCgroupNames(f *testing.F) {
	idForm := regexp.MustCompile(`^[0-9a-f]{64}$`)
	f.Add("cri-containerd-")
	f.Add("crio-" + anothers + ".scope")
	f.Fuzz(func(t *testing.T, name string) {
		if id := idIn(name); id != "" && (!idForm.MatchString(id) || !strings.Contains(name, id)) {
			t.Errorf("%q gives %q", name, id)
		}
		if idIn(name+ours) != ours || idIn(name+ours+".scope") != ours {
			t.Errorf("the ID is not found after %q", name)
		}
	})
}
