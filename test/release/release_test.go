//go:build e2e

// Package release builds two releases from a clone, and installs and upgrades them as a user would.
package release

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

const older, newer = "0.1.0", "0.2.0"

// cluster is set once, before any test runs.
var cluster *lab.Lab

func TestMain(m *testing.M) { os.Exit(lab.MainBare(m, &cluster)) }

// The older release reaches the nodes as an archive, and the newer one through a registry.
func TestReleases(t *testing.T) {
	s := cluster.Bare(t)
	helm := "HELM=" + s.Run("exec", "cp", "sh", "-c", "command -v helm")
	c, r := newClone(t, s), startRegistry(t, s)

	c.tag(older)
	c.must("make", "dist", helm)
	first := c.takeRelease()
	s.Run("load", filepath.Join(first, "petiole-"+older+"-image.tar"))

	c.tag(newer)
	s.Must(r.login(c, password))
	push := sync.OnceValues(func() (string, error) { return c.run("make", "push", helm, "IMAGE="+r.image(), "PLAIN_HTTP=1") })
	go push() //nolint:errcheck // The next call returns the same.
	t.Cleanup(func() { _, _ = push() })

	t.Run("Programs", func(t *testing.T) {
		c := clone{t, t.TempDir(), c.docker}
		c.must("tar", "-xzf", filepath.Join(first, "petiole-"+older+"-linux-"+runtime.GOARCH+".tar.gz"))
		for _, program := range []string{"./agent", "./controller", "./kubectl-petiole"} {
			if got := c.must(program, "--version"); !strings.HasSuffix(got, " "+older+"\n") {
				t.Errorf("%s is %q", program, got)
			}
		}
		if got := c.must("./kubectl_complete-petiole", "valid"); !strings.HasPrefix(got, "validate") {
			t.Errorf("the completion is %q", got)
		}
	})
	t.Run("Chart", func(t *testing.T) {
		s := cluster.Bare(t)
		s.Run("helm", "install", "petiole", filepath.Join(first, "petiole-"+older+".tgz"), "--namespace", lab.AgentNamespace, "--create-namespace")
		waitVersion(s, "petiole.local/petiole", older)
		work := startWork(t, s.InNewNamespace())
		_, err := push()
		s.Must(err)
		s.Run("exec", "cp", "bash", "-o", "pipefail", "-c",
			"helm show crds "+r.chart()+" --version "+newer+" --plain-http | kubectl apply --server-side --force-conflicts -f -")
		s.Run("helm", "upgrade", "petiole", r.chart(), "--version", newer, "--plain-http", "--namespace", lab.AgentNamespace)
		waitVersion(s, r.image(), newer)
		work.checkUndisturbed()
	})
	s.Run("helm", "uninstall", "petiole", "--namespace", lab.AgentNamespace)
	// Nothing that Helm leaves may stand in for what install.yaml lacks.
	s.Run("kubectl", "delete", "namespace", lab.AgentNamespace)
	s.Run("kubectl", "delete", "customresourcedefinitions", "--all")
	_, err := push()
	s.Must(err)

	t.Run("AWrongPassword", func(t *testing.T) {
		s.Must(r.login(c, "wrong"))
		output, err := c.run("go", "run", "./hack/release", "-version", newer, "-image", r.image()+":"+newer, "-plain-http", "push")
		if err == nil || !strings.Contains(output, "docker login "+r.address) {
			t.Errorf("got %v: %s", err, output)
		}
	})
	second := c.takeRelease()
	s.Must(os.RemoveAll(c.dir))

	t.Run("InstallYAML", func(t *testing.T) {
		s := cluster.Bare(t)
		s.Run("kubectl", "apply", "--filename", filepath.Join(second, "install.yaml"))
		waitVersion(s, r.image(), newer)
		work := startWork(t, s.InNewNamespace())
		if lab.Rounds(2) > 1 {
			s.Run("kubectl", "apply", "--filename", filepath.Join(first, "install.yaml"))
			waitVersion(s, "petiole.local/petiole", older)
			work.checkUndisturbed()
		}
		for range 2 {
			if _, err := s.Command("kubectl", "delete", "--filename", filepath.Join(second, "install.yaml")); err == nil || !strings.Contains(err.Error(), "akri.sh/keep") {
				t.Errorf("deleting the CRDs gave %v", err)
			}
		}
		if left := s.Run("kubectl", "--namespace", lab.AgentNamespace, "get", "daemonsets,deployments", "--output", "name"); left != "" {
			t.Errorf("uninstalling left %s", left)
		}
		if kept, err := work.s.Configurations().Get(work.s.Namespace); err != nil || kept.DeletionTimestamp != nil {
			t.Errorf("uninstalling deleted the Configuration: %v", err)
		}
	})
}

// waitVersion waits until a controller and each node's agent and petiole-replug run this release, and nothing else does.
func waitVersion(s *lab.Scenario, repository, version string) {
	s.Eventually("version "+version, func() error {
		pods, err := s.Kube.CoreV1().Pods(lab.AgentNamespace).List(s.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		for _, pod := range pods.Items {
			if lab.Restarts(&pod) > 0 {
				return lab.Final(fmt.Errorf("pod %s has restarted: %+v", pod.Name, pod.Status.ContainerStatuses))
			}
			if image := pod.Spec.Containers[0].Image; image != repository+":"+version || !lab.Running(&pod) || !pod.Status.ContainerStatuses[0].Ready {
				err = errors.Join(err, fmt.Errorf("pod %s has %s: %+v", pod.Name, image, pod.Status.ContainerStatuses))
			}
		}
		if len(pods.Items) != 2*len(s.Nodes)+1 {
			err = errors.Join(err, fmt.Errorf("there are %d pods", len(pods.Items)))
		}
		return err
	})
	for _, node := range s.Nodes {
		s.AgentStatuses().Wait(node, "to report "+version, func(a *api.AgentStatus) bool { return a.Status.Version == version })
	}
}

// work is a device on each node with both slots taken, by a broker and by a bare pod, and a pod that waits for one.
type work struct {
	t *testing.T
	s *lab.Scenario

	device, spare lab.Loop
	resource      string
	pods          []*corev1.Pod
	instances     []*api.Instance
	services      string
}

func startWork(t *testing.T, s *lab.Scenario) *work {
	w := &work{t: t, s: s, device: s.NewLoop().Plug(), spare: s.NewLoop(), resource: "akri.sh/" + s.Namespace}
	s.Configure(s.Namespace, 2, lab.Udev(w.device.Rule(), w.spare.Rule()), lab.WithBrokers(), lab.WithServices,
		func(spec *api.ConfigurationSpec) { spec.NodeSelector = nil })
	w.pods = w.waitBrokers(len(s.Nodes))
	for _, node := range s.Nodes {
		s.On(node).WaitAllocatable(w.resource, 1)
		s.On(node).CreatePod(node, lab.Requests{w.resource: 1})
	}
	for _, node := range s.Nodes {
		w.pods = append(w.pods, s.WaitRunning(node))
	}
	w.open(w.pods...)
	s.CreatePod("waits", lab.Requests{w.resource: 1})
	s.WaitUnschedulable("waits", w.resource)
	for _, instance := range s.Instances().WaitCount(len(s.Nodes)) {
		w.instances = append(w.instances, s.Instances().Wait(instance.Name, "to name both holders", func(i *api.Instance) bool {
			return len(i.Spec.DeviceUsage) == 2 && len(i.Status.Holders) == 2 && i.Status.Holders[0].Pod != "" && i.Status.Holders[1].Pod != ""
		}))
	}
	s.Eventually("the Services", func() error {
		w.services = w.serviceUIDs()
		if len(strings.Fields(w.services)) != len(s.Nodes)+1 {
			return errors.New("there are " + w.services)
		}
		return nil
	})
	return w
}

func (w *work) waitBrokers(count int) (pods []*corev1.Pod) {
	w.s.Eventually("the brokers", func() (err error) { pods, err = w.s.Brokers(w.s.Namespace, count); return err })
	return pods
}

func (w *work) serviceUIDs() string {
	uids, err := w.s.Kubectl("get", "services", "--output", "jsonpath={.items[*].metadata.uid}")
	w.s.Must(err)
	return uids
}

func (w *work) open(pods ...*corev1.Pod) {
	for _, pod := range pods {
		_, err := w.s.Exec(pod.Name, "test -b "+w.device.Path()+" && true < "+w.device.Path())
		w.s.Must(err)
	}
}

func (w *work) checkUndisturbed() {
	t, s := w.t, w.s
	s.WaitUnschedulable("waits", w.resource)
	s.DeletePod("waits")

	// New brokers show that the new agents and the new controller have all been over this Configuration.
	w.spare.Plug()
	w.waitBrokers(2 * len(s.Nodes))

	s.Undisturbed(w.pods...)
	w.open(w.pods...)
	for _, before := range w.pods {
		if now := s.WaitRunning(before.Name); now.UID != before.UID || lab.Restarts(now) > 0 {
			t.Errorf("pod %s was replaced or restarted", before.Name)
		}
	}
	for _, before := range w.instances {
		now, err := s.Instances().Get(before.Name)
		s.Must(err)
		if now.UID != before.UID || !reflect.DeepEqual(now.Spec, before.Spec) || !reflect.DeepEqual(now.Status, before.Status) {
			t.Errorf("the Instance was\n%+v\nand is\n%+v", before, now)
		}
	}
	now := w.serviceUIDs()
	for uid := range strings.FieldsSeq(w.services) {
		if !strings.Contains(now, uid) {
			t.Errorf("the Service %s is gone", uid)
		}
	}

	// The new agent frees a slot that the old one granted. Only then are there two for one pod.
	s.DeletePod(s.Node)
	s.Instances().Wait(w.instanceOn(s.Node), "to have a free slot", func(i *api.Instance) bool { return len(i.Spec.DeviceUsage) == 1 })
	w.open(s.RunPod("next", lab.Requests{w.resource: 2}))
}

func (w *work) instanceOn(node string) string {
	for _, instance := range w.instances {
		if instance.Spec.Nodes[0] == node {
			return instance.Name
		}
	}
	return ""
}
