package api

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

var propertyName = regexp.MustCompile(`^[_A-Za-z][_A-Za-z0-9]*$`)

// FieldError is a fault in one field of a Configuration.
type FieldError struct {
	// Field is a path such as spec.capacity or spec.discoveryHandler.discoveryProperties[1].
	Field string
	Err   error
}

func (e *FieldError) Error() string { return e.Field + ": " + e.Err.Error() }
func (e *FieldError) Unwrap() error { return e.Err }

// Validate returns every fault of the spec, except those in discoveryDetails, which only the
// handler can judge.
func (s *ConfigurationSpec) Validate() []*FieldError {
	var faults []*FieldError
	check := func(field string, err error) {
		if err != nil {
			faults = append(faults, &FieldError{Field: "spec." + field, Err: err})
		}
	}
	if s.LegacyProtocol != nil {
		check("protocol", errors.New("is from an old Akri release: put the protocol's name in spec.discoveryHandler.name, and its settings, as a string, in spec.discoveryHandler.discoveryDetails"))
	} else if s.DiscoveryHandler.Name == "" {
		check("discoveryHandler.name", errors.New("is required"))
	}
	if s.LegacyBrokerPodSpec != nil {
		check("brokerPodSpec", errors.New("is from an old Akri release: move it to spec.brokerSpec.brokerPodSpec"))
	}
	if size := len(s.DiscoveryHandler.DiscoveryDetails); size > MaxDetailsBytes {
		check("discoveryHandler.discoveryDetails", fmt.Errorf("has %d bytes; the limit is %d", size, MaxDetailsBytes))
	}
	if count := len(s.DiscoveryHandler.DiscoveryProperties); count > maxProperties {
		check("discoveryHandler.discoveryProperties", fmt.Errorf("has %d entries; the limit is %d", count, maxProperties))
	} else {
		for i, property := range s.DiscoveryHandler.DiscoveryProperties {
			check(fmt.Sprintf("discoveryHandler.discoveryProperties[%d]", i), property.validate())
		}
	}
	if slots := s.Slots(); slots < 0 || slots > MaxCapacity {
		check("capacity", fmt.Errorf("is %d; it must be from 0 to %d", slots, MaxCapacity))
	}
	if s.BrokerSpec != nil && (s.BrokerSpec.BrokerPodSpec == nil) == (s.BrokerSpec.BrokerJobSpec == nil) {
		check("brokerSpec", errors.New("needs exactly one of brokerPodSpec and brokerJobSpec"))
	}
	if s.BrokerSpec != nil {
		check("brokerSpec.labels", validateLabels(s.BrokerSpec.Labels))
	}
	if a := s.Allocation; a != "" && a != AllocationDevicePlugin && a != AllocationDRA {
		check("allocation", fmt.Errorf("is %q; it must be %s or %s", a, AllocationDevicePlugin, AllocationDRA))
	}
	if policy := s.NodeLoss.Policy; policy != "" && policy != Release && policy != Hold {
		check("nodeLoss.policy", fmt.Errorf("is %q; it must be %s or %s", policy, Release, Hold))
	}
	check("brokerProperties", ValidateProperties(s.BrokerProperties))
	check("nodeSelector", validateLabels(s.NodeSelector))
	check("allowedNamespaces", validateNamespaces(s.AllowedNamespaces))
	if s.SharingScope != "" {
		check("sharingScope", validateLabels(map[string]string{s.SharingScope: ""}))
	}
	if s.ResourceName != "" {
		check("resourceName", ValidateResourceName(s.ResourceName))
	}
	if p := s.ContainerPath; p != "" && (!path.IsAbs(p) || path.Clean(p) != p || p == "/" || strings.ContainsRune(p, 0)) {
		check("containerPath", fmt.Errorf("%q must be a plain absolute path, such as /dev/zigbee", p))
	}
	return faults
}

func (p DiscoveryProperty) validate() error {
	switch {
	case !propertyName.MatchString(p.Name):
		return fmt.Errorf("name %q may have only letters, digits and _, and no digit first", p.Name)
	case p.ValueFrom == nil:
		return nil
	case p.Value != nil:
		return errors.New("has both value and valueFrom")
	case (p.ValueFrom.SecretKeyRef == nil) == (p.ValueFrom.ConfigMapKeyRef == nil):
		return errors.New("valueFrom needs exactly one of secretKeyRef and configMapKeyRef")
	}
	for _, ref := range []*KeyRef{p.ValueFrom.SecretKeyRef, p.ValueFrom.ConfigMapKeyRef} {
		if ref != nil && (ref.Name == "" || ref.Key == "") {
			return errors.New("valueFrom needs a name and a key")
		}
	}
	return nil
}

// ValidateProperties checks that properties are within the limits and can be environment variables.
func ValidateProperties(properties map[string]string) error {
	if len(properties) > maxProperties {
		return fmt.Errorf("has %d entries; the limit is %d", len(properties), maxProperties)
	}
	badName := func(name string) bool {
		return name == "" || strings.ContainsRune(name, '=') || strings.ContainsRune(name, 0)
	}
	size := 0
	var faulty []string
	for name, value := range properties {
		size += len(name) + len(value)
		if badName(name) || strings.ContainsRune(value, 0) {
			faulty = append(faulty, name)
		}
	}
	if len(faulty) > 0 {
		name := slices.Min(faulty) // The same one each time.
		if badName(name) {
			return fmt.Errorf("%q cannot be the name of an environment variable", name)
		}
		return fmt.Errorf("the value of %q has a NUL byte", name)
	}
	if size > maxPropertyBytes {
		return fmt.Errorf("has %d bytes; the limit is %d", size, maxPropertyBytes)
	}
	return nil
}

func validateLabels(selector map[string]string) error {
	for _, key := range slices.Sorted(maps.Keys(selector)) {
		faults := slices.Concat(validation.IsQualifiedName(key), validation.IsValidLabelValue(selector[key]))
		if len(faults) > 0 {
			return fmt.Errorf("%q: %s", key+"="+selector[key], faults[0])
		}
	}
	return nil
}

// validateNamespaces refuses an empty list, which some would take for "all" and others for "none".
func validateNamespaces(names []string) error {
	if names != nil && len(names) == 0 {
		return errors.New("is empty: leave it out to allow every namespace, or list the Configuration's own to allow no other")
	}
	if len(names) > MaxAllowedNamespaces {
		return fmt.Errorf("has %d entries; the limit is %d", len(names), MaxAllowedNamespaces)
	}
	for _, name := range names {
		if len(validation.IsDNS1123Label(name)) > 0 {
			return fmt.Errorf("%q is not the name of a namespace; patterns are not supported", name)
		}
	}
	return nil
}

// ValidateResourceName checks that the kubelet would accept name as an extended resource.
func ValidateResourceName(name string) error {
	if !strings.Contains(name, "/") {
		return fmt.Errorf("%q needs a domain, as in %s/%s", name, Group, name)
	}
	if strings.Contains(name, "kubernetes.io/") || strings.HasPrefix(name, "requests.") {
		return fmt.Errorf("%q is reserved by Kubernetes", name)
	}
	// The kubelet checks the name in the form that a quota gives it.
	if faults := validation.IsQualifiedName("requests." + name); len(faults) > 0 {
		return fmt.Errorf("%q: %s", name, faults[0])
	}
	return nil
}

// InDomains reports whether a resource lies in akri.sh, in a subdomain of it, or in one of allowed.
func InDomains(resource string, allowed []string) bool {
	domain, _, _ := strings.Cut(resource, "/")
	return domain == Group || strings.HasSuffix(domain, "."+Group) || slices.Contains(allowed, domain)
}
