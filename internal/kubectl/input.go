package kubectl

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/petiole/petiole/internal/backend/plugin/offer"
	"github.com/petiole/petiole/internal/kubectl/manifest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
)

// input is the flags that try and validate share.
type input struct {
	paths   []string
	domains []string
}

func (in *input) addFlags(command *cobra.Command) {
	command.Flags().StringArrayVarP(&in.paths, "filename", "f", nil, "a file, a folder of files, or - for standard input; may be repeated")
	command.Flags().StringSliceVar(&in.domains, "allowed-domains", offer.DefaultDomains(), "as given to the agent: the domains that spec.resourceName may use beside akri.sh")
}

// checked is what the files hold.
type checked struct {
	configurations  []*manifest.Configuration
	findings        []manifest.Finding
	faults, skipped int
}

// check reads and validates the files. Arguments are files too, so that -f *.yaml works.
func (in *input) check(stdin io.Reader, args []string, handlers discovery.Handlers) (checked, error) {
	paths := slices.Concat(in.paths, args)
	if len(paths) == 0 {
		return checked{}, errors.New("name a file with -f")
	}
	var all checked
	places := map[api.Key]string{}
	for _, path := range paths {
		for _, file := range read(path, stdin) {
			findings := file.Findings
			for _, c := range file.Configurations {
				c.Validate(handlers)
				in.checkDomain(c)
				if earlier := places[c.Object.Key()]; earlier != "" && c.Object.Name != "" {
					c.Warn("metadata.name", "this replaces the Configuration of the same name at "+earlier)
				}
				places[c.Object.Key()] = c.Place()
				findings = append(findings, c.Findings...)
			}
			slices.SortStableFunc(findings, func(a, b manifest.Finding) int { return cmp.Compare(a.Line, b.Line) })
			all.findings = append(all.findings, findings...)
			all.configurations = append(all.configurations, file.Configurations...)
			all.skipped += file.Skipped
		}
	}
	for _, finding := range all.findings {
		if !finding.Warning {
			all.faults++
		}
	}
	if len(all.configurations)+all.skipped+all.faults == 0 {
		return all, errors.New("there is no object to check: the input is empty")
	}
	return all, nil
}

func (in *input) checkDomain(c *manifest.Configuration) {
	if name := c.Object.Spec.ResourceName; api.ValidateResourceName(name) == nil && !api.InDomains(name, in.domains) {
		c.Warn("spec.resourceName", fmt.Sprintf("the agent refuses %q unless its --allowed-domains has the domain", name))
	}
}

func read(path string, stdin io.Reader) []*manifest.File {
	if path == "-" {
		return []*manifest.File{manifest.Read("<stdin>", stdin)}
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return []*manifest.File{readFile(path)}
	}
	var files []*manifest.File
	for _, entry := range entries {
		if !entry.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(entry.Name())) {
			files = append(files, readFile(filepath.Join(path, entry.Name())))
		}
	}
	return files
}

func readFile(path string) *manifest.File {
	file, err := os.Open(path)
	if err != nil {
		if failure, ok := errors.AsType[*fs.PathError](err); ok {
			err = failure.Err
		}
		return &manifest.File{Name: path, Findings: []manifest.Finding{{File: path, Message: err.Error()}}}
	}
	defer file.Close()
	return manifest.Read(path, file)
}
