// Package validate reads Configurations from files as kubectl would, checks them, and gives the line of
// each problem. The commands try and convert read their files through it too.
package validate

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

// Files checks files, directories of files, and stdin for "-". domains is the agent's --allowed-domains.
func Files(paths []string, stdin io.Reader, handlers discovery.Handlers, domains []string) (Result, error) {
	var all Result
	places := map[api.Key]string{}
	for _, path := range paths {
		for _, file := range readPath(path, stdin) {
			problems := file.Problems
			for _, c := range file.Configurations {
				c.Validate(handlers)
				if name := c.Object.Spec.ResourceName; api.ValidateResourceName(name) == nil && !api.InDomains(name, domains) {
					c.warn("spec.resourceName", fmt.Sprintf("the agent refuses %q unless its --allowed-domains has the domain", name))
				}
				if earlier := places[c.Object.Key()]; earlier != "" && c.Object.Name != "" {
					c.warn("metadata.name", "this replaces the Configuration of the same name at "+earlier)
				}
				places[c.Object.Key()] = c.Place()
				problems = append(problems, c.Problems...)
			}
			slices.SortStableFunc(problems, func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) })
			all.Problems = append(all.Problems, problems...)
			all.Configurations = append(all.Configurations, file.Configurations...)
			all.Skipped += file.Skipped
		}
	}
	if len(all.Configurations)+all.Skipped+all.Problems.Errors() == 0 {
		return all, errors.New("there is no object to check: the input is empty")
	}
	return all, nil
}

func readPath(path string, stdin io.Reader) []*Result {
	if path == "-" {
		return []*Result{Read("<stdin>", stdin)}
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return []*Result{readFile(path)}
	}
	var files []*Result
	for _, entry := range entries {
		if !entry.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(entry.Name())) {
			files = append(files, readFile(filepath.Join(path, entry.Name())))
		}
	}
	return files
}

func readFile(path string) *Result {
	file, err := os.Open(path)
	if err != nil {
		if failure, ok := errors.AsType[*fs.PathError](err); ok {
			err = failure.Err
		}
		return &Result{Problems: Problems{{File: path, Message: err.Error()}}}
	}
	defer file.Close()
	return Read(path, file)
}
