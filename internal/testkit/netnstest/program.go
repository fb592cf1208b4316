package netnstest

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Program is one that runs in a host.
type Program struct {
	host *Host
	cmd  *exec.Cmd
	log  string
	done chan struct{}
}

// Start runs cmd in the host until Stop or the end of the test. A failed test shows its output.
func (h *Host) Start(cmd *exec.Cmd) *Program {
	h.t.Helper()
	p := &Program{host: h, cmd: cmd, log: filepath.Join(h.t.TempDir(), "output"), done: make(chan struct{})}
	log, err := os.Create(p.log)
	h.must(err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	h.Do(cmd.Start)
	go func() {
		defer close(p.done)
		_ = cmd.Wait() // It is usually killed.
	}()
	h.t.Cleanup(func() {
		p.Stop()
		if h.t.Failed() {
			h.t.Logf("%s printed:\n%s", cmd, p.Output())
		}
	})
	return p
}

// Output returns what the program has printed so far.
func (p *Program) Output() string {
	output, err := os.ReadFile(p.log)
	p.host.must(err)
	return string(output)
}

// Await waits until the program has printed text.
func (p *Program) Await(text string) *Program {
	p.host.t.Helper()
	p.host.await(text, func() bool {
		select {
		case <-p.done:
			if !strings.Contains(p.Output(), text) {
				p.host.t.Fatalf("%s ended before it printed %q", p.cmd, text)
			}
		default:
		}
		return strings.Contains(p.Output(), text)
	})
	return p
}

// Stop kills the program, and waits for it.
func (p *Program) Stop() {
	_ = p.cmd.Process.Kill() // It may have ended.
	<-p.done
}
