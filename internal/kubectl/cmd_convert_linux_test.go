package kubectl_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/petiole/petiole/internal/kubectl"
)

func TestConvertAsksOnATerminal(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	must(err)
	defer keyboard.Close()
	must(unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(keyboard.Fd()), unix.TIOCGPTN)
	must(err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	must(err)
	defer terminal.Close()

	for typed, want := range map[string]outcome{"devic.es\n": {0, "resourceName: devic.es/fuse", ""}, "\n": {1, "", "set --domain"}} {
		_, err = keyboard.WriteString(typed)
		must(err)
		var stdout, stderr strings.Builder
		code := kubectl.Run(t.Context(), []string{"convert", fuseFlag}, kubectl.Streams{In: terminal, Out: &stdout, Err: &stderr})
		outcome{code, stdout.String(), stderr.String()}.expect(t, want.code, "Which domain", want.stdout, want.stderr)
	}
}
