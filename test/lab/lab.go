//go:build e2e

// Package lab runs tests on the cluster of hack/lab, with the agent deployed as users deploy it.
// docs/contributing.md shows how to write one.
package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// The lab's nodes.
const (
	Node1 = "node1"
	Node2 = "node2"
	// Node3 exists under MainOn.
	Node3 = "node3"
)

// Patience bounds each wait. It is long because it only matters when a test fails. Only a TestMain may change it.
var Patience = 90 * time.Second

const (
	pollInterval   = 150 * time.Millisecond
	commandTimeout = 10 * time.Minute
)

// Lab is a running cluster of at least two nodes.
type Lab struct {
	// Root is the project's directory, and Dir the lab's.
	Root, Dir string
	Nodes     []string
	// Config, Kube and Dynamic act as the administrator.
	Config  *rest.Config
	Kube    kubernetes.Interface
	Dynamic dynamic.Interface

	keep     bool
	node2    sync.Mutex
	loops    atomic.Int32
	restarts sync.Map // The agent pod's UID to the restarts that tests caused, as an int32.
}

// Main starts the lab, stores it in *lab, runs the tests and returns their exit code. A lab that was
// whole already is reused and left running; so is a new one if LAB_KEEP is set.
func Main(m *testing.M, lab **Lab) int { return MainOn(2, m, lab) }

// MainOn is Main with at least that many nodes.
func MainOn(nodes int, m *testing.M, lab **Lab) int {
	l := &Lab{keep: os.Getenv("LAB_KEEP") != ""}
	code := 1
	// Set, even to nothing, it keeps a lab with other gates from being reused.
	_ = os.Setenv("LAB_FEATURE_GATES", os.Getenv("LAB_FEATURE_GATES"))
	err := l.start(strconv.Itoa(nodes))
	if err == nil {
		*lab = l
		code = m.Run()
	}
	if !l.keep && l.Dir != "" {
		_, downErr := l.Command("down")
		err = errors.Join(err, downErr)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "FAIL: the lab:", err)
		return 1
	}
	return code
}

func (l *Lab) start(nodes string) error {
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return fmt.Errorf("finding the project: %w", err)
	}
	l.Root = filepath.Dir(string(goMod))
	if _, err := l.Command("check"); err != nil {
		return err
	}
	l.Dir, err = l.Command("dir")
	if err != nil {
		return err
	}
	if _, err := l.Command("status", nodes); err == nil && os.Getenv("LAB_FRESH") == "" {
		fmt.Println("Reusing the lab in", l.Dir)
		l.keep = true
	} else if _, err := l.Command("up", nodes); err != nil {
		return err
	}
	directories, _ := filepath.Glob(filepath.Join(l.Dir, "node[0-9]*")) // The pattern is well-formed.
	for _, directory := range directories {
		l.Nodes = append(l.Nodes, filepath.Base(directory))
	}
	if err := errors.Join(l.connect(), removeLoops()); err != nil {
		return err
	}
	return l.deploy()
}

func (l *Lab) connect() (err error) {
	l.Config, err = clientcmd.BuildConfigFromFlags("", filepath.Join(l.Dir, "admin.conf"))
	if err != nil {
		return err
	}
	l.Config.Dial, l.Config.Proxy, l.Config.QPS, l.Config.Timeout = Dialer("cp"), noProxy, -1, Patience
	l.Kube, err = kubernetes.NewForConfig(l.Config)
	if err == nil {
		l.Dynamic, err = dynamic.NewForConfig(l.Config)
	}
	return err
}

// Command runs hack/lab and returns its output. The error has what it wrote to stderr.
func (l *Lab) Command(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
	defer cancel()
	command := exec.CommandContext(ctx, filepath.Join(l.Root, "hack", "lab"), args...)
	var stdout, stderr bytes.Buffer
	command.Dir, command.Stdout, command.Stderr, command.WaitDelay = l.Root, &stdout, &stderr, time.Second
	err := command.Run()
	if err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return stdout.String(), fmt.Errorf("lab %s: %w: %s", strings.Join(args, " "), err, strings.TrimSpace(stderr.String()))
	}
	return strings.TrimSpace(stdout.String()), nil
}

// Path returns where a node's file lies on this machine. It works below /var/lib/kubelet,
// /var/lib/petiole, /var/lib/petiole-lab, /var/lib/akri and /var/log.
func (l *Lab) Path(node, path string) string { return filepath.Join(l.Dir, node, "fs", path) }

// Rounds returns full under `make e2e-full`, and 1 otherwise.
func Rounds(full int) int {
	if os.Getenv("LAB_FULL") != "" {
		return full
	}
	return 1
}

// poll calls check until it succeeds, and after Patience returns its last error.
func poll(check func() error) error {
	deadline := time.Now().Add(Patience)
	for {
		err := check()
		if err == nil || errors.As(err, new(finalError)) || time.Now().After(deadline) {
			return err
		}
		time.Sleep(pollInterval)
	}
}

type finalError struct{ error }

// Final marks an error that waiting cannot fix, so that Eventually fails at once.
func Final(err error) error { return finalError{err} }
