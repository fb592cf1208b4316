package discovery

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/petiole/petiole/pkg/api"
)

// ErrNoHandler marks a Configuration whose handler is not known here.
var ErrNoHandler = errors.New("no such discovery handler")

// Handlers are handlers by name.
type Handlers map[string]Handler

// Validate is the one check of a Configuration that every program makes.
func (h Handlers) Validate(spec *api.ConfigurationSpec) (warnings []string, faults []*api.FieldError) {
	faults = spec.Validate()
	name, details := spec.DiscoveryHandler.Name, spec.DiscoveryHandler.DiscoveryDetails
	if name == "" || len(details) > api.MaxDetailsBytes {
		return nil, faults
	}
	handler := h[name]
	if handler == nil {
		return nil, append(faults, &api.FieldError{Field: "spec.discoveryHandler.name", Err: h.missing(name)})
	}
	warnings, err := handler.Validate(details)
	if err != nil {
		faults = append(faults, &api.FieldError{Field: "spec.discoveryHandler.discoveryDetails", Err: err})
	}
	return warnings, faults
}

func (h Handlers) missing(name string) error {
	return fmt.Errorf("%w: %q is not one of %s", ErrNoHandler, name, strings.Join(slices.Sorted(maps.Keys(h)), ", "))
}
