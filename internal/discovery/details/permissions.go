package details

import "strings"

// Permissions reads access to a device file: a choice of the letters r, w and m, in any order. It is
// all three if nothing was written.
func Permissions(written Text) (string, error) {
	const all = "rwm"
	letters := strings.ToLower(strings.TrimSpace(written.Value))
	if letters == "" {
		return all, nil
	}
	chosen := strings.Map(func(r rune) rune {
		if strings.ContainsRune(letters, r) {
			return r
		}
		return -1
	}, all)
	if len(chosen) != len(letters) {
		return "", written.Errorf("permissions is %s; it must be a choice of r (read), w (write) and m (mknod), such as rw", Quote(written.Value))
	}
	return chosen, nil
}
