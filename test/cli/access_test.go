//go:build e2e

package cli

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// asTenant may list, and not watch, in the scene's namespace alone.
func (s scene) asTenant() scene {
	s.kubectl("create", "role", "tenant", "--verb=get,list", "--resource=pods,events,configurations.akri.sh,instances.akri.sh")
	s.kubectl("create", "rolebinding", "tenant", "--role=tenant", "--user="+s.Namespace)
	s.flags = []string{"--as=" + s.Namespace}
	return s
}

func tenant(admin scene) {
	s := admin.asTenant()
	s.Configure(s.Namespace, 1, lab.Echo("stick"))
	s.start("wait", s.config()).ends(0, "1 device on node1", "Could not read: AgentStatuses (forbidden)")
	s.RunPod("holder", s.one())
	s.CreatePod("second", s.one())
	s.why("second", diagnose.Pending, "SlotsTaken", s.Namespace+"/holder")
	s.start("devices", "-A").ends(0, "Healthy 1/1 holder", "Instances outside namespace "+s.Namespace+" (forbidden)")
	s.start("doctor").ends(1, "Unknown crds Could not read CRDs (forbidden)", "OK configurations")
	s.edit(api.ConfigurationSpec{DiscoveryHandler: api.DiscoveryHandler{Name: "debugEco"}})
	s.failsEarly("NoHandler", "debugEco")
}

func escapes(s scene) {
	s.Configure(s.Namespace, 1, lab.Echo("lamp\x1b]0;owned\a\u202e"))
	s.start("wait", s.config()).ends(0)
	for _, format := range []string{"wide", "json", "yaml"} {
		p := s.start("devices", "-o", format)
		p.ends(0, "0;owned")
		if strings.ContainsFunc(p.String(), func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
			s.t.Errorf("-o %s carries a control character: %q", format, p)
		}
	}
}

// unreachable cuts a host of its own off from the API server, under commands that run and before others start.
func unreachable(host string, address int, verdict string) func(scene) {
	// The promise is 7 s. The rest is for a machine that runs all scenarios at once.
	const within = 15 * time.Second
	return func(s scene) {
		if _, err := os.Stat(filepath.Join(s.Dir, host)); err != nil {
			s.Run("host", host, strconv.Itoa(address))
		}
		s.host = host
		s.Configure(s.Namespace, 1, lab.Udev(s.NewLoop().Rule()))
		all := []*process{s.start("devices", "--watch"), s.start("wait", s.config())}
		all[0].shows("No devices")
		all[1].shows("No device matches")
		s.Filter(host, "output", "tcp dport 6443 "+verdict)
		cut := time.Now()
		for _, command := range []string{"devices", "devices --watch", "why pod", "why " + s.config(), "wait " + s.config(), "doctor"} {
			all = append(all, s.start(strings.Fields(command)...))
		}
		for _, p := range all {
			p.ends(1, "no answer from the API server")
			s.t.Logf("that had ended after %s", time.Since(cut))
		}
		if took := time.Since(cut); took > within {
			s.t.Errorf("they took %s, which is more than %s", took, within)
		}
	}
}

func throughKubectl(s scene) {
	s.Configure(s.Namespace, 1, lab.Echo("stick"))
	s.CreatePod("some-pod", lab.Requests{"example.com/none": 1})
	directory := s.t.TempDir()
	for _, name := range []string{"kubectl-petiole", "kubectl_complete-petiole"} {
		s.Must(os.Symlink(s.program, filepath.Join(directory, name)))
	}
	kubectl := func(want string, args ...string) {
		s.t.Helper()
		// Completion gives up after 2 s, which a busy machine may miss.
		s.Eventually(strings.Join(args, " "), func() error {
			command := exec.CommandContext(s.t.Context(), filepath.Join(s.Root, "hack", "lab"), append([]string{"kubectl"}, args...)...)
			command.Env = append(os.Environ(), "PATH="+directory+":"+os.Getenv("PATH"), "NO_PROXY=*", "no_proxy=*")
			said, err := command.CombinedOutput()
			return errors.Join(err, lacks(string(said), want))
		})
	}
	kubectl("It offers 1 device", "petiole", "wait", s.config(), "-n", s.Namespace)
	kubectl("doctor", "__complete", "petiole", "doc")
	kubectl("some-pod :4", "__complete", "petiole", "why", "-n", s.Namespace, "so")
	kubectl(s.config()+" :4", "__complete", "petiole", "wait", "-n", s.Namespace, "configuration/")
}
