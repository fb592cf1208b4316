package cdi_test

import (
	"fmt"
	"testing"

	library "tags.cncf.io/container-device-interface/pkg/cdi"

	"github.com/petiole/petiole/internal/backend/cdi"
	"github.com/petiole/petiole/internal/discovery/host/hostfs"
)

// BenchmarkRuntimeRefresh is what one changed file costs a runtime, by the number of specs in the directory.
func BenchmarkRuntimeRefresh(b *testing.B) {
	for _, count := range []int{10, 2000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			root, _ := hostfs.NewRoot("/")
			path := b.TempDir()
			dir, err := cdi.Open(path, b.TempDir(), b.TempDir(), root)
			if err != nil {
				b.Fatal(err)
			}
			for i := range count {
				node := cdi.File{HostPath: "/dev/null", ContainerPath: "/dev/stick", Permissions: "rw"}
				if err := dir.Set(cdi.Spec{Name: fmt.Sprint("stick-", i), State: cdi.Present, Version: "1", Files: []cdi.File{node}}); err != nil {
					b.Fatal(err)
				}
			}
			cache, err := library.NewCache(library.WithSpecDirs(path), library.WithAutoRefresh(false))
			if err != nil {
				b.Fatal(err)
			}
			for b.Loop() {
				if err := cache.Refresh(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
