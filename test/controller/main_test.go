//go:build e2e

// Package controller tests brokers, status and recovery on a lab of three nodes.
package controller

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/petiole/petiole/internal/testkit/sysfstest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// cluster is set once, before any test runs.
var cluster *lab.Lab

func TestMain(m *testing.M) { os.Exit(lab.MainOn(3, m, &cluster)) }

// rig is what the tests that run side by side share.
type rig struct {
	controller *lab.Controller
	camera     string
	trees      map[string]*sysfstest.Host
}

// Most tests share node1. Those that lose a node take turns on node2, and those that disturb an agent on node3.
func TestSideBySide(t *testing.T) {
	s := cluster.Serial(t)
	trees := map[string]*sysfstest.Host{}
	for _, node := range s.Nodes {
		trees[node] = newTree(t, s, node)
	}
	s.ChangeAgents(lab.WithFixtureRoot)
	r := rig{controller: s.StartController(), camera: s.Build("test/mockcamera"), trees: trees}

	t.Run("APoweredOffNode", r.poweredOffNode)
	t.Run("ACutOffNode", r.cutOffNode)
	t.Run("Node3", func(t *testing.T) {
		t.Parallel()
		t.Run("AkrisFlows", r.akrisFlows)
		t.Run("AMovedStick", r.movedStick)
		t.Run("FailingDiscovery", failingDiscovery)
		t.Run("AStoppedAgent", r.stoppedAgent)
	})
	t.Run("WhatBrokersLookLike", whatBrokersLookLike)
	t.Run("LongNames", longNames)
	t.Run("EditsRollOut", editsRollOut)
	t.Run("ACamerasNewAddress", r.newAddress)
	t.Run("TheCameraExample", r.cameraExample)
	t.Run("PropertiesExpand", func(t *testing.T) { cluster.Parallel(t).CheckExpansion(r.camera, 142, "/dev/null") })
	t.Run("Monitoring", r.monitoring)
	t.Run("Jobs", jobs)
	t.Run("Status", status)
	t.Run("AnAbsentDevice", absentDevice)
	t.Run("ARejectedPod", rejectedPod)
	t.Run("Leftovers", leftovers)
	for _, c := range causes() {
		t.Run(c.name, c.test)
	}
}

func waitBrokers(s *lab.Scenario, configuration string, count int, checks ...func(*corev1.Pod) bool) (pods []*corev1.Pod) {
	s.Eventually("the brokers of "+configuration, func() (err error) {
		pods, err = s.Brokers(configuration, count)
		for _, pod := range pods {
			if slices.ContainsFunc(checks, func(check func(*corev1.Pod) bool) bool { return !check(pod) }) {
				err = errors.Join(err, fmt.Errorf("pod %s on %q is not the one awaited", pod.Name, pod.Spec.NodeName))
			}
		}
		return err
	})
	return pods
}

func on(node string) func(*corev1.Pod) bool {
	return func(pod *corev1.Pod) bool { return pod.Spec.NodeName == node }
}

func otherThan(old *corev1.Pod) func(*corev1.Pod) bool {
	return func(pod *corev1.Pod) bool { return pod.UID != old.UID }
}

func waitServices(s *lab.Scenario, selector string, count int) (services []corev1.Service) {
	s.Eventually(fmt.Sprintf("%d Services with %s", count, selector), func() error {
		list, err := s.Kube.CoreV1().Services(s.Namespace).List(s.Context(), metav1.ListOptions{LabelSelector: selector})
		if err != nil {
			return err
		}
		services = list.Items
		if len(services) != count {
			return fmt.Errorf("there are %d", len(services))
		}
		return nil
	})
	return services
}

// waitCounts waits for Akri's four counts, in a namespace with one Configuration of the same name.
func waitCounts(s *lab.Scenario, devices int) []*corev1.Pod {
	s.Instances().WaitCount(devices)
	pods := waitBrokers(s, s.Namespace, devices)
	waitServices(s, "akri.sh/instance", devices)
	waitServices(s, "akri.sh/configuration="+s.Namespace, min(devices, 1))
	return pods
}

// waitReady waits until the Ready condition is about the present spec, and has a status, a reason and the words.
func waitReady(s *lab.Scenario, name string, status metav1.ConditionStatus, reason string, words ...string) *api.Configuration {
	return s.Configurations().Wait(name, fmt.Sprintf("to be Ready=%s for %s, with %q", status, reason, words), func(c *api.Configuration) bool {
		ready := lab.Readiness(c)
		return ready.Status == status && ready.Reason == reason &&
			!slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(ready.Message, word) })
	})
}

func waitWorking(s *lab.Scenario, name string) *api.Configuration {
	return waitReady(s, name, metav1.ConditionTrue, string(api.ReasonDevicesFound))
}

func waitGone[T any](s *lab.Scenario, what string, get func() (T, error)) {
	s.Eventually(what+" to go", func() error {
		if _, err := get(); !apierrors.IsNotFound(err) {
			return errors.Join(errors.New("it is still there"), err)
		}
		return nil
	})
}

func getPod(s *lab.Scenario, name string) (*corev1.Pod, error) {
	return s.Kube.CoreV1().Pods(s.Namespace).Get(s.Context(), name, metav1.GetOptions{})
}

// among gives nodes a label of the scenario's own, and limits a Configuration to the nodes that have it.
func among(s *lab.Scenario, nodes ...string) func(*api.ConfigurationSpec) {
	key := "lab.local/" + s.Namespace
	for _, node := range nodes {
		label := func(value string) error {
			patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:%s}}}`, key, value)
			_, err := s.Kube.CoreV1().Nodes().Patch(s.Context(), node, types.MergePatchType, patch, metav1.PatchOptions{})
			return err
		}
		s.Must(label(`"true"`))
		s.Cleanup(func() error { return label("null") })
	}
	return func(spec *api.ConfigurationSpec) { spec.NodeSelector = map[string]string{key: "true"} }
}

// timed logs how long step took.
func timed(t *testing.T, what string, step func()) time.Duration {
	t.Helper()
	began := time.Now()
	step()
	took := time.Since(began)
	t.Logf("%s: %.1f s", what, took.Seconds())
	return took
}
