package kubectl_test

import (
	"context"
	"encoding/json"
	"net/http"
	"os/exec"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/yaml"

	"github.com/petiole/petiole/internal/kubectl"
	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/internal/testkit/clustertest"
	"github.com/petiole/petiole/pkg/api"
)

// zigbeeCluster serves clustertest's objects, and a pod home/app.
type zigbeeCluster struct {
	*apitest.Server
	t          *testing.T
	kubeconfig string
}

func newZigbeeCluster(t *testing.T) zigbeeCluster {
	server, c := apitest.New(t, apitest.Options{}), clustertest.Healthy()
	apitest.Put(server, apitest.Configurations, &c.Configurations[0])
	apitest.Put(server, apitest.Instances, &c.Instances[0])
	apitest.Put(server, apitest.AgentStatuses, &c.AgentStatuses[0])
	apitest.Put(server, apitest.Nodes, &c.Nodes[0])
	apitest.Put(server, apitest.Pods, &c.SystemPods[0])
	apitest.Put(server, apitest.Pods, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "home", Name: "app"}})
	return zigbeeCluster{server, t, server.Kubeconfig()}
}

func (z zigbeeCluster) args(command string) []string {
	return append(strings.Fields(command), "--kubeconfig", z.kubeconfig, "-n", "home")
}

func (z zigbeeCluster) run(command string) outcome { return run(z.t, "", z.args(command)...) }

func (z zigbeeCluster) editDevice(change func(*api.Instance)) {
	apitest.Edit(z.Server, apitest.Instances, api.Key{Namespace: "home", Name: "zigbee-a9edf2"}, change)
}

func (z zigbeeCluster) report(change func(*api.ConfigurationReport)) {
	apitest.Edit(z.Server, apitest.AgentStatuses, api.Key{Name: "edge"}, func(a *api.AgentStatus) { change(&a.Status.Configurations[0]) })
}

// terminal shows both streams of a command that goes on.
type terminal struct {
	t     *testing.T
	mu    sync.Mutex
	text  strings.Builder
	wrote chan struct{}
	stop  func()
	code  chan int
}

func (z zigbeeCluster) start(command string) *terminal {
	ctx, stop := context.WithCancel(z.t.Context())
	term := &terminal{t: z.t, wrote: make(chan struct{}, 1), stop: stop, code: make(chan int, 1)}
	go func() { term.code <- kubectl.Run(ctx, z.args(command), kubectl.Streams{Out: term, Err: term}) }()
	return term
}

func (term *terminal) Write(data []byte) (int, error) {
	term.mu.Lock()
	defer term.mu.Unlock()
	select {
	case term.wrote <- struct{}{}:
	default:
	}
	return term.text.Write(data)
}

func (term *terminal) String() string {
	term.mu.Lock()
	defer term.mu.Unlock()
	return strings.Join(strings.Fields(term.text.String()), " ")
}

func (term *terminal) shows(words string) {
	term.t.Helper()
	for !strings.Contains(term.String(), words) {
		select {
		case <-term.wrote:
		case <-time.After(time.Minute):
			term.t.Fatalf("no %q in: %s", words, term)
		}
	}
}

func (term *terminal) ends(code int, words ...string) {
	term.t.Helper()
	got := <-term.code
	outcome{code: got, stdout: term.String()}.expect(term.t, code, words...)
}

func TestJSONKeepsItsPromise(t *testing.T) {
	z := newZigbeeCluster(t)
	z.editDevice(func(i *api.Instance) { clustertest.Hold(i, "home/app") })
	z.Fail(apitest.Match{Resource: apitest.Nodes}, http.StatusForbidden)
	for command, want := range map[string]string{
		"devices": `{"devices":[{"namespace":"home","name":"zigbee-a9edf2","configuration":"zigbee","resources":["akri.sh/zigbee","akri.sh/zigbee-a9edf2"],
			"shared":false,"nodes":["edge"],"health":"Healthy","capacity":1,"holders":[{"node":"edge","pod":"home/app"}],
			"properties":{"DEVICE_GID":"20","UDEV_DEVNODE":"/dev/ttyUSB0"}}],"unread":["Nodes (forbidden)"]}`,
		"why configuration/zigbe": `{"kind":"Configuration","namespace":"home","name":"zigbe","state":"Failed","reason":"NotFound",
			"message":"Namespace home has no Configuration zigbe.","next":"Did you mean configuration/zigbee?","unread":["Nodes (forbidden)"]}`,
	} {
		for _, format := range []string{"json", "yaml"} {
			var got, promised any
			o := z.run(command + " -o " + format)
			if yaml.Unmarshal([]byte(o.stdout), &got) != nil || json.Unmarshal([]byte(want), &promised) != nil || !reflect.DeepEqual(got, promised) {
				t.Errorf("%s -o %s: %+v", command, format, o)
			}
		}
	}
}

func TestDeviceTextStaysTextInEveryFormat(t *testing.T) {
	const evil = " x\x1b[2J\u009b\u0085\u202e\U000e0001\x7f\t\r\nforged: line"
	properties := map[string]string{"UDEV_DEVNODE": evil, evil: "on", "<<": "0403", "n": "", "m": "~"}
	z := newZigbeeCluster(t)
	z.editDevice(func(i *api.Instance) { i.Spec.BrokerProperties, i.Status.Identity.Serial = properties, evil })
	z.report(func(r *api.ConfigurationReport) { r.Reason, r.Message = api.ReasonDiscoveryFailed, evil })
	for _, command := range []string{"devices", "why configuration/zigbee", "wait zigbee"} {
		for _, format := range []string{"wide", "json", "yaml"} {
			o := z.run(command + " -o " + format)
			said := o.stdout + o.stderr
			if !strings.Contains(said, "[2J") || strings.Contains(said, "\nforged") || strings.ContainsFunc(said, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
				t.Errorf("%s -o %s: %q", command, format, said)
			}
			decode := map[string]func([]byte, any) error{"json": json.Unmarshal, "yaml": func(data []byte, into any) error { return yaml.Unmarshal(data, into) }}[format]
			var list struct{ Devices []diagnose.Device }
			if command == "devices" && decode != nil && (decode([]byte(o.stdout), &list) != nil || !reflect.DeepEqual(list.Devices[0].Properties, properties)) {
				t.Errorf("-o %s changes the values: %s", format, o.stdout)
			}
		}
	}
}

func TestWatchPrintsChangesEvenWithoutTheRightToWatch(t *testing.T) {
	t.Parallel()
	z := newZigbeeCluster(t)
	z.Fail(apitest.Match{Verb: "watch"}, http.StatusForbidden)
	term := z.start("devices -w")
	term.shows("Healthy 0/1")
	z.editDevice(func(i *api.Instance) { clustertest.Hold(i, "lab/x") })
	term.shows("Healthy 1/1")
	z.Delete(apitest.Instances, api.Key{Namespace: "home", Name: "zigbee-a9edf2"})
	term.shows("Gone")
	term.stop()
	const row = " zigbee-a9edf2 akri.sh/zigbee edge "
	term.ends(0, "DEVICE RESOURCE NODES HEALTH SLOTS PODS"+row+"Healthy 0/1 <none>"+row+"Healthy 1/1 lab/x"+row+"Gone 0/1 <none>")
}

func TestWatchEndsWhenItCanNoLongerList(t *testing.T) {
	t.Parallel()
	z := newZigbeeCluster(t)
	term := z.start("devices -w")
	term.shows("Healthy")
	z.RemoveCRD(apitest.Instances)
	term.ends(1, "the CRD instances.akri.sh is not installed")
}

func TestWaitFollowsThePresentGeneration(t *testing.T) {
	for reason, code := range map[api.Reason]int{api.ReasonDevicesFound: 0, api.ReasonInvalid: 1} {
		z := newZigbeeCluster(t)
		z.report(func(r *api.ConfigurationReport) { r.ObservedGeneration = 0 })
		term := z.start("wait configuration/zigbee --timeout 1h")
		term.shows("has not finished its first scan")
		z.report(func(r *api.ConfigurationReport) { r.ObservedGeneration, r.Reason = 1, reason })
		term.ends(code, "Configuration home/zigbee: ")
	}
}

func TestAServerThatIsGoneEndsEachCommand(t *testing.T) {
	for name, cut := range map[string]func(*apitest.Server){"refused": (*apitest.Server).Down, "dropped": (*apitest.Server).BlackHole} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			z := newZigbeeCluster(t)
			all := []*terminal{z.start("devices -w"), z.start("wait zigbee --devices 2 --timeout 1h")}
			all[0].shows("Healthy")
			all[1].shows("needs 2")
			cut(z.Server)
			for _, command := range []string{"devices", "why app", "wait zigbee", "doctor"} {
				all = append(all, z.start(command+" --request-timeout 1s"))
			}
			for _, term := range all {
				term.ends(1, "no answer from the API server")
			}
		})
	}
}

func TestMistakesInClusterCommands(t *testing.T) {
	z := newZigbeeCluster(t)
	for command, words := range map[string]string{
		"why a b c":                "name one object",
		"why sts/app":              "has no statefulset app",
		"why edge":                 "did you mean node/edge?",
		"why home/app":             "for a namespace, use -n",
		"why zigbee":               "has no pod zigbee; did you mean configuration/zigbee?",
		"wait pod/app":             "is not configuration/NAME",
		"wait zigbee --timeout 0s": "above zero",
		"wait akric nothing":       "has no Configuration nothing",
		"devices nothing":          "there is no Configuration nothing in namespace home",
		"devices -o xml":           "one of text, wide, json, yaml",
		"doctor --context none":    `context "none" does not exist`,
	} {
		z.run(command).expect(t, 1, words)
	}
	z.RequireToken("secret")
	z.run("devices").expect(t, 1, "rejects the credentials")
}

func TestNoDeviceOnOneNodeIsNotNoneAtAll(t *testing.T) {
	z := newZigbeeCluster(t)
	z.run("devices --node egde").expect(t, 0, "No devices on node egde in namespace home. Others are on edge.")
}

func TestALoginMayTakeLongerThanARequest(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("sh"); err != nil {
		t.Skip("the credential plugin is a shell script")
	}
	z := newZigbeeCluster(t)
	z.RequireToken("secret")
	file, err := clientcmd.LoadFromFile(z.kubeconfig)
	if err != nil {
		t.Fatal(err)
	}
	const version = "client.authentication.k8s.io/v1"
	file.Contexts["test"].AuthInfo = "user"
	file.AuthInfos["user"] = &clientcmdapi.AuthInfo{Exec: &clientcmdapi.ExecConfig{
		APIVersion: version, InteractiveMode: clientcmdapi.NeverExecInteractiveMode, Command: "sh",
		Args: []string{"-c", `sleep 3; echo '{"apiVersion":"` + version + `","kind":"ExecCredential","status":{"token":"secret"}}'`},
	}}
	if err := clientcmd.WriteToFile(*file, z.kubeconfig); err != nil {
		t.Fatal(err)
	}
	z.run("devices --request-timeout 2s").expect(t, 0, "zigbee-a9edf2")

	file.AuthInfos["user"].Exec.Args[1] = "exit 3"
	if err := clientcmd.WriteToFile(*file, z.kubeconfig); err != nil {
		t.Fatal(err)
	}
	z.run("devices").expect(t, 1, "cannot log in", "exit code 3")
}

func TestCompletion(t *testing.T) {
	z := newZigbeeCluster(t)
	for _, c := range [][3]string{
		{"why", "", "app configuration/ deployment/ statefulset/ daemonset/ job/ node/ :4"},
		{"why", "conf", "configuration/ :6"},
		{"why", "akric/z", "akric/zigbee :4"},
		{"why configuration", "", "zigbee :4"},
		{"why", "node/", "node/edge :4"},
		{"why app", "", ":4"},
		{"wait", "", "zigbee :4"},
		{"wait", "pod/", ":4"},
	} {
		process := append([]string{`C:\bin\kubectl_complete-petiole.exe`}, append(z.args(c[0]), c[1])...)
		if got := strings.Join(strings.Fields(run(t, "", kubectl.Arguments(process)...).stdout), " "); got != c[2] {
			t.Errorf("%s %q: got %q, want %q", c[0], c[1], got, c[2])
		}
	}
	run(t, "", kubectl.Arguments([]string{"/bin/kubectl-petiole", "completion", "bash"})...).expect(t, 0, "__start_kubectl-petiole kubectl-petiole")
}
