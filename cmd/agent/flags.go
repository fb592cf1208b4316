package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/petiole/petiole/internal/agent"
	"github.com/petiole/petiole/internal/backend/plugin/offer"
	"github.com/petiole/petiole/internal/base/daemon"
	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/contract"
	"github.com/petiole/petiole/internal/discovery/builtin"
	"github.com/petiole/petiole/pkg/api"
)

const (
	defaultListen        = "127.0.0.1:9743"
	defaultProbeInterval = 30 * time.Second
	defaultOutageGrace   = 10 * time.Second
	// mostResources is past what etcd takes in one Node.
	mostResources = 100_000
)

type settings struct {
	daemon.Flags
	agent    agent.Options
	handlers builtin.Options
}

// list is a flag of words with commas between them.
type list []string

func (l *list) String() string { return strings.Join(*l, ",") }

func (l *list) Set(value string) error {
	*l = text.Split(value)
	return nil
}

func newFlags(s *settings, getenv func(string) string) *flag.FlagSet {
	flags := flag.NewFlagSet("agent", flag.ContinueOnError)
	flags.StringVar(&s.agent.Node, "node-name", getenv("AGENT_NODE_NAME"), "this node's name (default: $AGENT_NODE_NAME)")
	flags.StringVar(&s.agent.PluginDir, "plugin-dir", "/var/lib/kubelet/device-plugins", "the kubelet's device plugin directory")
	flags.StringVar(&s.agent.PodResourcesDir, "pod-resources-dir", "/var/lib/kubelet/pod-resources", "the kubelet's pod resources directory")
	flags.StringVar(&s.agent.RegistryDir, "registry-dir", "/var/lib/kubelet/plugins_registry", "the directory where the kubelet looks for DRA drivers")
	flags.StringVar(&s.agent.StateDir, "state-dir", "/var/lib/petiole", "the directory of the state file and the locks")
	flags.StringVar(&s.agent.LinkDir, "link-dir", "/run/petiole", "the directory of the stable links; the host must see it at the same path, and empty it at boot")
	flags.StringVar(&s.agent.CDIDir, "cdi-dir", "/var/run/cdi", "the directory where the container runtime reads CDI specs; empty to do without CDI")
	flags.StringVar(&s.agent.HandlersDir, "handlers-dir", cmp.Or(getenv("DISCOVERY_HANDLERS_DIRECTORY"), "/var/lib/akri"), "the directory where external handlers register; empty for none")
	flags.Var((*list)(&s.agent.ReplaceHandlers), "replace-handlers", "the built-in `handlers` whose place external ones take, with commas between")
	flags.StringVar(&s.handlers.HostRoot, "host-root", "/", "the directory that holds the host's sys, dev and run/udev")
	s.agent.AllowedDomains = offer.DefaultDomains()
	flags.Var((*list)(&s.agent.AllowedDomains), "allowed-domains", "the `domains` that spec.resourceName may use beside akri.sh, with commas between")
	flags.Var((*list)(&s.agent.Namespaces), "namespaces", "the `namespaces` whose Configurations are served, with commas between (default: all)")
	flags.Var((*list)(&s.agent.ReferenceNamespaces), "reference-namespaces", "the `namespaces` whose Secrets and ConfigMaps any Configuration may use, with commas between")
	flags.BoolVar(&s.agent.NamespacedNames, "namespaced-names", false, "name every new Configuration's resource <namespace>.akri.sh/<name>")
	flags.IntVar(&s.agent.MaxResources, "max-resources", offer.DefaultMaxResources, "how many resource names the node may have, which bounds the kubelet's memory and the Node's size")
	flags.BoolVar(&s.agent.Early, "early", false, "serve from the state file with no credentials and no port, until a full agent takes over")
	flags.BoolVar(&s.agent.NoNodePatch, "no-node-patch", false, "leave it to the kubelet to report changed counts, up to 10 s later")
	flags.BoolVar(&s.agent.NoInotify, "no-inotify", false, "poll the kubelet's directory, as the agent does anyway when inotify fails")
	flags.DurationVar(&s.agent.ProbeInterval, "probe-interval", defaultProbeInterval, "the time between probes of the API server while all is well")
	flags.DurationVar(&s.agent.OutageGrace, "outage-grace", defaultOutageGrace, "how long probes must fail before it counts as an outage")
	return flags
}

// complete checks the parsed flags, and adds what the environment says.
func (s *settings) complete(getenv func(string) string) error {
	if s.agent.Node == "" {
		return errors.New("set --node-name or AGENT_NODE_NAME")
	}
	if faults := validation.IsDNS1123Subdomain(s.agent.Node); len(faults) > 0 {
		return fmt.Errorf("--node-name %q: %s", s.agent.Node, faults[0])
	}
	if s.agent.ProbeInterval <= 0 || s.agent.OutageGrace <= 0 {
		return errors.New("--probe-interval and --outage-grace must be above zero")
	}
	if s.agent.MaxResources < 1 || s.agent.MaxResources > mostResources {
		return fmt.Errorf("--max-resources is %d; it must be from 1 to %d", s.agent.MaxResources, mostResources)
	}
	if s.agent.Early {
		s.Listen = "" // The agent that takes over needs the port.
	}
	for _, domain := range s.agent.AllowedDomains {
		if api.ValidateResourceName(domain+"/x") != nil {
			return fmt.Errorf("--allowed-domains: %q cannot be the domain of a resource", domain)
		}
	}
	if err := contract.ValidateNamespaces(slices.Concat(s.agent.Namespaces, s.agent.ReferenceNamespaces)); err != nil {
		return fmt.Errorf("--namespaces or --reference-namespaces: %w", err)
	}
	var err error
	if shared := getenv("DEBUG_ECHO_INSTANCES_SHARED"); shared != "" {
		s.handlers.DebugEchoShared, err = strconv.ParseBool(shared)
		if err != nil {
			return fmt.Errorf("DEBUG_ECHO_INSTANCES_SHARED is %q; it must be true or false", shared)
		}
	}
	s.agent.HostRoot = s.handlers.HostRoot
	s.agent.LinkDir, err = filepath.Abs(s.agent.LinkDir)
	return err
}
