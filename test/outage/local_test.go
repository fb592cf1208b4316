//go:build e2e

package outage

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

func waitSameOffers(s *lab.Scenario, want map[string][]string) {
	s.Eventually("the same resources and IDs", func() error {
		if got, err := s.Offered(); !reflect.DeepEqual(got, want) {
			return errors.Join(fmt.Errorf("they are %v, want %v", got, want), err)
		}
		return nil
	})
}

// offeredOnce returns the kubelet's IDs once that many resources have some, and the pooled one has free.
func offeredOnce(s *lab.Scenario, resources, free int) (offered map[string][]string) {
	s.Eventually(fmt.Sprint(resources, " resources"), func() (err error) {
		offered, err = s.Offered()
		if len(offered) != resources || len(offered["akri.sh/"+s.Namespace]) != free {
			return errors.Join(fmt.Errorf("there are %v", offered), err)
		}
		return nil
	})
	return offered
}

func TestLocalDevicesNeedNoAPIServer(t *testing.T) {
	s := cluster.Disruptive(t)
	held, spare, late := s.NewLoop().Plug(), s.NewLoop().Plug(), s.NewLoop()
	instanceOf := func(loop lab.Loop) string { return instanceName(s, s.Namespace, loop.DevPath()) }
	s.Configure(s.Namespace, 1, lab.Udev(held.Rule(), spare.Rule(), late.Rule()))
	holder := s.RunPod("holder", lab.Requests{"akri.sh/" + instanceOf(held): 1})
	claimed := waitClaims(s, instanceOf(held), 1)
	prepareKill(s)
	before := offeredOnce(s, 3, 1)

	heal := s.Disturb("cut", "heal", s.Node)
	killAgent(s, func() {})
	waitSameOffers(s, before)
	late.Plug()
	before = offeredOnce(s, 4, 2)

	manifests := restartKubeletWithStaticPods(s)
	waitSameOffers(s, before)
	// A static pod is the one kind that starts without the API server.
	script := fmt.Sprintf("test -b %s && true < %[1]s && echo opened; trap 'exit 0' TERM; sleep inf & wait", late.Path())
	manifest, err := json.Marshal(corev1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "static"},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{lab.Container("main", script, lab.Requests{"akri.sh/" + instanceOf(late): 1})}},
	})
	s.Must(err)
	s.Must(os.WriteFile(manifests+"/static.json", manifest, 0o644))
	removeStatic := s.Undo(func() error { return os.Remove(manifests + "/static.json") })
	s.Eventually("the static pod to open the new device", func() error {
		logs, _ := filepath.Glob(s.Path(s.Node, "/var/log/pods/"+s.Namespace+"_static-*/main/0.log"))
		if output, err := os.ReadFile(strings.Join(logs, "")); !bytes.Contains(output, []byte("opened")) {
			return errors.Join(fmt.Errorf("it wrote %q", output), err)
		}
		return nil
	})
	// The kubelet's list has lacked the holder since its restart. Only the spare may be free.
	offeredOnce(s, 4, 1)

	heal()
	waitClaims(s, instanceOf(late), 1)
	removeStatic()
	waitClaims(s, instanceOf(late), 0)
	if after := waitClaims(s, instanceOf(held), 1); after.UID != claimed.UID {
		t.Error("the held device's Instance was replaced")
	}
	s.WaitAgent()
	s.Undisturbed(holder)
}

// restartKubeletWithStaticPods returns the directory for their manifests.
func restartKubeletWithStaticPods(s *lab.Scenario) string {
	const manifests = lab.FixtureRoot + "/manifests"
	path := filepath.Join(s.Dir, s.Node, "kubelet.cmd")
	usual, err := os.ReadFile(path)
	s.Must(errors.Join(err, os.MkdirAll(s.Path(s.Node, manifests), 0o755)))
	s.Must(os.WriteFile(path, fmt.Appendf(nil, "%s --pod-manifest-path %s", bytes.TrimSpace(usual), manifests), 0o644))
	defer s.Undo(func() error { return os.WriteFile(path, usual, 0o644) })()
	s.Disturb("kill", "start", s.Node, "kubelet")()
	return s.Path(s.Node, manifests)
}

func TestAnUnusableStateFileIsSetAside(t *testing.T) {
	s := cluster.Disruptive(t)
	s.Configure(s.Namespace, 1, lab.Echo("plain", "init", "spare"))
	plain, initial := instanceName(s, s.Namespace, "plain"), instanceName(s, s.Namespace, "init")
	s.CreatePod("plain", lab.Requests{"akri.sh/" + plain: 1})
	s.CreatePod("init", nil, func(spec *corev1.PodSpec) {
		spec.InitContainers = []corev1.Container{lab.Container("flash", "true", lab.Requests{"akri.sh/" + initial: 1})}
	})
	pods := []*corev1.Pod{s.WaitRunning("plain"), s.WaitRunning("init")}
	before := offeredOnce(s, 4, 1)
	path := s.Path(s.Node, lab.StateFile)
	write := func(content string) func() []byte {
		return func() []byte { s.Must(os.WriteFile(path, []byte(content), 0o600)); return []byte(content) }
	}

	spoiled := map[string][]byte{}
	for _, c := range []struct {
		spoil func() []byte
		why   string
	}{
		{s.TearStateFile, "torn or corrupt"},
		{write(strings.Repeat("\x00", 4096)), "torn or corrupt"},
		{write(`{"version":999,"configurations":"in a new shape"}`), "has format 999"},
	} {
		waitClaims(s, initial, 1)
		prepareKill(s)
		earlier, _ := filepath.Glob(path + ".aside-*")
		var content []byte
		killAgent(s, func() {
			content = c.spoil()
			// Now only the kubelet knows one claim, and only its Instance the init container's.
			s.Instances().Delete(plain)
		})
		s.WaitAgent()
		now, _ := filepath.Glob(path + ".aside-*")
		added := slices.DeleteFunc(now, func(name string) bool { return slices.Contains(earlier, name) })
		if len(added) != 1 {
			t.Fatalf("the files %v were set aside", added)
		}
		spoiled[added[0]] = content
		waitNodeEvent(s, c.why, filepath.Base(added[0]))
		waitClaims(s, plain, 1)
		waitSameOffers(s, before)
	}
	for name, content := range spoiled {
		if kept, err := os.ReadFile(name); !bytes.Equal(kept, content) {
			t.Errorf("%s has changed (%v)", name, err)
		}
	}
	s.Undisturbed(pods...)
}

func TestAFullOrReadOnlyDiskStopsNoPod(t *testing.T) {
	s := cluster.Disruptive(t)
	dir := filepath.Dir(lab.StateFile)
	onNode := func(script string) { s.Run("exec", s.Node, "sh", "-ec", script) }
	waitSaved := func(status metav1.ConditionStatus, why string) {
		s.AgentStatuses().Wait(s.Node, fmt.Sprint("to have StateSaved ", status), func(a *api.AgentStatus) bool {
			saved := meta.FindStatusCondition(a.Status.Conditions, api.ConditionStateSaved)
			return saved != nil && saved.Status == status && strings.Contains(saved.Message, why)
		})
	}
	onNode("mount -t tmpfs -o size=256k tmpfs " + dir)
	s.Cleanup(func() error {
		onNode("umount --lazy " + dir)
		s.ReplaceAgent()
		return nil
	})
	s.ReplaceAgent()
	s.Configure(s.Namespace, 1, lab.Echo("a", "b", "c"))
	request := lab.Requests{"akri.sh/" + s.Namespace: 1}
	waitOffers(s, s, map[string]int{s.Namespace: 3})

	onNode("! cat /dev/zero > " + dir + "/filler")
	first := s.RunPod("full", request)
	waitSaved(metav1.ConditionFalse, "no space left")
	waitNodeEvent(s, "no space left")
	onNode("rm " + dir + "/filler")
	waitSaved(metav1.ConditionTrue, "")

	s.Eventually("the disk to turn read-only", func() error {
		_, err := s.Command("exec", s.Node, "mount", "-o", "remount,ro", dir)
		return err
	})
	second := s.RunPod("read-only", request)
	waitSaved(metav1.ConditionFalse, "read-only")
	waitNodeEvent(s, "read-only")
	// It also starts on such a disk, from a file that lacks the last claim.
	s.ExpectRestart()
	killAgent(s, func() {})
	s.WaitAgent()
	s.RunPod("last", request)
	for _, device := range []string{"a", "b", "c"} {
		waitClaims(s, instanceName(s, s.Namespace, device), 1)
	}
	s.Undisturbed(first, second)
}
