package contract

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation"
)

// ValidateNamespaces refuses the first name that no namespace can have.
func ValidateNamespaces(names []string) error {
	for _, name := range names {
		if len(validation.IsDNS1123Label(name)) > 0 {
			return fmt.Errorf("%q cannot be a namespace", name)
		}
	}
	return nil
}

// ServesNamespace reports whether a namespace is among those that --namespaces names. An empty list stands for all.
func ServesNamespace(served []string, namespace string) bool {
	return len(served) == 0 || slices.Contains(served, namespace)
}
