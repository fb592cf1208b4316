//go:build e2e

package bench

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/petiole/petiole/test/lab"
)

// process reads what the kernel knows of a running program.
type process struct {
	s   *lab.Scenario
	pid int
}

func (p process) path(name string) string { return filepath.Join("/proc", strconv.Itoa(p.pid), name) }

// mebibytes reads a line of the process's status, such as VmRSS.
func (p process) mebibytes(field string) float64 {
	status, err := os.ReadFile(p.path("status"))
	p.s.Must(err)
	_, rest, _ := strings.Cut(string(status), "\n"+field+":")
	size, _, _ := strings.Cut(rest, " kB")
	kibibytes, err := strconv.ParseFloat(strings.TrimSpace(size), 64)
	p.s.Must(err)
	return kibibytes / 1024
}

// cpu is the time on a processor so far. It comes from the scheduler, since the usual ticks are 10 ms long.
func (p process) cpu() (total time.Duration) {
	threads, err := filepath.Glob(p.path("task/*/schedstat"))
	p.s.Must(err)
	for _, thread := range threads {
		line, err := os.ReadFile(thread)
		p.s.Must(err)
		nanoseconds, err := strconv.ParseInt(strings.Fields(string(line))[0], 10, 64)
		p.s.Must(err)
		total += time.Duration(nanoseconds)
	}
	return total
}

func (p process) openFiles() int {
	files, err := os.ReadDir(p.path("fd"))
	p.s.Must(err)
	return len(files)
}

// awaitQuiet returns when the process has used under 1% of a processor for two seconds, or after a minute.
func (p process) awaitQuiet() {
	const window = 2 * time.Second
	for range time.Minute / window {
		before := p.cpu()
		time.Sleep(window)
		if p.cpu()-before < window/100 {
			return
		}
	}
}
