package api

import (
	"encoding/hex"
	"strconv"
	"strings"

	"golang.org/x/crypto/blake2b"
)

const (
	// DigestBytes is the size of Akri's digest, and of ours unless two collide.
	DigestBytes = 3

	maxNameLength = 63
	// maxInstanceLength leaves room for a slot number within a device ID's 63 characters, and
	// changes no name that Akri could serve.
	maxInstanceLength = 59
	shortenHashBytes  = 4
)

// Digest is Akri's name for a device: BLAKE2b, with an output of size bytes (1 to 64), over the
// device's ID and the node's name. A shared device has an empty node.
func Digest(deviceID, node string, size int) string {
	hash, _ := blake2b.New(min(max(size, 1), blake2b.Size), nil) // Fails only on a size out of range.
	hash.Write([]byte(deviceID + node))
	return hex.EncodeToString(hash.Sum(nil))
}

// shorten fits name into limit characters. A cut name ends in a hash of the whole, so that names
// stay distinct.
func shorten(name string, limit int) string {
	if len(name) <= limit {
		return name
	}
	suffix := "-" + Digest(name, "", shortenHashBytes)
	return strings.TrimRight(name[:limit-len(suffix)], "-._") + suffix
}

// ShortName fits a name into the 63 characters of a label's value.
func ShortName(name string) string { return shorten(name, maxNameLength) }

// InstanceName is <configuration>-<digest>.
func InstanceName(configuration, digest string) string {
	return shorten(configuration, maxInstanceLength-1-len(digest)) + "-" + digest
}

// CDIName is an Instance's spec.cdiName.
func CDIName(configuration, digest string) string {
	return Group + "/" + configuration + "=" + digest
}

// SlotID is <instance>-<index>: a kubelet device ID, and a key of deviceUsage.
func SlotID(instance string, index int) string { return instance + "-" + strconv.Itoa(index) }

// PooledResource is the resource that the first Configuration of a name gets.
func PooledResource(configuration string) string {
	return Group + "/" + ShortName(configuration)
}

// NamespacedResource is the resource of a Configuration whose name another namespace had first.
func NamespacedResource(key Key) string {
	domain := key.Namespace
	if domain == "requests" { // Quotas reserve the prefix "requests.".
		domain = "ns." + domain
	}
	return domain + "." + PooledResource(key.Name)
}

// DeviceResource is one device's own resource, beside the given pooled one.
func DeviceResource(pooled, digest string) string {
	domain, name, _ := strings.Cut(pooled, "/")
	return domain + "/" + InstanceName(name, digest)
}

// SeenByLabel is the label that Instances carry for each node that sees them or holds a slot.
func SeenByLabel(node string) string {
	return "seen-by." + Group + "/" + ShortName(node)
}

// IdentityLabel marks a shared Instance with its IdentityHash.
const IdentityLabel = Group + "/identity"

// IdentityHash is the same on every node that sees one shared device for one Configuration.
func IdentityHash(configuration string, identity Identity) string {
	const hashBytes = 16
	return Digest(configuration+"\x00"+identity.Serial+"\x00"+identity.Port, "", hashBytes)
}

// UsageNode returns the node in a deviceUsage value.
func UsageNode(usage string) string { return usage[strings.LastIndex(usage, ":")+1:] }

// Usage is the deviceUsage value of a slot that node holds. pooledID is the kubelet's device ID
// when the slot was taken through the pooled resource, and empty otherwise.
func Usage(node, pooledID string) string {
	if pooledID == "" {
		return node
	}
	return "C:" + pooledID + ":" + node
}
