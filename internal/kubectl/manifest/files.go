package manifest

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Files says how to read the paths of a command line.
type Files struct {
	// Stdin is read for the path "-".
	Stdin io.Reader
	// Tree reads a directory as Flux does: with its subdirectories, and where there is a kustomization,
	// only what that builds. Otherwise it gives what kubectl apply would with either -f or -k.
	Tree bool
}

// Read takes files, directories and "-".
func (f Files) Read(paths ...string) Documents {
	return func(yield func(*Document, *Problem) bool) {
		for _, path := range paths {
			for _, documents := range f.expand(path) {
				for d, problem := range documents {
					if !yield(d, problem) {
						return
					}
				}
			}
		}
	}
}

func (f Files) expand(path string) []Documents {
	if path == "-" {
		return []Documents{Read("<stdin>", f.Stdin)}
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return []Documents{readFile(path)}
	}
	return f.directory(path, entries)
}

// directory puts files before subdirectories, so that config.d overrides config.yaml.
func (f Files) directory(directory string, entries []fs.DirEntry) []Documents {
	var files, below []Documents
	var built build
	if file := kustomizationIn(directory); file != "" {
		built = kustomize(file, f.Tree)
		files = append(files, built.documents)
		if f.Tree {
			return files
		}
	}
	isChart := slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return entry.Name() == "Chart.yaml" })
	for _, entry := range entries {
		path := filepath.Join(directory, entry.Name())
		switch {
		case entry.IsDir():
			// A Helm chart's templates are not YAML yet.
			if f.Tree && !strings.HasPrefix(entry.Name(), ".") && (entry.Name() != "templates" || !isChart) {
				below = append(below, f.Read(path))
			}
		case slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(path)) && !built.used[realPath(path)]:
			files = append(files, built.beside(readFile(path)))
		}
	}
	return append(files, below...)
}

func readFile(path string) Documents {
	return func(yield func(*Document, *Problem) bool) {
		file, err := os.Open(path)
		if err != nil {
			if failure, ok := errors.AsType[*fs.PathError](err); ok {
				err = failure.Err
			}
			yield(nil, &Problem{File: path, Message: err.Error()})
			return
		}
		defer file.Close()
		Read(path, file)(yield)
	}
}
