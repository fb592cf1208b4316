//go:build e2e

package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

const plugToPod = "Plug to a waiting pod running, p50 of 20"

func TestPlugToPod(t *testing.T) {
	agent := func(t *testing.T, flags ...string) (whole, untilCounted []time.Duration) {
		s := cluster.Serial(t)
		s.ChangeAgents(lab.WithFlags(flags...))
		loop := s.BenchLoop()
		s.Configure(s.Namespace, 1, lab.Udev(loop.Rule()))
		return plugForPods(t, s, loop, api.PooledResource(s.Namespace))
	}
	t.Run("Petiole", func(t *testing.T) {
		whole, untilCounted := agent(t)
		results.add(petiole, figure{plugToPod, percentile(whole, 50), "ms", 1240})
		addParts(petiole, whole, untilCounted)
	})
	t.Run("NoNodePatch", func(t *testing.T) {
		whole, _ := agent(t, "--no-node-patch")
		results.add(petiole, figure{"The whole, with --no-node-patch", percentile(whole, 50), "ms", none})
	})
	if os.Getenv("PLUGIN") != "" {
		t.Run("Other", func(t *testing.T) {
			s := cluster.Serial(t)
			loop := s.BenchLoop().Plug()
			startOther(s, 1)
			whole, untilCounted := plugForPods(t, s, loop, othersResource(s))
			results.add(other, figure{plugToPod, percentile(whole, 50), "ms", none})
			addParts(other, whole, untilCounted)
		})
	}
}

func addParts(who plugin, whole, untilCounted []time.Duration) {
	rest := make([]time.Duration, len(whole))
	for i := range whole {
		rest[i] = whole[i] - untilCounted[i]
	}
	results.add(who, figure{"Of that, until the Node shows the device", percentile(untilCounted, 50), "ms", 15})
	results.add(who, figure{"Of that, Kubernetes scheduling and starting the pod", percentile(rest, 50), "ms", none})
}

// startOther runs the other plugin beside the real kubelet.
func startOther(s *lab.Scenario, resources int) process {
	line := fmt.Sprintf("env -C %s %s sh -c 'exec %s'", s.Root, strings.Join(otherEnv(resources), " "), strings.ReplaceAll(os.Getenv("PLUGIN"), "'", `'\''`))
	s.Must(os.WriteFile(filepath.Join(s.Dir, s.Node, "other.cmd"), []byte(line), 0o600))
	s.Disturb("start", "stop", s.Node, "other")
	return findProcess(s, "environ", otherEnv(resources)[0]+"\x00")
}

func othersResource(s *lab.Scenario) (resource string) {
	s.Eventually("the other plugin's resource", func() error {
		node, err := s.Kube.CoreV1().Nodes().Get(s.Context(), s.Node, metav1.GetOptions{})
		for name, count := range node.Status.Allocatable {
			if strings.Contains(string(name), "/") && !api.InDomains(string(name), nil) && !count.IsZero() {
				resource = string(name)
				return nil
			}
		}
		return fmt.Errorf("the Node has none: %w", err)
	})
	return resource
}

func plugForPods(t *testing.T, s *lab.Scenario, loop lab.Loop, resource string) (whole, untilCounted []time.Duration) {
	phases := rand.New(rand.NewPCG(1, 1))
	for i := range restarts {
		name := fmt.Sprint("waiting-", i)
		loop.Unplug()
		s.WaitAllocatable(resource, 0)
		s.CreatePod(name, lab.Requests{resource: 1})
		s.WaitUnschedulable(name, resource)
		// The scheduler's first back-off ends, and the plug falls anywhere in the others' periods.
		time.Sleep(time.Second + time.Duration(phases.Int64N(int64(5*time.Second))))

		counted := first(t, s, s.Kube.CoreV1().Nodes().Watch, s.Node, func(node *corev1.Node) bool {
			return !node.Status.Allocatable.Name(corev1.ResourceName(resource), "").IsZero()
		})
		running := first(t, s, s.Kube.CoreV1().Pods(s.Namespace).Watch, name, lab.Running)
		began := time.Now()
		loop.Plug()
		untilCounted, whole = append(untilCounted, counted().Sub(began)), append(whole, running().Sub(began))
		s.DeletePod(name)
	}
	return whole, untilCounted
}

// first watches one object. The function that it returns waits until check has held, and tells when.
func first[T any](
	t *testing.T, s *lab.Scenario, open func(context.Context, metav1.ListOptions) (watch.Interface, error), name string, check func(T) bool,
) func() time.Time {
	stream, err := open(t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=" + name, ResourceVersion: "0"})
	s.Must(err)
	seen := make(chan time.Time, 1)
	go func() {
		defer close(seen)
		defer stream.Stop()
		for event := range stream.ResultChan() {
			if object, fits := event.Object.(T); fits && check(object) {
				seen <- time.Now()
				return
			}
		}
	}()
	return func() time.Time {
		at, held := <-seen
		if !held {
			t.Fatalf("the watch of %s ended first", name)
		}
		return at
	}
}
