//go:build linux

package cgroup

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
)

// setList is for cgroup v1, where each line of devices.list has the form "c 188:0 rw".
func setList(dir string, rules []Rule) (changed bool, err error) {
	list, err := os.ReadFile(filepath.Join(dir, "devices.list"))
	if err != nil {
		return false, err
	}
	allowed := map[string]string{}
	for line := range strings.Lines(string(list)) {
		if fields := strings.Fields(line); len(fields) == 3 {
			allowed[fields[0]+" "+fields[1]] = fields[2]
		}
	}
	if allowed["a *:*"] != "" {
		return false, nil
	}
	write := func(file, number, access string) {
		if access != "" {
			changed = true
			err = errors.Join(err, os.WriteFile(filepath.Join(dir, file), []byte(number+" "+access), 0))
		}
	}
	for _, rule := range rules {
		number := rule.Number.String()
		write("devices.deny", number, without(allowed[number], rule.Access))
		write("devices.allow", number, without(rule.Access, allowed[number]))
	}
	return changed, err
}

func without(access, letters string) string {
	for _, letter := range letters {
		access = strings.ReplaceAll(access, string(letter), "")
	}
	return access
}
