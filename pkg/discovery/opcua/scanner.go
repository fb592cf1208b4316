package opcua

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/internal/discovery/details"
)

// maxChecks is how many of one discovery server's servers are checked at once.
const maxChecks = 64

// server is an application that this node has reached.
type server struct {
	uri, name string
	// url is what pods get, and address is where it led.
	url     string
	address netip.AddrPort
	// identity comes from the details and the reply alone, so all nodes agree on it.
	identity string
	// direct is true if the details name the server itself; local if they do so as localhost.
	direct, local bool
}

// attributes take the host and port from the identity, since the URL depends on what each node can reach.
func (s server) attributes() map[string]string {
	hostPort, _, _ := strings.Cut(s.identity, "/")
	hostPort, _, _ = strings.Cut(hostPort, " ")
	host, port, _ := net.SplitHostPort(hostPort) // An identity starts with both.
	return map[string]string{"name": s.name, "address": host, "servicePort": port}
}

// scanner asks one configured URL, at its own pace.
type scanner struct {
	handler  *handler
	settings *settings
	asked    location
	source   *source
	names    names
}

func (s *scanner) run(ctx context.Context) error {
	for {
		s.names.nextScan()
		outcome := s.scan(ctx)
		if ctx.Err() == nil {
			s.source.scanned(outcome)
		}
		if !async.Sleep(ctx, s.settings.interval, nil) {
			return nil
		}
	}
}

func (s *scanner) scan(ctx context.Context) outcome {
	answer := s.reach(ctx, s.asked, true)
	if answer.err != nil {
		return outcome{err: answer.err}
	}
	var result outcome
	var checks errgroup.Group
	checks.SetLimit(maxChecks)
	faults := make([]error, len(answer.applications))
	for i, app := range answer.applications {
		if why := s.unwanted(app); why != "" {
			result.misses = append(result.misses, fmt.Sprintf("%s lists %s, %s", s.asked.url, details.Quote(app.name), why))
			continue
		}
		checks.Go(func() error {
			faults[i] = async.Guard(func() error {
				found, err := s.locate(ctx, app, answer)
				if err == nil {
					s.source.saw(found)
				}
				return err
			})
			return nil
		})
	}
	_ = checks.Wait() // Each check's error is in faults.
	for i, fault := range faults {
		if fault != nil {
			name := details.Quote(answer.applications[i].name)
			result.warnings = append(result.warnings, fmt.Sprintf("%s lists %s, %v", s.asked.url, name, fault))
		}
	}
	if len(answer.applications) == 0 {
		result.misses = []string{s.asked.url + " answers, and lists no server"}
	}
	slices.Sort(result.misses)
	slices.Sort(result.warnings)
	return result
}

func (s *scanner) unwanted(app application) string {
	switch {
	case app.kind == discoveryServerKind:
		return "which is a discovery server"
	case app.kind == clientAndServerKind && !s.settings.clientAndServer:
		return "which is a client as well as a server; set includeClientAndServer: true to offer it"
	case app.kind != serverKind && app.kind != clientAndServerKind:
		return "which is not a server"
	case !s.settings.names.Passes(app.name):
		return "which applicationNames leaves out"
	}
	return ""
}

// reach asks the first of a URL's addresses that answers. A loopback address is dialled only if it is
// configured, never because a reply names it.
func (s *scanner) reach(ctx context.Context, at location, configured bool) reply {
	addresses, err := s.names.resolve(ctx, s.handler.network, at.host)
	for _, address := range addresses[:min(len(addresses), maxAddresses)] {
		if isLoopbackOrUnspecified(address) && !configured {
			continue
		}
		answer := s.handler.ask(ctx, question{at.url, netip.AddrPortFrom(address, at.port)}, s.settings.interval)
		if answer.err == nil {
			return answer
		}
		err = cmp.Or(err, answer.err)
	}
	return reply{err: cmp.Or(err, errors.New("its name leads back to this node"))}
}

// locate finds a URL that leads from this node to app.
func (s *scanner) locate(ctx context.Context, app application, answer reply) (server, error) {
	// Every server lists itself, so the only entry of a list is the server that was asked.
	if len(answer.applications) == 1 {
		return s.locateSelf(ctx, app, answer.from), nil
	}
	if len(app.urls) == 0 {
		return server{}, errors.New("which has no opc.tcp URL")
	}
	candidates := slices.DeleteFunc(slices.Clone(app.urls), location.isLoopbackOrUnspecified)
	// A server whose name does not resolve here is most often on its discovery server's machine.
	for _, at := range app.urls {
		if beside := s.asked.with(at.port, at.path); !slices.Contains(candidates, beside) {
			candidates = append(candidates, beside)
		}
	}
	var faults []string
	for _, at := range candidates {
		address, err := s.confirm(ctx, app, at)
		if err == nil {
			found := server{uri: app.uri, name: app.name, url: at.url, address: address, local: isLoopbackOrUnspecified(address.Addr())}
			found.identity = s.identify(app, at, address)
			return found, nil
		}
		faults = append(faults, fmt.Sprintf("%s: %v", at.url, err))
	}
	return server{}, fmt.Errorf("which this node cannot reach (%s)", strings.Join(faults, "; "))
}

// confirm checks that app, and not some other server, answers at a URL.
func (s *scanner) confirm(ctx context.Context, app application, at location) (netip.AddrPort, error) {
	answer := s.reach(ctx, at, at.host == s.asked.host)
	if answer.err != nil {
		return netip.AddrPort{}, answer.err
	}
	directory := slices.ContainsFunc(answer.applications, func(a application) bool { return a.onlyLists(app, at.port) })
	if directory || !slices.ContainsFunc(answer.applications, func(a application) bool { return a.uri == app.uri }) {
		return netip.AddrPort{}, errors.New("another application answers there")
	}
	return answer.from, nil
}

// onlyLists is true if a is a discovery server on port, and app is a separate program that it lists.
func (a application) onlyLists(app application, port uint16) bool {
	onPort := func(at location) bool { return at.port == port }
	together := func(at location) bool {
		return !at.isLoopbackOrUnspecified() &&
			slices.ContainsFunc(app.urls, func(other location) bool { return other.hostPort() == at.hostPort() })
	}
	return a.kind == discoveryServerKind && slices.ContainsFunc(a.urls, onPort) && !slices.ContainsFunc(a.urls, together)
}

// locateSelf keeps the URL that the server advertises if that leads to it, as its certificate names
// that host. Otherwise the configured one is known to work.
func (s *scanner) locateSelf(ctx context.Context, app application, from netip.AddrPort) server {
	found := server{uri: app.uri, name: app.name, url: s.asked.url, address: from, direct: true}
	found.local = isLoopbackOrUnspecified(from.Addr())
	path := ""
	if len(app.urls) > 0 {
		path = app.urls[0].path
	}
	found.identity = identity(s.asked, path)
	if strings.Trim(s.asked.path, "/") == "" && strings.Trim(path, "/") != "" {
		found.url = s.asked.with(s.asked.port, path).url
	}
	for _, at := range app.urls {
		var leads bool
		switch {
		case at.isLoopbackOrUnspecified():
		case found.local: // Unlike localhost, this works from a pod's own network.
			address, err := s.confirm(ctx, app, at)
			leads = err == nil
			if leads {
				found.address = address
			}
		case at.port == from.Port():
			addresses, _ := s.names.resolve(ctx, s.handler.network, at.host) // A name that fails leads nowhere.
			leads = slices.Contains(addresses, from.Addr()) && !slices.ContainsFunc(addresses, isLoopbackOrUnspecified)
		}
		if leads {
			found.url = at.url
			break
		}
	}
	return found
}

// identify names a server that a discovery server lists. Application URIs are no use: units of one
// model often share one.
func (s *scanner) identify(app application, chosen location, address netip.AddrPort) string {
	path := app.urls[0].path
	for _, configured := range s.settings.urls {
		if at := configured.hostPort(); at == chosen.hostPort() || at == address.String() {
			return identity(configured, path)
		}
	}
	for _, at := range app.urls {
		switch {
		case at.isLoopbackOrUnspecified():
		case strings.ContainsAny(at.host, ".:"):
			return identity(at, path)
		default: // Clones of one machine have one bare name.
			return identity(at, path) + " via " + s.asked.host
		}
	}
	return identity(s.asked.with(app.urls[0].port, ""), path)
}

func identity(at location, path string) string { return at.hostPort() + strings.TrimRight(path, "/") }
