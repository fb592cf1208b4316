//go:build e2e

package outage

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/petiole/petiole/internal/testkit/kubelettest"
	"github.com/petiole/petiole/pkg/kube"
	"github.com/petiole/petiole/test/lab"
)

const apiHost, apiAddress = "10.77.0.1", "10.77.0.1:6443"

// side is an agent process beside the DaemonSet's, so that many faults can run at once. It has the
// real API server, and a Node, a service account and a stand-in kubelet of its own.
type side struct {
	*lab.Scenario
	t       *testing.T
	dir     string
	kubelet *kubelettest.Kubelet
	// ip is its own loopback address in the control plane's network, which its proxy shares.
	ip string

	// These take effect at start.
	server, proxyURL string
	http1            bool
	flags            []string

	process *exec.Cmd
	exited  chan error
}

func newSide(t *testing.T, s *lab.Scenario) *side {
	var octets [3]byte
	_, _ = rand.Read(octets[:]) // It never fails.
	a := &side{
		Scenario: s.On("side-" + strings.ToLower(rand.Text()[:6])), t: t, dir: t.TempDir(), server: apiAddress, flags: timers(),
		ip: net.IPv4(127, 1+octets[0]%250, octets[1], octets[2]).String(),
	}
	var err error
	a.kubelet, err = kubelettest.Start(kubelettest.Options{})
	s.Must(err)
	s.Cleanup(a.kubelet.Close)

	// Without the label kubernetes.io/os, the DaemonSet leaves this Node alone.
	named := metav1.ObjectMeta{Name: a.Node, Labels: map[string]string{corev1.LabelHostname: a.Node}}
	_, err = s.Kube.CoreV1().Nodes().Create(s.Context(), &corev1.Node{ObjectMeta: named}, metav1.CreateOptions{})
	s.Must(err)
	s.Cleanup(func() error { return s.Kube.CoreV1().Nodes().Delete(s.Context(), a.Node, metav1.DeleteOptions{}) })
	_, err = s.Kube.CoreV1().ServiceAccounts(s.Namespace).Create(s.Context(), &corev1.ServiceAccount{ObjectMeta: named}, metav1.CreateOptions{})
	s.Must(err)
	a.grantRights()
	a.issueToken()
	return a
}

func (a *side) grantRights() {
	node, err := a.Kube.CoreV1().Nodes().Get(a.Context(), a.Node, metav1.GetOptions{})
	a.Must(err)
	_, err = a.Kube.RbacV1().ClusterRoleBindings().Create(a.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: a.Node, OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: a.Node, UID: node.UID}}},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: lab.AgentName},
		Subjects:   []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: a.Namespace, Name: a.Node}},
	}, metav1.CreateOptions{})
	a.Must(err)
}

func (a *side) withdrawRights() {
	a.Must(a.Kube.RbacV1().ClusterRoleBindings().Delete(a.Context(), a.Node, metav1.DeleteOptions{}))
}

// issueToken binds the token to a Secret, so that it can be revoked.
func (a *side) issueToken() {
	secret, err := a.Kube.CoreV1().Secrets(a.Namespace).Create(a.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: a.Node}}, metav1.CreateOptions{})
	a.Must(err)
	token, err := a.Kube.CoreV1().ServiceAccounts(a.Namespace).CreateToken(a.Context(), a.Node, &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Secret", Name: a.Node, UID: secret.UID}},
	}, metav1.CreateOptions{})
	a.Must(err)
	a.Must(os.WriteFile(a.dir+"/token", []byte(token.Status.Token), 0o600))
}

func (a *side) revokeToken() {
	a.Must(a.Kube.CoreV1().Secrets(a.Namespace).Delete(a.Context(), a.Node, metav1.DeleteOptions{}))
}

func (a *side) kubeconfig() string {
	a.Must(os.WriteFile(a.dir+"/kubeconfig", fmt.Appendf(nil, `
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: lab}}]
clusters: [{name: lab, cluster: {server: %q, proxy-url: %q, tls-server-name: %q, certificate-authority: %q}}]
users: [{name: lab, user: {tokenFile: %q}}]
`, "https://"+a.server, a.proxyURL, apiHost, a.Dir+"/cp/tls.crt", a.dir+"/token"), 0o600))
	return a.dir + "/kubeconfig"
}

// client has the agent's credentials, and goes straight to the API server.
func (a *side) client() *kube.Client {
	config := rest.AnonymousClientConfig(a.Config)
	config.BearerTokenFile, config.Timeout = a.dir+"/token", 0
	client, err := kube.NewClient(config, slog.New(slog.DiscardHandler))
	a.Must(err)
	a.t.Cleanup(client.Close)
	return client
}

// agentProgram is the one in the image.
func (a *side) start() {
	log, err := os.OpenFile(a.dir+"/log", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	a.Must(err)
	defer log.Close()
	process := exec.Command("nsenter", slices.Concat([]string{
		"--net=/run/netns/lab-cp", a.AgentProgram(), "--node-name", a.Node, "--kubeconfig", a.kubeconfig(),
		"--plugin-dir", a.kubelet.PluginDir(), "--pod-resources-dir", a.kubelet.PodResourcesDir(),
		"--state-dir", a.dir + "/state", "--link-dir", a.dir + "/links", "--cdi-dir=", "--host-root", a.dir, "--handlers-dir=", "--listen", a.ip + ":9743",
	}, a.flags)...)
	process.Stdout, process.Stderr, process.Env = log, log, []string{}
	if a.http1 {
		process.Env = []string{"DISABLE_HTTP2=1"}
	}
	process.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	a.Must(process.Start())
	if a.process == nil {
		a.Cleanup(a.finish)
	}
	exited := make(chan error, 1)
	a.process, a.exited = process, exited
	go func() { exited <- process.Wait() }()
}

// kill fails if the agent had ended by itself.
func (a *side) kill() error {
	if len(a.exited) > 0 {
		return errors.Join(fmt.Errorf("the agent on %s crashed", a.Node), <-a.exited)
	}
	if err := a.process.Process.Kill(); err != nil {
		return err
	}
	<-a.exited
	return nil
}

func (a *side) finish() error {
	err := a.kill()
	log := a.AgentLog()
	if strings.Contains(strings.ToLower(log), "recovered from a panic") {
		err = cmp.Or(err, fmt.Errorf("the agent on %s panicked", a.Node))
	}
	if err != nil || a.t.Failed() {
		lines := slices.DeleteFunc(strings.Split(log, "\n"), func(line string) bool { return strings.Contains(line, `msg="Configuration `) })
		a.t.Logf("--- the agent on %s\n%s", a.Node, strings.Join(lines[max(0, len(lines)-20):], "\n"))
	}
	return err
}

func (a *side) AgentLog() string {
	log, err := os.ReadFile(a.dir + "/log")
	a.Must(err)
	return string(log)
}

func (a *side) AgentGet(path string) (int, string, error) {
	client := http.Client{Timeout: lab.Patience, Transport: &http.Transport{DialContext: lab.Dialer("cp"), DisableKeepAlives: true}}
	response, err := client.Get("http://" + a.ip + ":9743" + path)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return response.StatusCode, string(body), err
}

func (a *side) Offered() (map[string][]string, error) {
	offered := map[string][]string{}
	for _, resource := range a.kubelet.Resources() {
		offered[resource] = a.kubelet.Healthy(resource)
	}
	return offered, nil
}

func (a *side) Sockets() []string {
	paths, err := filepath.Glob(a.kubelet.PluginDir() + "/petiole-*")
	a.Must(err)
	return paths
}
