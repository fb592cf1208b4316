package agent

import (
	"log/slog"
	"time"

	"github.com/petiole/petiole/pkg/discovery"
	"github.com/petiole/petiole/pkg/kube"
)

// Options configure an Agent.
type Options struct {
	Node            string
	PluginDir       string
	PodResourcesDir string
	// RegistryDir is where the kubelet looks for DRA drivers.
	RegistryDir string
	// RegistrationPatience and UnprepareWait have the DRA back end's defaults when zero.
	RegistrationPatience, UnprepareWait time.Duration

	StateDir string
	LinkDir  string
	// CDIDir is where the runtime reads CDI specs. None is written if it is empty.
	CDIDir string
	// HostRoot holds the host's dev and sys.
	HostRoot       string
	AllowedDomains []string
	// Namespaces are those whose Configurations are served, or empty for all.
	Namespaces      []string
	NamespacedNames bool
	// MaxResources is the node's budget of resource names. It has a default when zero.
	MaxResources int
	NoInotify    bool
	// NoNodePatch leaves it to the kubelet to tell the scheduler about changed counts.
	NoNodePatch bool

	// Early agents have no Client. They serve from the state file until a full agent is ready.
	Early  bool
	Client *kube.Client
	// ProbeInterval and OutageGrace have the probe's defaults when zero.
	ProbeInterval time.Duration
	OutageGrace   time.Duration

	// ReferenceNamespaces may hold the Secrets and ConfigMaps of any Configuration.
	ReferenceNamespaces []string
	// ReferenceRefresh is the time between reads of those, and 45 s when zero.
	ReferenceRefresh time.Duration

	Handlers discovery.Handlers
	// NewHandlers returns further built-in handlers, for one scan that a user asks for. Without it, scans are refused.
	NewHandlers func() (discovery.Handlers, error)
	// ScanKeep is how long a scan's answer waits to be taken, and 15 s when zero.
	ScanKeep time.Duration
	// LocalHandlers are those that answer at once, and need neither the network nor credentials.
	LocalHandlers []string
	// HandlersDir is where external handlers register. They are not served if it is empty.
	HandlersDir string
	// ReplaceHandlers are the built-in ones whose place an external one takes.
	ReplaceHandlers []string
	Log             *slog.Logger
}
