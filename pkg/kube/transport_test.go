package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/pkg/api"
)

func writeFile(t *testing.T, path, content string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// throughKubeconfig connects over real sockets, by way of an edited kubeconfig file.
func throughKubeconfig(t *testing.T, server *apitest.Server, edit func(*clientcmdapi.Cluster, *clientcmdapi.AuthInfo)) *fixture {
	t.Helper()
	path := server.Kubeconfig()
	file := clientcmd.GetConfigFromFileOrDie(path)
	file.AuthInfos["test"], file.Contexts["test"].AuthInfo = &clientcmdapi.AuthInfo{}, "test"
	edit(file.Clusters["test"], file.AuthInfos["test"])
	if err := clientcmd.WriteToFile(*file, path); err != nil {
		t.Fatal(err)
	}
	config, err := LoadConfig(path)
	if err != nil {
		t.Fatal(err)
	}
	return connect(t, server, config)
}

func plugin(script string) *clientcmdapi.ExecConfig {
	return &clientcmdapi.ExecConfig{
		APIVersion: "client.authentication.k8s.io/v1", InteractiveMode: clientcmdapi.NeverExecInteractiveMode,
		Command: "sh", Args: []string{"-c", script},
	}
}

const printCredential = `echo '{"apiVersion":"client.authentication.k8s.io/v1","kind":"ExecCredential","status":{"token":"from-plugin"}}'`

// newProxy tunnels to one server alone, whatever address it is asked for.
func newProxy(t *testing.T, target string) string {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		far, err := net.Dial("tcp", target)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		defer far.Close()
		near, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		fmt.Fprint(near, "HTTP/1.1 200 OK\r\n\r\n")
		var copying sync.WaitGroup
		copying.Go(func() { _, _ = io.Copy(near, far); _ = near.Close() })
		_, _ = io.Copy(far, near)
		_ = far.Close()
		copying.Wait()
	}))
	t.Cleanup(proxy.Close)
	return proxy.URL
}

func TestProxyTLSAndPluginHoldForEveryRequest(t *testing.T) {
	server := apitest.New(t, apitest.Options{})
	server.RequireToken("from-plugin")
	// Asked directly, this address answers in plain HTTP, so only the tunnel can succeed.
	proxy := newProxy(t, strings.TrimPrefix(server.Config().Host, "https://"))
	f := throughKubeconfig(t, server, func(cluster *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) {
		cluster.Server, cluster.ProxyURL = strings.Replace(proxy, "http:", "https:", 1), proxy
		user.Exec = plugin(printCredential)
	})
	done := make(chan struct{}, 3)
	probe, err := NewProbe(f.client, ProbeOptions{OnChange: func(Availability) { done <- struct{}{} }})
	f.must(err)
	f.start(probe.Run)
	f.start(func(ctx context.Context) {
		f.client.Configurations().Watch(ctx, Selector{}, func(Event[api.Configuration]) { done <- struct{}{} })
	})
	for step := range 3 {
		if step == 2 {
			_, err = f.client.Configurations().Create(t.Context(), configuration("a", 1))
			f.must(err)
		}
		select {
		case <-done:
		case <-time.After(time.Minute):
			t.Fatalf("stuck at step %d: %v", step, f.log.all())
		}
	}
	equal(t, "log lines", len(f.log.all()), 0)
}

func TestAWrongServerNameIsRefused(t *testing.T) {
	f := throughKubeconfig(t, apitest.New(t, apitest.Options{}), func(cluster *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) {
		cluster.TLSServerName = "another.invalid"
	})
	_, err := f.client.Pods().List(t.Context(), Selector{})
	equal(t, "failure", classify(err), failureCertificate)
}

func TestAHungPluginDoesNotHoldTheCaller(t *testing.T) {
	release := filepath.Join(t.TempDir(), "release")
	f := throughKubeconfig(t, apitest.New(t, apitest.Options{}), func(_ *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) {
		user.Exec = plugin(fmt.Sprintf("until [ -e '%s' ]; do sleep 0.05; done; %s", release, printCredential))
	})
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := f.client.Pods().List(ctx, Selector{})
	equal(t, "timed out", errors.Is(err, context.DeadlineExceeded), true)
	writeFile(t, release, "")
	_, err = f.client.Pods().List(t.Context(), Selector{})
	f.must(err)
}

func TestARotatedTokenIsUsedAtOnce(t *testing.T) {
	server, path := apitest.New(t, apitest.Options{}), writeFile(t, filepath.Join(t.TempDir(), "token"), "old-secret")
	f := throughKubeconfig(t, server, func(_ *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) { user.TokenFile = path })
	create := func(name string) error {
		_, err := f.client.Configurations().Create(t.Context(), configuration(name, 1))
		return err
	}
	server.RequireToken("old-secret")
	f.must(create("a"))
	server.RequireToken("new-secret")
	equal(t, "failure", classify(create("b")), failureUnauthorized)
	equal(t, "requests", server.Count(apitest.Match{}), 2)
	writeFile(t, path, "\ufeffnew-secret\r\n")
	f.must(create("b"))
}

func TestLoadConfigNamesTheCause(t *testing.T) {
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	_, err := LoadConfig("")
	mentions(t, err, "no kubeconfig was given")
	path := filepath.Join(t.TempDir(), "kubeconfig")
	_, err = LoadConfig(path)
	mentions(t, err, path)
	for _, content := range []string{"", "clusters: ["} {
		_, err = LoadConfig(writeFile(t, path, content))
		mentions(t, err, path)
	}
}
