package stored

import (
	"errors"
	"fmt"
	"regexp"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Reference names a ResourceClaim.
type Reference struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
}

var uidForm = regexp.MustCompile(`^[0-9A-Za-z][0-9A-Za-z-]*$`)

const maxUIDBytes = 64

// Check refuses what no API server gives. The UID becomes part of a file's name, and the rest of a URL.
func (r Reference) Check() error {
	if len(r.UID) > maxUIDBytes || !uidForm.MatchString(string(r.UID)) {
		return fmt.Errorf("%q is no ResourceClaim's UID", r.UID)
	}
	if len(validation.IsDNS1123Label(r.Namespace))+len(validation.IsDNS1123Subdomain(r.Name)) > 0 {
		return fmt.Errorf("%q is no ResourceClaim's name", r.Namespace+"/"+r.Name)
	}
	return nil
}

// ResourceClaim is one that the kubelet has asked to prepare, and has not unprepared yet.
type ResourceClaim struct {
	Reference
	// PodUID and Requests are empty until it has been prepared.
	PodUID   types.UID `json:"podUID,omitempty"`
	Requests []Request `json:"requests,omitempty"`
	// OwnedByPod marks one that was made for that pod, and so is never allocated again.
	OwnedByPod bool `json:"ownedByPod,omitempty"`
}

// Check refuses a record that could not be prepared.
func (c ResourceClaim) Check() error {
	if err := c.Reference.Check(); err != nil {
		return err
	}
	for _, request := range c.Requests {
		if len(request.Slots) == 0 {
			return fmt.Errorf("request %q of ResourceClaim %s/%s has no slot", request.Name, c.Namespace, c.Name)
		}
	}
	if len(c.Requests) > 0 && c.PodUID == "" {
		return errors.New("a ResourceClaim was prepared for no pod")
	}
	return nil
}

func checkClaims(claims []ResourceClaim) error {
	seen := map[types.UID]bool{}
	for _, c := range claims {
		if err := c.Check(); err != nil {
			return err
		}
		if seen[c.UID] {
			return fmt.Errorf("the ResourceClaim %q is repeated", c.UID)
		}
		seen[c.UID] = true
	}
	return nil
}

// Request is a part of a ResourceClaim that containers get as a whole.
type Request struct {
	Name       string   `json:"name"`
	Containers []string `json:"containers,omitempty"`
	Slots      []Slot   `json:"slots"`
}

// Slot is named as in its ResourceSlice.
type Slot struct {
	Pool string `json:"pool"`
	Name string `json:"name"`
}
