// Package stored is the inventory's part of the state file's format. A field may be added, but none may
// be renamed or removed, or change its meaning: every later release must open what users have saved.
package stored

import (
	"errors"
	"fmt"
	"regexp"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/petiole/petiole/pkg/api"
)

// Inventory is what lets an agent serve without the API server.
type Inventory struct {
	// NodeLabels is null if the Node has never been seen.
	NodeLabels     map[string]string `json:"nodeLabels"`
	Runtime        Runtime           `json:"runtime,omitzero"`
	Configurations []Configuration   `json:"configurations,omitempty"`
	// ResourceClaims are the DRA back end's.
	ResourceClaims []ResourceClaim `json:"resourceClaims,omitempty"`
}

// Runtime is the container runtime's version, and the way in which the last container got its device.
type Runtime struct {
	Version  string        `json:"version,omitempty"`
	Observed api.Injection `json:"observed,omitempty"`
}

// Key names an object.
type Key struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// Configuration is one with its last valid spec.
type Configuration struct {
	Key
	UID        types.UID `json:"uid"`
	Created    time.Time `json:"created"`
	Generation int64     `json:"generation"`
	Deleted    bool      `json:"deleted,omitempty"`
	// Inherited marks a Spec that only keeps the holders' devices.
	Inherited bool `json:"inherited,omitempty"`
	// Spec is as akri.sh/v0 has it, which is a stored format with the same promise.
	Spec *api.ConfigurationSpec `json:"spec,omitempty"`
	// Withheld marks a Spec whose discoveryProperties, which may be passwords, are left out.
	Withheld   bool `json:"withheld,omitempty"`
	HasBrokers bool `json:"hasBrokers,omitempty"`
	// AwaitsList marks a spec.allowedNamespaces that is not known to be in force.
	AwaitsList bool   `json:"awaitsList,omitempty"`
	StoredName string `json:"storedName,omitempty"`
	// LastResource is the device plugin back end's: the latest pooled name that it won.
	LastResource string   `json:"lastResource,omitempty"`
	Devices      []Device `json:"devices,omitempty"`
}

// Device is a present or remembered device.
type Device struct {
	Digest     string            `json:"digest"`
	ID         string            `json:"id"`
	Identity   Identity          `json:"identity,omitzero"`
	Shared     bool              `json:"shared,omitempty"`
	Properties map[string]string `json:"properties,omitempty"`
	Attributes map[string]string `json:"attributes,omitempty"`
	Files      []File            `json:"nodes,omitempty"`
	Mounts     []Mount           `json:"mounts,omitempty"`
	Attachment string            `json:"attachment,omitempty"`
	Twin       bool              `json:"twin,omitempty"`
	// Replaced marks a device that lasts only for its holders.
	Replaced bool `json:"replaced,omitempty"`
	// Unnamed is the device plugin back end's: the device had no resource of its own.
	Unnamed bool      `json:"unnamed,omitempty"`
	Present bool      `json:"present,omitempty"`
	Left    time.Time `json:"left,omitzero"`
	Holds   []Hold    `json:"holds,omitempty"`
}

// Identity is what a device is recognised by.
type Identity struct {
	Serial string `json:"serial,omitempty"`
	Port   string `json:"port,omitempty"`
}

// File is a device file.
type File struct {
	Role          string `json:"role,omitempty"`
	Path          string `json:"path"`
	StablePath    string `json:"stablePath,omitempty"`
	ContainerPath string `json:"containerPath,omitempty"`
	Permissions   string `json:"permissions"`
	Mode          string `json:"mode,omitempty"`
	Common        bool   `json:"common,omitempty"`
}

// Mount is a host path that comes with a device.
type Mount struct {
	HostPath      string `json:"hostPath"`
	ContainerPath string `json:"containerPath"`
	ReadOnly      bool   `json:"readOnly,omitempty"`
}

// Hold is a taken slot.
type Hold struct {
	Resource string `json:"resource"`
	ID       string `json:"id"`
	Slot     int    `json:"slot"`
	Pod      Key    `json:"pod,omitzero"`
	Given    string `json:"given,omitempty"`
	CDI      bool   `json:"cdi,omitempty"`
	// ResourceClaim is set on a hold of the DRA back end.
	ResourceClaim Reference `json:"resourceClaim,omitzero"`
}

var digestForm = regexp.MustCompile(`^[0-9a-f]{6,32}$`)

// IsDigest reports whether text has the form of a device's digest.
func IsDigest(digest string) bool { return digestForm.MatchString(digest) }

// Check finds damage that left the state file readable. Names become paths, so they are checked too.
func (s *Inventory) Check() error {
	seen := map[Key]bool{}
	for _, c := range s.Configurations {
		if seen[c.Key] || len(validation.IsDNS1123Label(c.Namespace))+len(validation.IsDNS1123Subdomain(c.Name)) > 0 {
			return fmt.Errorf("%q is repeated, or is no Configuration's name", api.Key(c.Key))
		}
		seen[c.Key] = true
		if err := c.check(); err != nil {
			return fmt.Errorf("in Configuration %s: %w", api.Key(c.Key), err)
		}
	}
	return checkClaims(s.ResourceClaims)
}

func (c *Configuration) check() error {
	digests := map[string]bool{}
	for _, d := range c.Devices {
		if digests[d.Digest] || !IsDigest(d.Digest) {
			return fmt.Errorf("%q is repeated, or is no digest", d.Digest)
		}
		digests[d.Digest] = true
		if c.Spec == nil && d.ID != "" {
			return errors.New("a device was found without a spec")
		}
		for _, h := range d.Holds {
			if h.ResourceClaim == (Reference{}) {
				continue
			}
			if err := h.ResourceClaim.Check(); err != nil {
				return err
			}
		}
	}
	return nil
}

// Refuse marks a spec that this release's validation no longer accepts. Its holders keep their devices, and no more are offered.
func (c *Configuration) Refuse() {
	spec := *c.Spec
	spec.Capacity = new(min(max(spec.Slots(), 0), api.MaxCapacity))
	c.Spec, c.Inherited = &spec, true
}
