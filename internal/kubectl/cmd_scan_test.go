package kubectl_test

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"unicode"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/petiole/petiole/internal/discovery/builtin"
	"github.com/petiole/petiole/internal/discovery/scan"
	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/internal/testkit/sysfstest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/kube"
)

// scannable is a cluster whose nodes answer from made-up hosts.
type scannable struct {
	*apitest.Server
	t *testing.T
}

func newScannable(t *testing.T) scannable { return scannable{apitest.New(t, apitest.Options{}), t} }

func (s scannable) addSilentNode(name string) {
	meta := metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name + ".lan"}}
	apitest.Put(s.Server, apitest.Nodes, &corev1.Node{ObjectMeta: meta})
	apitest.Put(s.Server, apitest.AgentStatuses, &api.AgentStatus{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: api.AgentReport{Version: "0.1.0"}})
}

func (s scannable) addNode(name string, host *sysfstest.Host) {
	s.addSilentNode(name)
	log := slog.New(slog.DiscardHandler)
	handlers, err := builtin.BuiltIn(builtin.Options{HostRoot: host.Root, Log: log})
	if err != nil {
		s.t.Fatal(err)
	}
	client, err := kube.NewClient(s.Config(), log)
	if err != nil {
		s.t.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	var agent sync.WaitGroup
	s.t.Cleanup(func() { stop(); agent.Wait(); client.Close() })
	answer := func(question scan.Question) (scan.Answer, error) {
		return scan.Host{Root: host.Root, Handlers: handlers}.Answer(ctx, question)
	}
	agent.Go(func() {
		client.AgentStatuses().Watch(ctx, kube.Selector{Fields: "metadata.name=" + name}, func(kube.Event[api.AgentStatus]) {
			status := apitest.Get[api.AgentStatus](s.Server, apitest.AgentStatuses, api.Key{Name: name})
			if request := status.Spec.Scan; request != nil && (status.Status.Scan == nil || status.Status.Scan.Key != request.Key) {
				reply := scan.Reply(*request, answer)
				apitest.Edit(s.Server, apitest.AgentStatuses, api.Key{Name: name}, func(status *api.AgentStatus) { status.Status.Scan = reply })
			}
		})
	})
}

func (s scannable) run(stdin, command string) outcome {
	s.t.Helper()
	o := run(s.t, stdin, append(strings.Fields(command), "--kubeconfig", s.Kubeconfig())...)
	for _, status := range apitest.List[api.AgentStatus](s.Server, apitest.AgentStatuses) {
		if status.Spec.Scan != nil {
			s.t.Errorf("%s left its request on %s", command, status.Name)
		}
	}
	return o
}

func (o outcome) folded() outcome {
	o.stdout = strings.Join(strings.Fields(o.stdout), " ")
	return o
}

func TestScan(t *testing.T) {
	s := newScannable(t)
	s.run("", "scan").expect(t, 1, "no agent has reported")
	s.addNode("attic", newHost(t, "c920"))
	s.addNode("edge", newHost(t, "conbee2"))
	const stick = "edge ConBee II usb 1cf1:0030 DE2000001 pci-0000:00:14.0/usb2-4 /dev/ttyACM0 -"
	all := s.run("", "scan")
	all.folded().expect(t, 0, "NODE NAME BUS IDS SERIAL PORT FILES CONFIGURATION attic", "/dev/video0,/dev/video1,+3", stick)
	if lines := strings.Count(all.stdout, "\n"); lines != 3 {
		t.Errorf("there are %d lines in\n%s", lines, all.stdout)
	}
	s.run("", "scan --node edge --all -o wide").folded().expect(t, 0, "ConBee II", "/dev/ttyACM0,/dev/bus/usb/001/005", "edge null virtual")

	// These keys are a promise, so they are spelt out here.
	var output map[string][]map[string]json.RawMessage
	if err := json.Unmarshal([]byte(s.run("", "scan --node edge -o json").stdout), &output); err != nil || len(output["units"]) != 1 {
		t.Fatal(output, err)
	}
	for _, key := range []string{"name", "bus", "ids", "serial", "port", "files", "nodes"} {
		if output["units"][0][key] == nil {
			t.Errorf("the key %s is missing", key)
		}
	}

	s.addSilentNode("down")
	s.run("", "scan --timeout 2s").folded().expect(t, 1, stick, "error: node down: its agent (version 0.1.0) did not answer within 2s")
	s.run("", "scan --node typo").expect(t, 1, "node typo: no agent has reported from a node of that name")
	s.run("", "scan --node a/b").expect(t, 1, `--node "a/b"`)
	s.run("", "scan --node edge --host-root /").expect(t, 1, "does not go with --node")
	defer s.Fail(apitest.Match{Verb: "patch", Resource: apitest.AgentStatuses}, http.StatusForbidden)()
	if refused := s.run("", "scan"); refused.stdout != "" || strings.Count(refused.stderr, "--clusterrole petiole-scan") != 1 {
		t.Errorf("without the right it prints %+v", refused)
	}
}

func TestScanSaysWhenTheCRDDropsItsRequest(t *testing.T) {
	s := newScannable(t)
	s.addSilentNode("edge")
	defer s.Intercept(apitest.Match{Verb: "patch", Resource: apitest.AgentStatuses}, func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.WriteHeader(http.StatusOK)
	})()
	s.run("", "scan").expect(t, 1, "the CRDs or the agent may be older")
}

func TestSuggestAndTryOnANode(t *testing.T) {
	s := newScannable(t)
	edge := newHost(t, "conbee2", "hub", "zwave-stick")
	s.addNode("edge", edge)
	s.addNode("attic", newHost(t, "hub", "zwave-stick"))

	zigbee := s.run("", "suggest --node edge 1cf1:0030 --name zigbee -n home")
	documents := strings.Split(zigbee.stdout, "\n---\n")
	var c api.Configuration
	var workload appsv1.Deployment
	if len(documents) != 2 || yaml.UnmarshalStrict([]byte(documents[0]), &c) != nil || yaml.UnmarshalStrict([]byte(documents[1]), &workload) != nil {
		t.Fatalf("it printed %+v", zigbee)
	}
	if limit := workload.Spec.Template.Spec.Containers[0].Resources.Limits["akri.sh/zigbee"]; limit.Value() != 1 || workload.Namespace != "home" ||
		workload.Spec.Strategy.Type != appsv1.RecreateDeploymentStrategyType || c.Spec.NodeSelector != nil || c.Spec.ContainerPath != "/dev/ttyACM0" {
		t.Errorf("it printed %s", zigbee.stdout)
	}
	for _, source := range []string{zigbee.stdout, configuration("dra", conbee, "allocation: DRA"), configuration("miss", "usb: [{vendor: 1cf1, product: 0031}]")} {
		if there, here := s.run(source, "try -f - --node edge"), runTry(t, edge, source); there != here || there.code != 0 {
			t.Errorf("the node gives %+v\nand its files %+v", there, here)
		}
	}
	s.run(zigbee.stdout, "try -f - --node attic").expect(t, 0, "no device matches")

	// A stick without a serial number is that one only on its own node.
	zwave := s.run("", "suggest --node edge /dev/ttyACM1")
	zwave.expect(t, 0, "no serial number", `nodeSelector: {kubernetes.io/hostname: "edge.lan"}`)
	s.run(zwave.stdout, "try -f - --node edge").expect(t, 0, "1 device")
	s.run(zwave.stdout, "try -f - --node attic").expect(t, 0, "its nodeSelector leaves this node out")
	zwave.expect(t, 0, `name: "ttyacm1-edge"`)
	s.run("", "suggest --node attic /dev/ttyACM1").expect(t, 0, `name: "ttyacm1-attic"`)
	s.run("", "suggest --node attic 1cf1:0030").expect(t, 1, `node attic: no device has the ids, serial or port "1cf1:0030"`)
}

func TestTryOnANodeSendsNoLogin(t *testing.T) {
	s := newScannable(t)
	s.addNode("edge", newHost(t, "conbee2"))
	source := configuration("a", conbee, "  discoveryProperties: [{name: password_default, value: hunter2}, {name: devicePluginResourceName, value: a/b}]")
	s.run(source, "try -f - --node edge").expect(t, 0, "may hold a login are not sent", "USB_RESOURCE_A_B")
	patches := s.Requests(apitest.Match{Verb: "patch"})
	if len(patches) == 0 || slices.ContainsFunc(patches, func(r apitest.Request) bool { return strings.Contains(string(r.Body), "hunter2") }) {
		t.Errorf("the patches are %+v", patches)
	}
}

func TestTryWatchesANode(t *testing.T) {
	s, host := newScannable(t), newHost(t, "conbee2")
	s.addNode("edge", host)
	host.Write("/stick.yaml", configuration("stick", conbee))
	shown := zigbeeCluster{s.Server, t, s.Kubeconfig()}.start("try --watch --node edge -f " + host.Path("/stick.yaml"))
	shown.shows("1 device")
	host.Unplug("conbee2")
	shown.shows("no device matches")
	shown.stop()
	shown.ends(0, "is gone")
}

func TestTextFromANodeStaysText(t *testing.T) {
	const hostile = "x\x1b]0;owned\a\n---\nkind: Pod\u2028'\"$(id)"
	host := sysfstest.New(t, sysfstest.Options{}, sysfstest.Sample(t).Only("host", "c920").Edit(func(e *sysfstest.Entry) {
		if e.Attrs["idVendor"] == "046d" {
			e.Attrs["product"], e.Attrs["serial"] = hostile, hostile
		}
	}))
	s := newScannable(t)
	s.addNode("edge", host)
	suggested := s.run("", "suggest --node edge 046d:082d")
	for _, o := range []outcome{suggested, s.run("", "scan"), s.run("", "scan -o yaml")} {
		if o.code != 0 || strings.Contains(o.stdout, "\nkind: Pod") || strings.ContainsFunc(o.stdout, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
			t.Errorf("the output is %+v", o)
		}
	}
	s.run(suggested.stdout, "try -f - --node edge").expect(t, 0, "1 device")
}

func TestSuggestTakesTheIDsOfAUnitThatIsNotHere(t *testing.T) {
	suggested := run(t, "", "suggest", "--host-root", newHost(t).Root, "1CF1:0030")
	suggested.expect(t, 0, "none is plugged into this machine")
	runTry(t, newHost(t, "conbee2"), suggested.stdout).expect(t, 0, "default/usb-1cf1-0030: 1 device")
	run(t, "", "scan", "--host-root", newHost(t, "conbee2").Root).expect(t, 0, "DE2000001")
}

func TestSuggestGivesACANAdaptersPodTheHostsNetwork(t *testing.T) {
	host := sysfstest.New(t, sysfstest.Options{}, sysfstest.HostA(t))
	for ids, want := range map[string]bool{"1d50:606f": true, "2c7c:0125": false} {
		suggested := run(t, "", "suggest", "--host-root", host.Root, ids).stdout
		_, workload, _ := strings.Cut(suggested, "\n---\n")
		var deployment appsv1.Deployment
		if err := yaml.UnmarshalStrict([]byte(workload), &deployment); err != nil {
			t.Fatal(err)
		}
		if deployment.Spec.Template.Spec.HostNetwork != want || strings.Contains(workload, "$UDEV_INTERFACE") != want {
			t.Errorf("%s gives %s", ids, suggested)
		}
	}
}
