//go:build e2e

package devices

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/test/lab"
)

// ownedByAConfigMap gives a pod a controller that never replaces it, which is enough for an eviction.
func ownedByAConfigMap(s *lab.Scenario, pod string) {
	owner, err := s.Kube.CoreV1().ConfigMaps(s.Namespace).Create(s.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: pod}}, metav1.CreateOptions{})
	s.Must(err)
	_, err = s.Kubectl("patch", "pod", pod, "--type=merge", "--patch",
		`{"metadata":{"ownerReferences":[{"apiVersion":"v1","kind":"ConfigMap","controller":true,"name":"`+pod+`","uid":"`+string(owner.UID)+`"}]}}`)
	s.Must(err)
}

func holdDisk(s *lab.Scenario, name string, disk *lab.Disk, stranded api.StrandedPods) *corev1.Pod {
	s.Configure(s.Namespace+"-"+name, 1, disk.Handler(), func(spec *api.ConfigurationSpec) { spec.ContainerPath, spec.StrandedPods = "/dev/stick", stranded })
	return s.RunPod(name, lab.Requests{"akri.sh/" + s.Namespace + "-" + name: 1})
}

func TestReplugsWithTheController(t *testing.T) {
	cluster.Serial(t).StartController()
	t.Run("AResourceClaimsContainersFollow", claimsFollow)
	t.Run("OnlyAnExposedPodIsEvicted", onlyAnExposedPodIsEvicted)
}

func claimsFollow(t *testing.T) {
	s := cluster.Serial(t)
	s.NeedDRA()
	first, second := s.NewLoop(), s.NewLoop()
	stick := s.NewDisk("stick").Plug(first)
	firstMinor := first.Minor()
	s.Configure(s.Namespace, 1, stick.Handler(), lab.WithDRA, at("/dev/stick"))
	pod := s.RunPod("holder", nil, lab.Claiming(s.Namespace), asUsual, func(spec *corev1.PodSpec) {
		spec.Containers = append(spec.Containers, spec.Containers[0])
		spec.Containers[1].Name, spec.Containers[1].SecurityContext = "user", &corev1.SecurityContext{RunAsUser: new(int64(1234))}
	})
	stick.Unplug()
	s.NewDisk("stranger").Plug(first)
	stick.Plug(second)
	waitFollowed(s, s.Instances().WaitCount(1)[0].Name, 1)
	s.Expect("holder", reads, "stick")
	s.Expect("holder", readsNumber(firstMinor), forbidden)
	if got, err := s.Kubectl("exec", "holder", "-c", "user", "--", "sh", "-c", reads); got != "stick" {
		t.Errorf("the second container reads %q, %v", got, err)
	}
	s.Undisturbed(pod)
}

func onlyAnExposedPodIsEvicted(t *testing.T) {
	s := cluster.Serial(t)
	loops := []lab.Loop{s.NewLoop(), s.NewLoop(), s.NewLoop(), s.NewLoop()}
	follower := s.NewDisk("follower").Plug(loops[0])
	pod := holdDisk(s, "follower", follower, api.StrandedPods{Evict: true, AbsentGraceSeconds: 600})
	ownedByAConfigMap(s, "follower")
	follower.Unplug()
	follower.Plug(loops[1])
	s.WaitEvent(corev1.EventTypeNormal, "follower", "can open it again")

	owned, bare := s.NewDisk("owned").Plug(loops[2]), s.NewDisk("bare").Plug(loops[3])
	holdDisk(s, "owned", owned, api.StrandedPods{})
	barePod := holdDisk(s, "bare", bare, api.StrandedPods{})
	ownedByAConfigMap(s, "owned")
	s.StopReplug()
	owned.Unplug()
	bare.Unplug()
	owned.Plug(loops[3])
	bare.Plug(loops[2])
	s.Expect("bare", "head -n 1 /dev/stick", "owned") // This is the leak that petiole-replug closes.
	s.WaitEvent(corev1.EventTypeWarning, "owned", "is evicted", "now belongs to another device")
	s.WaitEvent(corev1.EventTypeWarning, "bare", "has no owner", "now belongs to another device")
	s.WaitEvent(corev1.EventTypeWarning, "bare", "must restart", "petiole-replug has not reached")
	s.Undisturbed(barePod, pod)
	if failed, err := s.Metric("petiole_replugs_total", `result="failed"`); failed < 1 {
		t.Errorf("%v failures were counted, %v", failed, err)
	}
}
