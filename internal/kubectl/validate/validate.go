// Package validate checks the Configurations in files, and the workloads beside them, and gives the line
// of each problem. The command try reads its files through it too.
package validate

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/petiole/petiole/internal/kubectl/manifest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

const (
	// maxChecked bounds the Configurations and workloads of one run together, since all are kept. So does maxKeptBytes.
	maxChecked   = 10_000
	maxKeptBytes = 48 << 20
	// maxConfigurationBytes is more than etcd stores for one object.
	maxConfigurationBytes = 2 << 20
)

// Files checks files, directories of files, and stdin for "-". domains is the agent's --allowed-domains.
func Files(paths []string, stdin io.Reader, handlers discovery.Handlers, domains []string) (Result, error) {
	var all Result
	places, fileOrder := map[api.Key]string{}, map[string]int{}
	for d, problem := range (manifest.Files{Stdin: stdin}).Read(paths...) {
		if file := fileOf(d, problem); fileOrder[file] == 0 {
			fileOrder[file] = len(fileOrder) + 1
		}
		if c := all.add(d, problem); c != nil {
			c.Validate(handlers)
			if name := c.Object.Spec.ResourceName; api.ValidateResourceName(name) == nil && !api.InDomains(name, domains) {
				c.warn("spec.resourceName", fmt.Sprintf("the agent refuses %q unless its --allowed-domains has the domain", name))
			}
			if earlier := places[c.Object.Key()]; earlier != "" && c.Object.Name != "" {
				c.warn("metadata.name", "this replaces the Configuration of the same name at "+earlier)
			}
			places[c.Object.Key()] = c.Place()
			all.Problems = append(all.Problems, c.Problems...)
			c.document, c.fields = nil, nil // Its nodes take far more memory than the object.
		}
		if len(all.Configurations)+all.Workloads > maxChecked {
			return all, fmt.Errorf("the input has more than %d Configurations and workloads with devices; split it", maxChecked)
		}
		if all.configurationBytes > maxKeptBytes {
			return all, fmt.Errorf("the input's Configurations take more than %d MiB; split it", maxKeptBytes>>20)
		}
		if all.Problems.Full() {
			break
		}
	}
	offers := newOffers(all.Configurations, all.templates)
	for _, w := range all.workloads {
		if !all.Problems.Full() {
			all.Problems = append(all.Problems, offers.check(w)...)
		}
	}
	slices.SortStableFunc(all.Problems, func(a, b manifest.Problem) int {
		return cmp.Or(cmp.Compare(fileOrder[a.File], fileOrder[b.File]), cmp.Compare(a.Line, b.Line))
	})
	all.Problems = all.Problems.Cut()
	if len(all.Configurations)+all.Skipped+all.Problems.Errors() == 0 {
		return all, errors.New("there is no object to check: the input is empty")
	}
	return all, nil
}

func fileOf(d *manifest.Document, problem *manifest.Problem) string {
	if d == nil {
		return problem.File
	}
	return d.File
}
