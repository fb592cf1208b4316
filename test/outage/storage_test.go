//go:build e2e

package outage

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

func TestEtcdDownIsAnOutage(t *testing.T) {
	s := cluster.Serial(t)
	if !lab.Full() {
		s.ChangeAgents(lab.WithFlags(shortTimers()...))
	}
	s.Configure(s.Namespace, 1, lab.Echo("a"))
	waitOffers(s, s, map[string]int{s.Namespace: 1})
	waitHealthy(s, s)
	prepareKill(s)

	restart := s.Disturb("kill", "start", "cp", "etcd")
	began := time.Now()
	since := waitOutage(s, s, "")
	t.Logf("the outage showed after %.0f s", time.Since(began).Seconds())
	// These would have fooled a probe.
	s.Run("kubectl", "get", "--raw", "/")
	s.Run("kubectl", "get", "--raw", "/apis/akri.sh/v0/configurations?resourceVersion=0")
	killAgent(s, func() {})
	waitOffers(s, s, map[string]int{s.Namespace: 1})

	restart()
	waitOutageReported(s, since, "")
	s.WaitAgent()
	waitHealthy(s, s)
}

func TestEtcdRestoredFromAnOlderSnapshot(t *testing.T) {
	s := cluster.Serial(t)
	// This one sleeps through the restore behind a proxy that keeps its watches open, so it sees no failure.
	sleeper := newSide(t, s)
	sleeper.flags = shortTimers()
	f := newFront(sleeper)
	sleeper.start()
	all := []*changes{prepareChanges(s, s, true), prepareChanges(sleeper.Scenario, sleeper, true)}
	snapshot := s.SaveEtcd()
	for _, c := range all {
		c.make()
		c.timeApplied(t)()
	}

	f.holdWatches.Store(true)
	s.Must(sleeper.process.Process.Signal(syscall.SIGSTOP))
	startControllers, restartKubelets := s.RestoreEtcd(snapshot)
	back := time.Now()
	f.holdWatches.Store(false)
	s.Must(sleeper.process.Process.Signal(syscall.SIGCONT))
	startControllers()

	for _, c := range all {
		c.s.Eventually("the old Configurations to be served on "+c.s.Node, func() error {
			if err := c.checkStillServing(); err != nil {
				return err
			}
			_, err := c.instanceOf("deleted")
			if _, gone := c.instanceOf("created"); !apierrors.IsNotFound(gone) {
				return errors.Join(errors.New("an Instance outlives its Configuration"), gone)
			}
			return err
		})
		inTime(t, "restored, "+c.s.Node, time.Since(back), afterReturn)
	}
	if !regexp.MustCompile("gone back in time|contradicts a watch").MatchString(sleeper.AgentLog()) {
		t.Error("the agent whose watches stayed open did not say that storage was restored")
	}
	for _, c := range all {
		c.checkUntouched(t)
		c.make()
		c.timeApplied(t)()
	}
	restartKubelets()
	for _, node := range []string{lab.Node1, lab.Node2} {
		waitHealthy(s.On(node), s.On(node))
	}
}

func TestCRDsDeletedAndCreatedAgain(t *testing.T) {
	s := cluster.Serial(t)
	s.Configure(s.Namespace, 1, lab.Echo("a"))
	instance := instanceName(s, s.Namespace, "a")
	holder := s.RunPod("holder", lab.Requests{"akri.sh/" + instance: 1})
	waitClaims(s, instance, 1)
	late := newSide(t, s)

	crds := s.Root + "/deploy/crds"
	install := s.Undo(func() error {
		_, applyErr := s.Command("kubectl", "apply", "-f", crds)
		_, err := s.Command("kubectl", "wait", "--for=condition=Established", "-f", crds)
		return errors.Join(applyErr, err)
	})
	s.Run("kubectl", "label", "-f", crds, "akri.sh/keep-")
	s.Run("kubectl", "delete", "-f", crds)
	late.start()
	waitOutage(late.Scenario, late, "CRD configurations.akri.sh is not installed")
	s.Eventually("the DaemonSet's agent to miss a CRD", func() error {
		if _, body, err := s.AgentGet("/readyz?verbose"); !strings.Contains(body, "is not installed") {
			return errors.Join(errors.New(body), err)
		}
		return nil
	})
	s.Undisturbed(holder)

	install()
	back := time.Now()
	s.Configure(s.Namespace, 2, lab.Echo("a"))
	late.Configure(late.Namespace+"-late", 1, lab.Echo("a"))
	// The holder still has one of the two slots.
	waitOffers(s, s, map[string]int{s.Namespace: 1})
	waitClaims(s, instance, 1)
	waitOffers(late.Scenario, late, map[string]int{late.Namespace + "-late": 1})
	inTime(t, "CRDs created again", time.Since(back), afterReturn)
	waitReport(s, s.Namespace, api.ReasonDevicesFound)
	waitHealthy(s, s)
	s.Undisturbed(holder)
}

func TestAnUndecodableObjectStallsNothing(t *testing.T) {
	s := cluster.Serial(t)
	bad, after := s.Namespace+"-bad", s.Namespace+"-later"
	s.Configure(bad, 1, lab.Echo("a"))
	s.Configurations().Wait(bad, "to be named", func(c *api.Configuration) bool { return c.Status.ResourceName != "" })

	// The schema would refuse this, as an older one might not have.
	key := fmt.Sprintf("/registry/akri.sh/configurations/%s/%s", s.Namespace, bad)
	stored := s.Etcdctl("get", key, "--print-value-only")
	s.Etcdctl("put", key, strings.Replace(stored, `"capacity":1`, `"capacity":"many"`, 1))
	s.Configure(after, 2, lab.Echo("a"))
	waitOffers(s, s, map[string]int{bad: 1, after: 2})
	if report := waitReport(s, bad, api.ReasonInvalid); !strings.Contains(report.Message, "capacity") {
		t.Errorf("the report does not name the field: %s", report.Message)
	}

	// A new agent meets it in a list.
	late := newSide(t, s)
	late.Configure(after+"-still", 1, lab.Echo("a"))
	late.start()
	waitOffers(late.Scenario, late, map[string]int{after + "-still": 1})
}
