package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/petiole/petiole/hack/internal/archive"
)

const (
	sumsName = "SHA256SUMS"
	// kubectl completes a plugin's words by running a program of the second name.
	plugin, completer = "kubectl-petiole", "kubectl_complete-petiole"
	// The second is no symlink, since krew refuses an archive that has one.
	completerScript = "#!/bin/sh\nexec \"$(dirname \"$0\")/" + plugin + "\" __complete \"$@\"\n"
)

// pack takes a directory of programs for each platform, named as in linux-arm-v7.
func (r release) pack(ctx context.Context, directories []string) error {
	for _, directory := range directories {
		if err := r.packPrograms(directory); err != nil {
			return err
		}
	}
	if err := r.writeKrewManifest(directories); err != nil {
		return err
	}
	chart, err := r.chart(ctx)
	if err != nil {
		return err
	}
	if err := os.WriteFile(r.file(".tgz"), chart, 0o644); err != nil {
		return err
	}
	install, err := r.installYAML()
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(r.out, "install.yaml"), install, 0o644); err != nil {
		return err
	}
	return r.writeSums()
}

func (r release) packPrograms(directory string) error {
	files, err := readFolder(directory)
	if err != nil {
		return err
	}
	for i, file := range files {
		files[i].Executable = true
		switch file.Name {
		case plugin:
			files = append(files, archive.File{Name: completer, Data: []byte(completerScript), Executable: true})
		case plugin + ".exe":
			files = append(files, archive.File{Name: completer + ".exe", Data: file.Data, Executable: true})
		}
	}
	license, err := os.ReadFile(filepath.Join(r.root, "LICENSE"))
	if err != nil {
		return err
	}
	files = append(files, archive.File{Name: "LICENSE", Data: license})

	path, write := r.archiveOf(directory), archive.TarGzip
	if filepath.Ext(path) == ".zip" {
		write = archive.Zip
	}
	data, err := write(files)
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o644)
}

// archiveOf returns where a directory of programs is packed.
func (r release) archiveOf(directory string) string {
	platform := filepath.Base(directory)
	if strings.HasPrefix(platform, "windows-") {
		return r.file("-" + platform + ".zip")
	}
	return r.file("-" + platform + ".tar.gz")
}

func (r release) writeSums() error {
	files, err := readFolder(r.out)
	if err != nil {
		return err
	}
	var sums []byte
	for _, file := range files {
		if file.Name != sumsName {
			sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(file.Data), file.Name)
		}
	}
	return os.WriteFile(filepath.Join(r.out, sumsName), sums, 0o644)
}

func readFolder(directory string) (files []archive.File, err error) {
	entries, err := os.ReadDir(directory)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(directory, entry.Name()))
		if err != nil {
			return nil, err
		}
		files = append(files, archive.File{Name: entry.Name(), Data: data})
	}
	return files, nil
}
