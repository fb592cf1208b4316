//go:build e2e

package bench

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/testkit/kubelettest"
	"github.com/petiole/petiole/test/lab"
)

const (
	apiServer = "https://10.77.0.1:6443"
	// noServer is a closed port of the lab's own host.
	noServer = "https://10.77.0.1:1"
)

// node is one plugin's process, with a recording kubelet and a Node of its own on the real API server.
type node struct {
	*lab.Scenario
	process
	t       *testing.T
	who     plugin
	dir     string
	kubelet *kubelettest.Kubelet
	token   string

	// These take effect at start.
	server, hostRoot string
	resources        int
	env, flags       []string

	// stop ends the process, if one runs.
	stop func()
}

func newNode(t *testing.T, s *lab.Scenario, who plugin) *node {
	s = s.In(t)
	n := &node{
		Scenario: s.InNewNamespace().On("bench-" + strings.ToLower(rand.Text()[:6])), t: t, who: who, dir: t.TempDir(),
		server: apiServer, hostRoot: "/", resources: 1, stop: func() {},
	}
	var err error
	n.kubelet, err = kubelettest.Start(kubelettest.Options{})
	s.Must(err)
	n.kubelet.AddPod(n.key("agent"))
	n.token = register(s, n.Node)
	t.Cleanup(func() {
		n.stop()
		if err := n.kubelet.Close(); err != nil {
			t.Error(err)
		}
		if log, _ := os.ReadFile(filepath.Join(n.dir, "log")); t.Failed() {
			t.Logf("%s", log[max(0, len(log)-4000):])
		}
	})
	return n
}

// register makes a Node that has no kubelet, and returns the token of an agent's pod on it. So the
// admission policies cost what they do in a cluster. Without the label kubernetes.io/os, the
// DaemonSet leaves the Node alone.
func register(s *lab.Scenario, name string) string {
	core := s.Kube.CoreV1()
	_, err := core.Nodes().Create(s.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name}},
	}, metav1.CreateOptions{})
	s.Must(err)
	s.Cleanup(func() error { return core.Nodes().Delete(s.Context(), name, metav1.DeleteOptions{}) })
	pod, err := core.Pods(lab.AgentNamespace).Create(s.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PodSpec{
			NodeName: name, ServiceAccountName: lab.AgentName, Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			Containers: []corev1.Container{lab.Container("main", "true", nil)},
		},
	}, metav1.CreateOptions{})
	s.Must(err)
	s.Cleanup(func() error { return core.Pods(pod.Namespace).Delete(s.Context(), name, *metav1.NewDeleteOptions(0)) })
	token, err := core.ServiceAccounts(pod.Namespace).CreateToken(s.Context(), lab.AgentName, &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: name, UID: pod.UID}},
	}, metav1.CreateOptions{})
	s.Must(err)
	return token.Status.Token
}

// roomForAThousand gives each of 1,000 devices a resource of its own, which the default budget would not.
const roomForAThousand = "--max-resources=1400"

func (n *node) commandLine() []string {
	if n.who == other {
		// It finds the recording kubelet at the usual path, in mounts of its own.
		return []string{"unshare", "--mount", "sh", "-ec",
			`mount -t tmpfs none /var/lib; mkdir -p "$1"; mount --bind "$2" "$1"; exec ` + os.Getenv("PLUGIN"), "sh", lab.PluginDir, n.kubelet.PluginDir()}
	}
	kubeconfig := filepath.Join(n.dir, "kubeconfig")
	n.Must(os.WriteFile(kubeconfig, fmt.Appendf(nil, `
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: agent}}]
clusters: [{name: lab, cluster: {server: %q, certificate-authority: %q}}]
users: [{name: agent, user: {token: %q}}]`, n.server, filepath.Join(n.Dir, "cp", "tls.crt"), n.token), 0o600))
	return append([]string{
		filepath.Join(n.Root, "bin", "agent"), "--node-name", n.Node, "--kubeconfig", kubeconfig, "--host-root", n.hostRoot,
		"--plugin-dir", n.kubelet.PluginDir(), "--pod-resources-dir", n.kubelet.PodResourcesDir(),
		"--state-dir", n.dir, "--cdi-dir", n.dir, "--link-dir", filepath.Join(n.dir, "links"), "--handlers-dir", filepath.Join(n.dir, "handlers"),
		roomForAThousand,
	}, n.flags...)
}

// start runs the plugin in the control plane's network, and returns when it was started.
func (n *node) start() time.Time {
	log, err := os.Create(filepath.Join(n.dir, "log"))
	n.Must(err)
	defer log.Close()
	command := exec.Command("nsenter", append([]string{"--net=/run/netns/lab-cp"}, n.commandLine()...)...)
	command.Dir, command.Stdout, command.Stderr = n.Root, log, log
	command.Env = slices.Concat([]string{"PATH=" + os.Getenv("PATH")}, otherEnv(n.resources), n.env)
	began := time.Now()
	n.Must(command.Start())
	n.process = process{n.Scenario, command.Process.Pid}
	n.stop = func() {
		n.stop = func() {}
		_ = command.Process.Signal(syscall.SIGTERM) // It may have ended already.
		defer time.AfterFunc(10*time.Second, func() { _ = command.Process.Kill() }).Stop()
		if err := command.Wait(); err != nil && n.who == petiole {
			n.t.Errorf("the agent ended with %v", err)
		}
	}
	return began
}

// otherEnv tells the other plugin's command line what to offer.
func otherEnv(resources int) []string {
	device := lab.BenchLoopPath
	if resources > 1 { // Nothing is unplugged then.
		device = os.DevNull
	}
	return []string{fmt.Sprint("RESOURCES=", resources), "DEVICE=" + device}
}

func (n *node) wait(what string, condition func() bool) {
	n.t.Helper()
	ctx, cancel := context.WithTimeout(n.t.Context(), 2*lab.Patience)
	defer cancel()
	if n.kubelet.Wait(ctx, condition) != nil {
		n.t.Fatalf("gave up waiting for %s; %d resources are connected", what, len(n.kubelet.Resources()))
	}
}

// listed waits for a list that has that many healthy IDs, and returns how long after since it came.
func (n *node) listed(resource string, healthy int, since time.Time) (took time.Duration) {
	n.t.Helper()
	n.wait(fmt.Sprintf("%d of %s", healthy, resource), func() bool {
		for _, list := range slices.Backward(n.kubelet.Lists(resource)) {
			if list.At.Before(since) {
				break
			}
			if int(count(list.Devices, isHealthy)) == healthy {
				took = list.At.Sub(since)
			}
		}
		return took > 0
	})
	return took
}

// allListed waits until that many resources have sent a list with a healthy ID, and returns how long
// after since each did. It looks seldom, since looking costs the processors that the plugin needs.
func (n *node) allListed(resources int, since time.Time) map[string]time.Duration {
	n.t.Helper()
	took := map[string]time.Duration{}
	n.Eventually(fmt.Sprint(resources, " resources"), func() error {
		for _, name := range n.kubelet.Resources() {
			for _, list := range n.kubelet.Lists(name) {
				if took[name] == 0 && list.At.After(since) && slices.ContainsFunc(list.Devices, isHealthy) {
					took[name] = list.At.Sub(since)
				}
			}
		}
		if len(took) < resources {
			return fmt.Errorf("%d have a device", len(took))
		}
		return nil
	})
	return took
}

// requests returns what the agent asked of the API server in a span of time.
func (n *node) requests(from, to time.Time) []request {
	return slices.DeleteFunc(requests(n.Scenario, from, to), func(r request) bool { return r.node() != n.Node })
}
