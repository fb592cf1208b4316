//go:build e2e

package lab

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const controllerName = "petiole-controller"

// Controller is the running controller, whose pod is on node1.
type Controller struct {
	s *Scenario
	// restarts are those that the test caused.
	restarts int32
}

// StartController runs the controller until the test ends, and waits until it leads. The test fails
// on a panic, and on a restart that it did not cause.
func (s *Scenario) StartController() *Controller {
	s.t.Helper()
	s.need(wholeLab)
	c := &Controller{s: s.On(Node1)}
	s.Must(c.stop()) // An interrupted run may have left one, with an older image.
	s.Cleanup(func() error {
		c.check()
		if s.t.Failed() {
			s.t.Logf("--- the controller\n%s", excerpt(c.Log(), "level=WARN"))
		}
		return c.stop()
	})
	s.Must(c.scale(1))
	c.WaitLeading()
	return c
}

func (c *Controller) scale(replicas int) error {
	patch := fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, replicas)
	_, err := c.s.Kube.AppsV1().Deployments(AgentNamespace).Patch(c.s.Context(), controllerName, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

func (c *Controller) stop() error {
	if err := c.scale(0); err != nil {
		return err
	}
	return poll(func() error {
		pods, err := c.pods()
		if len(pods) > 0 {
			return errors.New("the controller's pod is still there")
		}
		return err
	})
}

func (c *Controller) pods() ([]corev1.Pod, error) {
	list, err := c.s.Kube.CoreV1().Pods(AgentNamespace).List(c.s.Context(), metav1.ListOptions{LabelSelector: "app.kubernetes.io/name=" + controllerName})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

func (c *Controller) pod() (*corev1.Pod, error) {
	pods, err := c.pods()
	if len(pods) != 1 {
		return nil, errors.Join(fmt.Errorf("the controller has %d pods", len(pods)), err)
	}
	if !Running(&pods[0]) || Restarts(&pods[0]) < c.restarts {
		return nil, errors.New("the controller has not started: " + describe(&pods[0]))
	}
	return &pods[0], nil
}

// check fails the test if the controller has panicked, or restarted by itself.
func (c *Controller) check() {
	t := c.s.t
	t.Helper()
	var pod *corev1.Pod
	if err := poll(func() (err error) { pod, err = c.pod(); return err }); err != nil {
		t.Error(err)
		return
	}
	// Unlike the metric, the log covers the run before a kill too.
	crashes := int(Restarts(pod)-c.restarts) + strings.Count(c.Log(), "recovered from a panic")
	if crashes > 0 {
		t.Errorf("the controller panicked or restarted %d times: %s", crashes, describe(pod))
	}
}

// Log returns the output of the controller's last runs. It needs no API server.
func (c *Controller) Log() string {
	paths, _ := filepath.Glob(c.s.Path(Node1, "/var/log/pods/"+AgentNamespace+"_"+controllerName+"-*/controller/*.log"))
	var log strings.Builder
	for _, path := range paths {
		data, _ := os.ReadFile(path) // The kubelet removes an old pod's log at any time.
		log.Write(data)
	}
	return log.String()
}

// Metrics returns a function that scrapes the present pod, and needs no API server. That function
// fails unless each of the series, written as name{labels} value, is there.
func (c *Controller) Metrics() (has func(series ...string) error) {
	c.s.t.Helper()
	var pod *corev1.Pod
	c.s.Eventually("the controller", func() (err error) { pod, err = c.pod(); return err })
	client := http.Client{Timeout: Patience, Transport: &http.Transport{DialContext: Dialer(Node1), DisableKeepAlives: true}}
	return func(series ...string) error {
		response, err := client.Get("http://" + pod.Status.PodIP + ":9744/metrics")
		if err != nil {
			return err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		for _, line := range series {
			if !strings.Contains(string(body), "\n"+line+"\n") {
				err = errors.Join(err, errors.New("the controller does not export "+line))
			}
		}
		return err
	}
}

// WaitMetrics waits until the controller exports each of the series.
func (c *Controller) WaitMetrics(s *Scenario, series ...string) {
	s.t.Helper()
	has := (&Controller{s: s, restarts: c.restarts}).Metrics()
	s.Eventually("the controller's metrics", func() error { return has(series...) })
}

// WaitLeading waits until the controller holds the lease.
func (c *Controller) WaitLeading() {
	c.s.t.Helper()
	c.WaitMetrics(c.s, "petiole_leader 1")
}

// StopDuring runs step while there is no controller, and then waits until a new one leads.
func (c *Controller) StopDuring(step func()) {
	c.s.t.Helper()
	c.s.Must(c.stop())
	step()
	c.restarts = 0
	c.s.Must(c.scale(1))
	c.WaitLeading()
}

// Killer returns a function that ends the controller with SIGKILL, and does not wait. A pod that has
// restarted before is replaced first, or the kubelet's back-off would grow to minutes.
func (c *Controller) Killer() (kill func()) {
	c.s.t.Helper()
	if c.restarts > 0 {
		c.StopDuring(func() {})
	}
	pod, err := c.pod()
	c.s.Must(err)
	id := strings.TrimPrefix(pod.Status.ContainerStatuses[0].ContainerID, "containerd://")
	return func() {
		c.restarts++
		c.s.Must(c.s.SendTo(id, "SIGKILL"))
	}
}

// Owning is Disruptive on another node, for a caller that keeps other tests off that node itself.
func (l *Lab) Owning(t *testing.T, node string) *Scenario {
	t.Helper()
	return l.scenario(t, node, ownNode)
}
