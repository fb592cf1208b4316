//go:build e2e

package bench

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/test/lab"
)

// process reads what the kernel knows of a running program.
type process struct {
	s   *lab.Scenario
	pid int
}

// findProcess returns a process with this text in one of its files in /proc.
func findProcess(s *lab.Scenario, file, text string) (found process) {
	s.Eventually(fmt.Sprintf("a process with %q in its %s", text, file), func() error {
		paths, err := filepath.Glob("/proc/[0-9]*/" + file)
		for _, path := range paths {
			content, _ := os.ReadFile(path) // Others come and go.
			if strings.Contains(string(content), text) {
				found.s = s
				found.pid, err = strconv.Atoi(filepath.Base(filepath.Dir(path)))
				return err
			}
		}
		return errors.Join(errors.New("none runs"), err)
	})
	return found
}

func findKubelet(s *lab.Scenario) process {
	return findProcess(s, "cmdline", "kubelet\x00--config\x00"+filepath.Join(s.Dir, s.Node)+"/")
}

func processOf(s *lab.Scenario, pod *corev1.Pod) process {
	_, id, _ := strings.Cut(pod.Status.ContainerStatuses[0].ContainerID, "://")
	return findProcess(s, "cgroup", id)
}

func findAgent(s *lab.Scenario) process {
	return processOf(s, s.AgentPod())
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

// cpuRate waits that long, and returns the milliseconds on a processor for each minute of it.
func (p process) cpuRate(length time.Duration) float64 {
	before := p.cpu()
	time.Sleep(length)
	return milliseconds(p.cpu()-before) / length.Minutes()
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
