//go:build e2e

package lab

import (
	"os"
	"os/exec"
	"testing"
)

// Each script has a /run and a LAB_DIR of its own, so a running lab is out of its reach.
const leftoversPrelude = `
set -eux
mount -t tmpfs tmpfs /run
ip netns add lab-cp
ip -n lab-cp link add br0 type bridge
ip -n lab-cp addr add 10.77.0.1/24 dev br0
echo 1.34.3 >"$LAB_DIR/lab-version"
start_host() { ../../hack/lab host camera 100; init=$(pgrep -P "$(cat "$LAB_DIR/camera/unshare.pid")"); }
down() { ../../hack/lab down; test ! -e "$LAB_DIR"; test -z "$(ip netns list)"; }
alive() { ps -o stat= -p "$1" | grep -qv Z; }
`

func TestDownClearsWhatAnEarlierLabLeft(t *testing.T) {
	for name, script := range map[string]string{
		"processes without their directory": `start_host; rm -r "$LAB_DIR"; down; ! alive "$init"`,
		"processes without their namespace": `start_host; ip netns delete lab-camera; down; ! alive "$init"`,
		"a process number from before a reboot": `
			sleep 60 >/dev/null 2>&1 & child=$!
			mkdir "$LAB_DIR/camera"; echo $$ >"$LAB_DIR/camera/unshare.pid"
			down; alive "$child"; kill "$child"`,
		"a directory that is no lab": `mv "$LAB_DIR/lab-version" "$LAB_DIR/notes"
			../../hack/lab down 2>&1 | grep "not a lab"; test -e "$LAB_DIR/notes"`,
	} {
		t.Run(name, func(t *testing.T) {
			command := exec.CommandContext(t.Context(), "unshare", "--mount", "bash", "-c", leftoversPrelude+script)
			command.Env = append(os.Environ(), "LAB_DIR="+t.TempDir())
			if output, err := command.CombinedOutput(); err != nil {
				t.Fatalf("%v\n%s", err, output)
			}
		})
	}
}
