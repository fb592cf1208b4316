//go:build e2e

// Package cli runs the real plugin against real faults.
package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/test/lab"
)

// cluster is set once, before any test runs.
var cluster *lab.Lab

func TestMain(m *testing.M) { os.Exit(lab.Main(m, &cluster)) }

// scene is a scenario, and a user at a terminal.
type scene struct {
	*lab.Scenario
	t *testing.T
	// program is the plugin, which runs in the network of host, with flags.
	program, host string
	flags         []string
}

func TestThePlugin(t *testing.T) {
	whole := cluster.Serial(t)
	program := whole.Build("cmd/kubectl-petiole")
	at := func(t *testing.T, s *lab.Scenario) scene {
		return scene{Scenario: s, t: t, program: program, host: "cp"}
	}
	beside := func(t *testing.T, tests map[string]func(scene)) {
		for name, test := range tests {
			t.Run(name, func(t *testing.T) { test(at(t, cluster.Parallel(t))) })
		}
	}
	t.Run("NoController", func(t *testing.T) {
		beside(t, map[string]func(scene){"Wait": waitWithoutController, "Brokers": brokersWithoutController})
	})
	t.Run("Controller", func(t *testing.T) {
		s := cluster.Serial(t)
		s.StartController()
		t.Run("HealthyInstall", func(t *testing.T) { healthyInstall(at(t, cluster.Serial(t))) })
		t.Run("DRADriverAway", func(t *testing.T) { draDriverAway(at(t, cluster.Serial(t))) })
		t.Run("BothNodes", func(t *testing.T) { beside(t, map[string]func(scene){"Workloads": workloads, "Apart": apart}) })
		t.Run("CausesThatPass", func(t *testing.T) { causesThatPass(at(t, cluster.Serial(t))) })
		t.Run("Faults", func(t *testing.T) {
			t.Run("AbsentAgentAndBrokenInstall", func(t *testing.T) {
				s := at(t, cluster.Disruptive(t))
				absentAgent(s)
				brokenInstall(s)
			})
			beside(t, map[string]func(scene){
				"Slots": slots, "NothingMatches": nothingMatches, "Rollout": rollout, "Group": group, "RootOnly": rootOnly, "Away": away, "Broker": failingBroker,
				"LostCamera": lostCamera,
				"DRAClaims":  draClaims, "DRAMistakes": draMistakes, "DRANamespaces": draNamespaces,
				"Tenant": tenant, "ClosedNamespace": closedNamespace, "Escapes": escapes, "Kubectl": throughKubectl,
				"Refused": unreachable("shut", 150, "reject with tcp reset"), "Dropped": unreachable("silent", 151, "drop"),
			})
		})
	})
	t.Run("OldCRD", func(t *testing.T) { oldCRD(at(t, cluster.Serial(t))) })
	t.Run("NamespaceNotServed", func(t *testing.T) { notServed(at(t, cluster.Serial(t))) })
}

// output may be read while a program writes it.
type output struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (o *output) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.Write(data)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.String()
}

// process is one run of the plugin.
type process struct {
	s              scene
	command        *exec.Cmd
	stdout, stderr output
	code           func() int
}

func (s scene) start(args ...string) *process {
	s.t.Helper()
	p := &process{s: s}
	p.command = exec.CommandContext(s.t.Context(), "ip", slices.Concat([]string{"netns", "exec", "lab-" + s.host, s.program}, args, s.flags, []string{"-n", s.Namespace})...)
	p.command.Env = []string{"KUBECONFIG=" + filepath.Join(s.Dir, "admin.conf")}
	p.command.Stdout, p.command.Stderr = &p.stdout, &p.stderr
	s.Must(p.command.Start())
	p.code = sync.OnceValue(func() int {
		_ = p.command.Wait() // The code says it all.
		return p.command.ProcessState.ExitCode()
	})
	s.t.Cleanup(func() { p.code() })
	return p
}

// lacks folds runs of spaces, so that words may span a table's columns.
func lacks(text string, words ...string) error {
	folded := strings.Join(strings.Fields(text), " ")
	if i := slices.IndexFunc(words, func(word string) bool { return !strings.Contains(folded, word) }); i >= 0 {
		return fmt.Errorf("no %q in:\n%s", words[i], text)
	}
	return nil
}

func (p *process) String() string { return p.stderr.String() + p.stdout.String() }

func (p *process) shows(words ...string) {
	p.s.t.Helper()
	p.s.Eventually("the output", func() error { return lacks(p.String(), words...) })
}

func (p *process) check(code int, words ...string) error {
	if got := p.code(); got != code {
		return fmt.Errorf("the exit code is %d, not %d:\n%s", got, code, p)
	}
	return lacks(p.String(), words...)
}

func (p *process) ends(code int, words ...string) {
	p.s.t.Helper()
	p.s.Must(p.check(code, words...))
	p.s.t.Logf("$ kubectl petiole %s\n%s", strings.Join(p.command.Args[5:], " "), p)
}

// settles runs a command until it ends as told, since a fault takes a moment to come about.
func (s scene) settles(code int, command string, words ...string) {
	s.t.Helper()
	var p *process
	s.Eventually(command, func() error {
		p = s.start(strings.Fields(command)...)
		return p.check(code, words...)
	})
	p.ends(code)
}

// why waits for a diagnosis, and returns it.
func (s scene) why(subject string, state diagnose.State, reason string, words ...string) (d diagnose.Diagnosis) {
	s.t.Helper()
	s.Eventually("why "+subject, func() error {
		p := s.start("why", subject, "-o", "json")
		code := p.code()
		d = diagnose.Diagnosis{}
		if err := json.Unmarshal([]byte(p.stdout.String()), &d); err != nil || d.State != state || d.Reason != reason || (code == 0) != (state == diagnose.OK) {
			return fmt.Errorf("want %s %s; got exit code %d and %s", state, reason, code, p)
		}
		return lacks(d.Message+" "+d.Next, words...)
	})
	if state != diagnose.OK && d.Next == "" {
		s.t.Errorf("no next step: %+v", d)
	}
	s.t.Logf("why %s: %s\n%s\nNext: %s", subject, d.Reason, d.Message, d.Next)
	return d
}

// config and pooled name the scene's own Configuration.
func (s scene) config() string { return "configuration/" + s.Namespace }
func (s scene) pooled() string { return "akri.sh/" + s.Namespace }

func (s scene) one() lab.Requests { return lab.Requests{s.pooled(): 1} }

func (s scene) kubectl(args ...string) {
	s.t.Helper()
	_, err := s.Kubectl(args...)
	s.Must(err)
}
