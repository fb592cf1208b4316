package pool

import (
	"strconv"
	"strings"

	"github.com/petiole/petiole/pkg/api"
)

// maxConfigurationName is what the 253 characters of a pool's name leave beside a namespace and a node.
const maxConfigurationName = 125

// Name is <namespace>/<name> for a Configuration's shared devices, and has /<node> after that for a node's own.
// The admission policies read it.
func Name(configuration api.Key, node string) string {
	if len(configuration.Name) > maxConfigurationName {
		configuration.Name = api.ShortName(configuration.Name)
	}
	if node == "" {
		return configuration.String()
	}
	return configuration.String() + "/" + api.ShortName(node)
}

// Configuration returns the namespace and the name with which a pool's name starts. A very long name is cut there.
func Configuration(pool string) (key api.Key) {
	namespace, rest, _ := strings.Cut(pool, "/")
	name, _, _ := strings.Cut(rest, "/")
	return api.Key{Namespace: namespace, Name: name}
}

// SlotName is <digest>-<slot>. It does not depend on the slice, so a held device is never renamed.
func SlotName(digest string, slot int) string { return api.SlotID(digest, slot) }

// ParseSlot is the reverse of SlotName.
func ParseSlot(name string) (digest string, slot int, valid bool) {
	digest, number, _ := strings.Cut(name, "-")
	slot, err := strconv.Atoi(number)
	return digest, slot, err == nil && digest != "" && slot >= 0 && SlotName(digest, slot) == name
}

// sliceName has a node's name after its first dot, by which the admission policy keeps agents from taking each other's.
func sliceName(configuration api.Key, node string, index int) string {
	const hashBytes = 5
	name := strings.ReplaceAll(api.ShortName(configuration.Name), ".", "-") + "-" + api.Digest(configuration.String(), "", hashBytes)
	name += "-" + strconv.Itoa(index)
	if node != "" {
		name += "." + api.ShortName(node)
	}
	return name
}
