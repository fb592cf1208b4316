package kubectl_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
)

// BenchmarkALargeInput runs the real program on 15 MiB, and fails if it misses a target.
func BenchmarkALargeInput(b *testing.B) {
	const size, targetMiB, targetToRefuse = 15 << 20, 200, 2 * time.Second
	program, file := filepath.Join(b.TempDir(), "kubectl-petiole"), filepath.Join(b.TempDir(), "input")
	if output, err := exec.Command("go", "build", "-o", program, "../../cmd/kubectl-petiole").CombinedOutput(); err != nil {
		b.Fatalf("%v: %s", err, output)
	}
	fill := func(start, item, end string) string { return start + strings.Repeat(item, size/len(item)) + end }
	const configuration = "apiVersion: akri.sh/v0\nkind: Configuration\nmetadata: {name: a}\nspec:\n  discoveryHandler: {name: onvif}\n"
	pod := "- kind: Pod\n  spec:\n    containers:\n    - env:\n" + strings.Repeat("      - name: a\n        value: b\n", 50)
	jsonPod := `{"kind": "Pod", "spec": {"containers": [{"env": [` + strings.Repeat(`{"name": "a", "value": "b"}, `, 50) + "{}]}]}},\n"
	bomb := "kind: A\na0: &a0 x\n"
	for level := range 5 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", level+1, strings.Repeat(fmt.Sprintf("*a%d,", level), 8))
	}
	for _, c := range []struct {
		name, input, cause string
	}{
		{"bare list", fill("", "- a\n", ""), "a bare list"},
		{"flow list", fill("[", "1,", "1]"), "a bare list"},
		{"list in a Configuration", fill(configuration+"  allowedNamespaces:\n", "  - a\n", ""), "more than 200000 values"},
		{"list in JSON", fill(`{"kind": "A", "a": [`, "1,", "1]}"), "more than 200000 values"},
		{"List of tiny items", fill("kind: List\nitems:\n", "- {}\n", ""), "items; the limit is 100000"},
		{"JSON List of tiny items", fill(`{"kind": "List", "items": [`, "{},", "{}]}"), "items; the limit is 100000"},
		{"many lists", fill("", "---\n["+strings.Repeat("1,", 400_000)+"1]\n", ""), "a bare list"},
		{"comments", fill("a: b\n", "#\n\n", ""), "more than 200000 values"},
		{"many nulls", fill("", "~\n---\n", ""), "more than 100000 objects"},
		{"many alias bombs", fill("", bomb+"---\n", ""), "aliases stand for too much"},
		{"deep YAML", fill("a: ", "[", ""), "more than 200000 values"},
		{"deep JSON", fill(`{"a":`, "[", ""), "exceeded max depth"},
		// These two are read, so only the target for memory applies.
		{"List of pods", fill("kind: List\nitems:\n", pod, ""), ""},
		{"JSON List of pods", fill(`{"kind": "List", "items": [`, jsonPod, `{"kind": "Pod"}]}`), ""},
	} {
		for _, command := range []string{"validate", "convert"} {
			b.Run(command+"/"+c.name, func(b *testing.B) {
				if err := os.WriteFile(file, []byte(c.input), 0o600); err != nil {
					b.Fatal(err)
				}
				var peak int
				var cpu time.Duration
				for b.Loop() {
					output, mib, spent := measure(b, program, command, "-f", file)
					peak, cpu = max(peak, mib), max(cpu, spent)
					if !strings.Contains(output, c.cause) || c.cause == "" && strings.Contains(output, file) {
						b.Fatalf("it says %.300q, want %q", output, c.cause)
					}
				}
				b.ReportMetric(float64(peak), "peak-MiB")
				b.ReportMetric(cpu.Seconds(), "CPU-s")
				if peak > targetMiB || c.cause != "" && cpu > targetToRefuse {
					b.Errorf("it took %d MiB and %s; the targets are %d MiB and %s", peak, cpu, targetMiB, targetToRefuse)
				}
			})
		}
	}
}

// measure goes through GNU time, since Linux counts the memory of a child's parent as the child's own peak.
func measure(b *testing.B, command ...string) (output string, peakMiB int, cpu time.Duration) {
	b.Helper()
	report := filepath.Join(b.TempDir(), "peak")
	run := exec.Command("/usr/bin/time", append([]string{"--quiet", "--format=%M", "--output=" + report}, command...)...)
	printed, runErr := run.CombinedOutput() // A refusal is an error too.
	content, _ := os.ReadFile(report)
	kib, err := strconv.Atoi(strings.TrimSpace(string(content)))
	if err != nil {
		b.Fatalf("GNU time gave no figure: %v", runErr)
	}
	return string(printed), kib >> 10, run.ProcessState.UserTime() + run.ProcessState.SystemTime()
}
