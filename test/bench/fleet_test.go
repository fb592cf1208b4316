//go:build e2e

package bench

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"github.com/petiole/petiole/internal/agent"
	"github.com/petiole/petiole/internal/testkit/kubelettest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/discovery"
	"github.com/petiole/petiole/pkg/kube"
	"github.com/petiole/petiole/test/lab"
)

const (
	localDevices = 5
	// Each camera is seen by nodesPerCamera nodes, and there is one for each nodesForACamera.
	nodesPerCamera, nodesForACamera = 10, 4
	fleetLabel                      = "lab.local/fleet"
)

// fixed is a handler whose devices never change.
type fixed []discovery.Device

func (fixed) Validate(string) ([]string, error) { return nil, nil }

func (f fixed) Discover(ctx context.Context, _ discovery.Request, report func(discovery.Result)) error {
	report(discovery.Result{Devices: f})
	<-ctx.Done()
	return nil
}

func handlersOf(node, nodes int) discovery.Handlers {
	var cameras fixed
	for camera := range nodes / nodesForACamera {
		if (node-camera*nodesForACamera+nodes)%nodes < nodesPerCamera {
			url := fmt.Sprintf("http://192.0.2.%d/onvif/device_service", camera)
			cameras = append(cameras, discovery.Device{ID: url, Shared: true, Properties: map[string]string{"ONVIF_DEVICE_SERVICE_URL": url}})
		}
	}
	return discovery.Handlers{
		configurationOf("sticks", api.AllocationDevicePlugin): sticks("/dev/ttyUSB"), configurationOf("cameras", api.AllocationDevicePlugin): cameras,
		configurationOf("sticks", api.AllocationDRA): sticks("/dev/ttyACM"), configurationOf("cameras", api.AllocationDRA): cameras,
	}
}

func sticks(prefix string) (devices fixed) {
	for i := range localDevices {
		path := fmt.Sprint(prefix, i)
		devices = append(devices, discovery.Device{
			ID: path, Properties: map[string]string{"UDEV_DEVNODE": path}, Nodes: []discovery.Node{{Path: path, Permissions: "rw"}},
		})
	}
	return devices
}

// fleet is many agents in this process, each with its own connection, token and stand-in kubelet.
type fleet struct {
	*lab.Scenario
	traffic  traffic
	clients  []*kube.Client
	kubelets []*kubelettest.Kubelet
}

// TestFleet runs at two sizes, so that what grows faster than the nodes shows in the figures for each node.
func TestFleet(t *testing.T) {
	for _, nodes := range []int{48, 200} {
		t.Run(fmt.Sprint(nodes), func(t *testing.T) {
			f := &fleet{Scenario: quietLab(t)}
			// It would find that the Nodes have no kubelet.
			f.Disturb("stop", "start", "cp", "controller-manager")
			controller := startController(t, f.Scenario)
			f.start(t, nodes)
			f.measure(fmt.Sprint(nodes, " nodes"), controller)
		})
	}
}

func (f *fleet) measure(name string, controller process) {
	nodes := len(f.clients)
	f.measureBackend(name, api.AllocationDevicePlugin)
	if f.HasDRA() {
		f.measureBackend(name+", DRA", api.AllocationDRA)
	}
	results.add(petiole, figure{name + ": the controller's resident memory", controller.mebibytes("VmRSS"), "MiB", none})

	const away = 30 * time.Second
	restart := f.Disturb("stop", "start", "cp", "apiserver")
	f.traffic.reset()
	time.Sleep(away)
	f.traffic.report(name+", API server away", float64(nodes)*away.Seconds(), "a node and second")
	began := time.Now()
	restart()
	f.awaitWatches()
	results.add(petiole, figure{name + ", API server back: from its start until it is ready and all watches are in step", time.Since(began).Seconds(), "s", none})
	f.awaitQuiet()
	f.awaitReady(configurationOf("sticks", api.AllocationDevicePlugin), nodes*localDevices)
	f.traffic.report(name+", API server back", float64(nodes), "a node")
	results.add(petiole, figure{name + ": the controller's peak memory", controller.mebibytes("VmHWM"), "MiB", none})
	results.add(petiole, figure{name + ": the controller's CPU for all of this", controller.cpu().Seconds(), "s", none})
}

// measureBackend adds a Configuration of each kind of device, and then leaves the fleet alone.
func (f *fleet) measureBackend(name string, allocation api.Allocation) {
	nodes := len(f.clients)
	for i, step := range []struct {
		kind    string
		devices int
	}{{"sticks", nodes * localDevices}, {"cameras", nodes / nodesForACamera}} {
		what := name + ", a new Configuration of " + step.kind
		began, configuration := time.Now(), configurationOf(step.kind, allocation)
		f.Configure(configuration, 2, api.DiscoveryHandler{Name: configuration}, func(spec *api.ConfigurationSpec) {
			spec.NodeSelector, spec.Allocation = map[string]string{fleetLabel: "true"}, allocation
		})
		if allocation == api.AllocationDRA && i == 0 {
			f.registerDrivers()
		}
		f.awaitReady(configuration, step.devices)
		results.add(petiole, figure{what + ": until Ready, with all devices", time.Since(began).Seconds(), "s", none})
		f.awaitQuiet()
		f.traffic.report(what, float64(nodes), "a node")
	}
	const idleMinutes = 2
	time.Sleep(idleMinutes * time.Minute)
	f.traffic.report(name+", idle", float64(nodes*idleMinutes), "a node and minute")
}

// configurationOf names a Configuration, and its handler.
func configurationOf(kind string, allocation api.Allocation) string {
	return kind + "-" + strings.ToLower(string(allocation))
}

// registerDrivers does what each kubelet would, once its agent has a socket for DRA.
func (f *fleet) registerDrivers() {
	for _, kubelet := range f.kubelets {
		f.Eventually("a DRA driver", func() error {
			driver, err := kubelet.FindDriver(f.Context())
			if err != nil {
				return err
			}
			return errors.Join(driver.Notify(f.Context(), ""), driver.Close())
		})
	}
}

func (f *fleet) start(t *testing.T, nodes int) {
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	var configs []*rest.Config
	name := func(i int) string { return fmt.Sprint(f.Namespace, "-", i) }
	for i := range nodes {
		config := rest.CopyConfig(f.Config)
		config.BearerToken, config.Timeout, config.WrapTransport = register(f.Scenario, name(i)), 0, f.traffic.wrap
		configs = append(configs, config)
		_, err := f.Kube.CoreV1().Nodes().Patch(ctx, name(i), types.MergePatchType, fmt.Appendf(nil,
			`{"metadata":{"labels":{%q:"true"}},"status":{"conditions":[{"type":%q,"status":"True"}],"nodeInfo":{"containerRuntimeVersion":"containerd://2.2.0"}}}`,
			fleetLabel, corev1.NodeReady), metav1.PatchOptions{}, "status")
		f.Must(err)
	}
	dir := t.TempDir()
	f.Cleanup(func() (err error) {
		stop()
		running.Wait()
		for i, client := range f.clients {
			client.Close()
			err = errors.Join(err, f.kubelets[i].Close())
		}
		return err
	})
	f.traffic.reset()
	log := slog.New(slog.DiscardHandler)
	for i, config := range configs {
		client, err := kube.NewClient(config, log)
		f.Must(err)
		kubelet, err := kubelettest.Start(kubelettest.Options{})
		f.Must(err)
		f.clients, f.kubelets = append(f.clients, client), append(f.kubelets, kubelet)
		cdiDir := filepath.Join(dir, name(i), "cdi")
		f.Must(errors.Join(os.MkdirAll(cdiDir, 0o700), os.Mkdir(kubelet.RegistryDir(), 0o700)))
		kubelet.AddPod(api.Key{Namespace: lab.AgentNamespace, Name: name(i)})
		node, err := agent.New(agent.Options{
			HostRoot: "/",
			Node:     name(i), Client: client, Log: log, Handlers: handlersOf(i, nodes),
			LocalHandlers: []string{configurationOf("sticks", api.AllocationDevicePlugin), configurationOf("sticks", api.AllocationDRA)},
			PluginDir:     kubelet.PluginDir(), PodResourcesDir: kubelet.PodResourcesDir(),
			StateDir: filepath.Join(dir, name(i)), LinkDir: filepath.Join(dir, name(i), "links"),
			RegistryDir: kubelet.RegistryDir(), CDIDir: cdiDir,
			NoInotify: true, // One user has too few instances for so many.
		})
		f.Must(err)
		running.Go(func() {
			if err := node.Run(ctx); err != nil {
				t.Error(err)
			}
		})
	}
	f.awaitWatches()
	f.awaitQuiet()
	f.traffic.report(fmt.Sprint(nodes, " nodes, starting"), float64(nodes), "a node")
}

// awaitWatches has more patience than other waits, since 200 agents saturate a small machine.
func (f *fleet) awaitWatches() {
	var behind error
	err := wait.PollUntilContextTimeout(f.Context(), 50*time.Millisecond, 5*time.Minute, true, func(context.Context) (bool, error) {
		behind = f.anyWatchError()
		return behind == nil, nil
	})
	f.Must(errors.Join(err, behind))
}

func (f *fleet) anyWatchError() error {
	for _, client := range f.clients {
		for _, err := range client.WatchErrors() {
			return err
		}
	}
	return nil
}

// awaitQuiet fails on a storm: it returns only when the agents have sent nothing but probes for a while.
func (f *fleet) awaitQuiet() {
	f.Eventually("the agents to fall quiet", func() error {
		if quiet := f.traffic.quietFor(); quiet < 8*time.Second {
			return fmt.Errorf("the last request was %s ago", quiet)
		}
		return nil
	})
}

func (f *fleet) awaitReady(name string, devices int) {
	f.Configurations().Wait(name, "to be ready", func(c *api.Configuration) bool {
		return meta.IsStatusConditionTrue(c.Status.Conditions, api.ConditionReady) && c.Status.Devices == devices && c.Status.Nodes == len(f.clients)
	})
}

func startController(t *testing.T, s *lab.Scenario) process {
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	s.Must(err)
	defer log.Close()
	command := exec.Command("nsenter", "--net=/run/netns/lab-cp", filepath.Join(s.Root, "bin", "controller"),
		"--kubeconfig", filepath.Join(s.Dir, "admin.conf"), "--agent-selector=")
	command.Env, command.Stderr = []string{}, log
	s.Must(command.Start())
	s.Cleanup(func() error { return errors.Join(command.Process.Signal(os.Interrupt), command.Wait()) })
	return process{s, command.Process.Pid}
}
