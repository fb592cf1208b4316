//go:build e2e

package controller

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/test/lab"
)

// prometheusAddress is in the network of node1.
const prometheusAddress = "127.0.0.1:19090"

// prometheus is a real one, which scrapes the agent and the controller on node1.
type prometheus struct {
	s      *lab.Scenario
	client http.Client
}

// startPrometheus loads the shipped rules, with seconds for their waits of minutes.
func startPrometheus(t *testing.T, s *lab.Scenario) *prometheus {
	program := filepath.Join(cmp.Or(os.Getenv("PETIOLE_PEERS"), "/var/tmp/petiole-peers"), "prometheus/usr/bin/prometheus")
	if _, err := os.Stat(program); err != nil {
		t.Fatalf("run hack/install-peers: %v", err)
	}
	rules, err := os.ReadFile(s.Root + "/deploy/chart/alerts.yaml")
	s.Must(err)
	rules = regexp.MustCompile(`(for: \d+|\[2)m`).ReplaceAll(rules, []byte("${1}s"))

	// These are the labels that the chart's PodMonitors give.
	config := "global: {scrape_interval: 1s, evaluation_interval: 1s}\nrule_files: [rules.yaml]\nscrape_configs:\n"
	for name, labels := range map[string]string{"petiole-agent": ", node: " + lab.Node1, "petiole-controller": ""} {
		pods, err := s.Kube.CoreV1().Pods(lab.AgentNamespace).List(s.Context(), metav1.ListOptions{
			LabelSelector: "app.kubernetes.io/name=" + name, FieldSelector: "spec.nodeName=" + lab.Node1,
		})
		s.Must(err)
		if len(pods.Items) != 1 {
			t.Fatalf("%s has %d pods on node1", name, len(pods.Items))
		}
		pod := pods.Items[0]
		config += fmt.Sprintf("- {job_name: %s, static_configs: [{targets: ['%s:%d'], labels: {namespace: %s, pod: %s%s}}]}\n",
			name, pod.Status.PodIP, pod.Spec.Containers[0].Ports[0].ContainerPort, pod.Namespace, pod.Name, labels)
	}
	directory := t.TempDir()
	s.Must(os.WriteFile(directory+"/rules.yaml", rules, 0o600))
	s.Must(os.WriteFile(directory+"/config.yaml", []byte(config), 0o600))
	command := exec.CommandContext(t.Context(), "ip", "netns", "exec", "lab-"+lab.Node1, program, "--log.level=warn",
		"--config.file="+directory+"/config.yaml", "--storage.tsdb.path="+directory+"/data", "--web.listen-address="+prometheusAddress)
	command.Stderr = t.Output()
	s.Must(command.Start())
	t.Cleanup(func() { _ = command.Wait() }) // The test's context has killed it.
	return &prometheus{s, http.Client{Timeout: lab.Patience, Transport: &http.Transport{DialContext: lab.Dialer(lab.Node1), DisableKeepAlives: true}}}
}

type sample struct {
	Metric map[string]string
	// Value is a time and a number.
	Value [2]json.Number
}

func (p *prometheus) query(expression string) ([]sample, error) {
	response, err := p.client.PostForm("http://"+prometheusAddress+"/api/v1/query", url.Values{"query": {expression}})
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var reply struct {
		Error string
		Data  struct{ Result []sample }
	}
	if err := json.NewDecoder(response.Body).Decode(&reply); err != nil {
		return nil, err
	}
	if reply.Error != "" {
		return nil, fmt.Errorf("%s: %s", expression, reply.Error)
	}
	return reply.Data.Result, nil
}

// wait waits until an expression gives a number of series.
func (p *prometheus) wait(expression string, count int) (samples []sample) {
	p.s.Eventually(fmt.Sprintf("%d series of %s", count, expression), func() (err error) {
		samples, err = p.query(expression)
		if err == nil && len(samples) != count {
			err = fmt.Errorf("there are %v", samples)
		}
		return err
	})
	return samples
}
