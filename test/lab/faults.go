//go:build e2e

package lab

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"
)

// StateFile is where a node's agent saves its state.
const StateFile = "/var/lib/petiole/state.json"

// Full reports whether the tests run with their full counts and deadlines.
func Full() bool { return Rounds(2) > 1 }

// Undo returns a function that runs undo once, and runs it when the test ends if nothing else has.
func (s *Scenario) Undo(undo func() error) func() {
	once := sync.OnceValue(undo)
	s.Cleanup(once)
	return func() { s.t.Helper(); s.Must(once()) }
}

// Disturb runs a command of hack/lab, and returns a function that runs its opposite.
func (s *Scenario) Disturb(command, opposite string, args ...string) (undo func()) {
	s.t.Helper()
	s.need(ownNode)
	s.Run(append([]string{command}, args...)...)
	return s.Undo(func() error {
		if _, err := s.Command(append([]string{opposite}, args...)...); err != nil {
			return err
		}
		return poll(s.apiReady)
	})
}

// WaitAPI waits until the API server is ready, and can list Configurations.
func (s *Scenario) WaitAPI() {
	s.t.Helper()
	s.Eventually("the API server", s.apiReady)
}

func (l *Lab) apiReady() error {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	_, err := l.Dynamic.Resource(Resource("configurations")).List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return err
	}
	return l.Kube.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
}

// Filter applies nftables rules to a hook of a host, such as "output", until undo.
func (s *Scenario) Filter(host, hook string, rules ...string) (undo func()) {
	s.t.Helper()
	table := fmt.Sprint("ip fault", time.Now().UnixNano())
	script := fmt.Sprintf("add table %s; add chain %[1]s c { type filter hook %s priority 0; }", table, hook)
	for _, rule := range rules {
		script += fmt.Sprintf("; add rule %s c %s", table, rule)
	}
	s.Run("exec", host, "nft", script)
	return s.Undo(func() error {
		_, err := s.Command("exec", host, "nft", "delete table "+table)
		return err
	})
}

// Refuse resets the node's connections to the API server, open ones and new ones, until undo.
func (s *Scenario) Refuse() (undo func()) {
	s.t.Helper()
	s.need(ownNode)
	address := "10.77.0.1" + strings.TrimPrefix(s.Node, "node")
	incoming := s.Filter("cp", "input", "ip saddr "+address+" tcp dport 6443 reject with tcp reset")
	// Or an open watch would deliver one more event.
	outgoing := s.Filter("cp", "output", "ip daddr "+address+" tcp sport 6443 tcp flags & rst == 0 drop")
	return func() { outgoing(); incoming() }
}

// ExpectRestart allows the agent's container one more restart. It needs the API server.
func (s *Scenario) ExpectRestart() {
	s.t.Helper()
	s.need(ownNode)
	pod := s.AgentPod()
	s.restarts.Store(pod.UID, s.expectedRestarts(pod.UID)+1)
}

// WaitAgent waits until the agent is ready, and its pod shows the restarts that the test has caused.
// It returns how many more there were.
func (s *Scenario) WaitAgent() (unexpected int32) {
	s.t.Helper()
	s.Eventually("the agent on "+s.Node, func() error {
		pod, err := s.agentPod(s.Node)
		if err != nil {
			return err
		}
		unexpected = Restarts(pod) - s.expectedRestarts(pod.UID)
		if unexpected < 0 || pod.DeletionTimestamp != nil || !Running(pod) {
			return errors.New("it has not started again: " + describe(pod))
		}
		if status, body, err := s.AgentGet("/readyz"); status != http.StatusOK {
			return errors.Join(fmt.Errorf("%d %s", status, body), err)
		}
		s.restarts.Store(pod.UID, Restarts(pod))
		return nil
	})
	return unexpected
}

// SendAgent sends a signal to the agent's process, without the API server and without waiting.
func (s *Scenario) SendAgent(signal string) error {
	_, err := s.Send("agent", signal)
	return err
}

// Send is SendAgent for the node's running container of that name. It returns the container's ID.
func (s *Scenario) Send(container, signal string) (string, error) {
	s.need(ownNode)
	ids, err := s.Command("exec", s.Node, "ctr", "-n", "k8s.io", "containers", "ls", "-q", `labels."io.kubernetes.container.name"==`+container)
	for id := range strings.FieldsSeq(ids) { // Those of earlier runs have no process.
		if err = s.SendTo(id, signal); err == nil {
			return id, nil
		}
	}
	return "", errors.Join(fmt.Errorf("no %s runs on %s", container, s.Node), err)
}

// SendTo sends a signal to one of the node's containers, by its ID.
func (s *Scenario) SendTo(id, signal string) error {
	_, err := s.Command("exec", s.Node, "ctr", "-n", "k8s.io", "tasks", "kill", "--signal", signal, id)
	return err
}

// ReplaceAgent deletes the agent's pod, and waits for the next. The kubelet restarts a container at
// once only the first time, so a test that kills the agent starts with this.
func (s *Scenario) ReplaceAgent() {
	s.t.Helper()
	s.need(ownNode)
	s.Must(s.Kube.CoreV1().Pods(AgentNamespace).Delete(s.Context(), s.AgentPod().Name, metav1.DeleteOptions{}))
	if restarts := s.WaitAgent(); restarts > 0 {
		s.t.Errorf("the new agent restarted %d times", restarts)
	}
}

// TearStateFile cuts the node's state file in half, and returns what is left.
func (s *Scenario) TearStateFile() []byte {
	s.t.Helper()
	whole, err := os.ReadFile(s.Path(s.Node, StateFile))
	s.Must(err)
	s.Must(os.WriteFile(s.Path(s.Node, StateFile), whole[:len(whole)/2], 0o600))
	return whole[:len(whole)/2]
}

// Offered asks the node's kubelet for the healthy IDs of the resources that are named after the
// scenario's namespace. It needs no API server.
func (s *Scenario) Offered() (map[string][]string, error) {
	socket := "unix://" + s.Path(s.Node, PodResourcesDir+"/kubelet.sock")
	conn, err := grpc.NewClient(socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(s.Context(), 5*time.Second)
	defer cancel()
	answer, err := podresources.NewPodResourcesListerClient(conn).GetAllocatableResources(ctx, &podresources.AllocatableResourcesRequest{})
	offered := map[string][]string{}
	for _, devices := range answer.GetDevices() {
		if name := devices.GetResourceName(); strings.Contains(name, s.Namespace) {
			offered[name] = slices.Sorted(slices.Values(append(offered[name], devices.GetDeviceIds()...)))
		}
	}
	return offered, err
}
