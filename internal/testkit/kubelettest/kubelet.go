// Package kubelettest is a stand-in kubelet on real Unix sockets, for tests and benchmarks.
// It has the real one's device manager and pod resources API, with their quirks, and no pods.
package kubelettest

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"google.golang.org/grpc"
	plugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/pkg/api"
)

// SameName is what happens when a resource registers while an earlier stream of it is open.
type SameName int

const (
	// ByName is Kubernetes up to 1.36: the end of the earlier stream disconnects the later plugin.
	ByName SameName = iota
	// BySocket is 1.37: both stay. A socket that registers while it is connected is refused until a restart.
	BySocket
)

// Options configures a Kubelet. The zero value works.
type Options struct {
	// Root holds the two socket directories. If empty, it is a short temporary one, which Close removes.
	Root     string
	SameName SameName
	// Checkpoint is how long each list takes to save, one list at a time.
	Checkpoint time.Duration
}

// Kubelet is safe for concurrent use.
type Kubelet struct {
	options  Options
	ownsRoot bool

	lifecycle  sync.Mutex // for Start and Stop
	admission  sync.Mutex // pods are admitted one at a time
	checkpoint sync.Mutex

	mu            sync.Mutex
	process       *process      // nil while stopped
	changed       chan struct{} // closed at the next change
	lists         map[string][]List
	registrations []Registration
	holders       map[slot]api.Key
	pods          map[api.Key]bool
	uids          map[api.Key]string
	// answers are the latest for each ID, encoded.
	answers          map[slot][]byte
	entries          []entry
	brokenCheckpoint bool
	podResources     PodResourcesMode
	listCalls        int
	faults           map[string]Fault
	crashes          error
}

// process is what a restart loses. Its maps are guarded by Kubelet.mu.
type process struct {
	ctx        context.Context
	cancel     context.CancelFunc
	servers    []*grpc.Server
	goroutines sync.WaitGroup
	clients    map[string]*client        // by resource, or by socket as well
	conns      map[*grpc.ClientConn]bool // open ones, forgotten clients' too
	banned     map[string]bool
	resources  map[string]*resource
}

// New returns a Kubelet that is stopped, and has made no socket directory yet.
func New(options Options) (*Kubelet, error) {
	k := &Kubelet{
		options: options, ownsRoot: options.Root == "", changed: make(chan struct{}),
		lists: map[string][]List{}, holders: map[slot]api.Key{}, pods: map[api.Key]bool{}, faults: map[string]Fault{},
		uids: map[api.Key]string{}, answers: map[slot][]byte{},
	}
	if k.ownsRoot {
		root, err := os.MkdirTemp("", "kubelet")
		if err != nil {
			return nil, err
		}
		k.options.Root = root
	}
	return k, nil
}

// Start returns a running Kubelet.
func Start(options Options) (*Kubelet, error) {
	k, err := New(options)
	if err != nil {
		return nil, err
	}
	if err := k.Restart(); err != nil {
		return nil, errors.Join(err, k.Close())
	}
	return k, nil
}

// PluginDir is the device plugin directory.
func (k *Kubelet) PluginDir() string { return filepath.Join(k.options.Root, "device-plugins") }

// PodResourcesDir holds the pod resources socket.
func (k *Kubelet) PodResourcesDir() string { return filepath.Join(k.options.Root, "pod-resources") }

// Restart stops the Kubelet if it runs, deletes all files in the plugin directory but the checkpoint, and starts it.
// Devices are forgotten. Holders, faults and the history stay.
func (k *Kubelet) Restart() error {
	k.lifecycle.Lock()
	defer k.lifecycle.Unlock()
	k.stop()
	if err := errors.Join(wipe(k.PluginDir()), wipe(k.PodResourcesDir())); err != nil {
		return err
	}
	p := &process{clients: map[string]*client{}, conns: map[*grpc.ClientConn]bool{}, banned: map[string]bool{}, resources: map[string]*resource{}}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	k.update(func() { k.process = p })

	pods, plugins := grpc.NewServer(grpc.WaitForHandlers(true)), grpc.NewServer(grpc.WaitForHandlers(true))
	podresources.RegisterPodResourcesListerServer(pods, podLister{kubelet: k})
	plugin.RegisterRegistrationServer(plugins, registrar{kubelet: k, process: p})
	p.servers = []*grpc.Server{plugins, pods}
	if err := errors.Join(k.serve(p, pods, k.PodResourcesDir()), k.serve(p, plugins, k.PluginDir())); err != nil {
		k.stop()
		return err
	}
	return nil
}

// Stop is the kubelet's death: all connections close, and its socket files stay.
func (k *Kubelet) Stop() {
	k.lifecycle.Lock()
	defer k.lifecycle.Unlock()
	k.stop()
}

// Close stops the Kubelet for good. It returns the crashes that a real one would have had.
func (k *Kubelet) Close() error {
	k.Stop()
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.ownsRoot {
		return errors.Join(k.crashes, os.RemoveAll(k.options.Root))
	}
	return k.crashes
}

func (k *Kubelet) stop() {
	var p *process
	k.update(func() { p, k.process = k.process, nil })
	if p == nil {
		return
	}
	for _, server := range p.servers {
		server.Stop()
	}
	p.cancel()
	p.goroutines.Wait()
	for conn := range p.conns {
		_ = conn.Close()
	}
}

func (k *Kubelet) serve(p *process, server *grpc.Server, dir string) error {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: filepath.Join(dir, "kubelet.sock")})
	if err != nil {
		return err
	}
	listener.SetUnlinkOnClose(false)
	k.spawn(p, func() { _ = server.Serve(listener) })
	return nil
}

func (k *Kubelet) spawn(p *process, work func()) {
	p.goroutines.Go(func() {
		if err := async.GuardFunc(work); err != nil {
			k.update(func() { k.crashes = errors.Join(k.crashes, err) })
		}
	})
}

// update makes a change under the lock, and wakes those who wait.
func (k *Kubelet) update(change func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	change()
	close(k.changed)
	k.changed = make(chan struct{})
}

func wipe(dir string) error {
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.IsDir() || entry.Name() == CheckpointFile {
			continue
		}
		if err := os.Remove(filepath.Join(dir, entry.Name())); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("clearing %s: %w", dir, err)
		}
	}
	return nil
}
