package udev

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/petiole/petiole/internal/discovery/details"
	"github.com/petiole/petiole/internal/discovery/host/udevrule"
	"github.com/petiole/petiole/pkg/discovery"
)

const (
	maxSelectors = 1_000
	// maxRulesSize keeps one Configuration's regular expressions to a few megabytes.
	maxRulesSize   = 50_000
	maxSerialBytes = 256
)

var (
	usbID = regexp.MustCompile(`^(?:[0-9a-f]{4}|0x[0-9a-f]{1,4})$`)
	// usbPort is the kernel's name for a socket, or an identity's.
	usbPort      = regexp.MustCompile(`^(?:\S+/usb)?[1-9]\d*-[1-9]\d*(?:\.[1-9]\d*)*$`)
	resourceName = regexp.MustCompile(`^[A-Za-z0-9._/-]*$`)
)

// maxResourceName is a domain, a slash and a name. A pattern that counted so far would take 250 KB.
const maxResourceName = 317

type settings struct {
	Rules          []details.Text `yaml:"udevRules,commas"`
	USB            []usbSettings  `yaml:"usb"`
	GroupRecursive bool           `yaml:"groupRecursive"`
	Permissions    details.Text   `yaml:"permissions"`
	USBBusFolder   bool           `yaml:"usbBusFolder,harmless"`
}

type usbSettings struct {
	details.Position
	Vendor  details.Text `yaml:"vendor"`
	Product details.Text `yaml:"product"`
	Serial  details.Text `yaml:"serial"`
	Port    details.Text `yaml:"port"`
}

// query is what one Configuration asks for.
type query struct {
	selectors []selector // Those for whole units first.
	// databaseTerm names a term that needs the udev database, if there is one.
	databaseTerm string
	grouped      bool
	busDir       bool
	permissions  string
	describe     bool

	resourceSuffix string
	vfio           bool
}

type selector struct {
	name      string
	rule      *udevrule.Rule
	wholeUnit bool
}

func parse(r *details.Reader, request discovery.Request) *query {
	s := details.Read[settings](r, request.Details)
	switch count := len(s.Rules) + len(s.USB); {
	case s.Rules == nil && s.USB == nil:
		r.Failf(details.Position{}, "udevRules or usb is required")
	case count == 0:
		r.Warnf(details.Position{}, "there are no rules, so no device will be found")
	case count > maxSelectors:
		r.Failf(details.Position{}, "udevRules and usb have %d entries; the limit is %d", count, maxSelectors)
		return nil
	}
	q := &query{grouped: s.GroupRecursive, busDir: s.USBBusFolder, permissions: r.Permissions(s.Permissions), describe: request.Describe}
	for i, unit := range s.USB {
		name := fmt.Sprintf("usb[%d]", i)
		q.selectors = append(q.selectors, selector{name: name, rule: unit.rule(r, name), wholeUnit: true})
	}
	q.addRules(r, s.Rules)
	q.readProperties(r, request.Properties)
	return q
}

func (q *query) addRules(r *details.Reader, sources []details.Text) {
	size := 0
	for i, source := range sources {
		name := fmt.Sprintf("udevRules[%d]", i)
		rule, err := udevrule.Parse(source.Value)
		if fault, ok := errors.AsType[*udevrule.Error](err); ok {
			r.Failf(source.Within(fault.Column), "%s: %v", name, fault)
			return
		}
		size += rule.Size()
		if size > maxRulesSize {
			r.Failf(source.Position, "%s: the rules so far are too large as regular expressions; use fewer wildcards and repeats", name)
			return
		}
		if term := rule.DatabaseTerm(); term != nil && q.databaseTerm == "" {
			q.databaseTerm = name + ": " + showTerm(term)
		}
		q.selectors = append(q.selectors, selector{name: name, rule: rule})
	}
}

func (u usbSettings) rule(r *details.Reader, name string) *udevrule.Rule {
	if u.Vendor.Word() == "" {
		r.Failf(u.Position, "%s needs a vendor: the first four digits of the ID that lsusb shows", name)
	}
	vendor, product := readID(r, name+".vendor", u.Vendor), readID(r, name+".product", u.Product)
	serial, port := u.Serial.Word(), u.Port.Word()
	if len(serial) > maxSerialBytes {
		r.Failf(u.Serial.Position, "%s.serial has %d bytes; the limit is %d", name, len(serial), maxSerialBytes)
	}
	if port != "" && !usbPort.MatchString(port) {
		r.Failf(u.Port.Position, "%s.port is %s; it must be the kernel's name for the socket, such as 1-2.1, "+
			"or status.identity.port up to the socket, such as pci-0000:00:14.0/usb2-2.1", name, details.Quote(port))
	}
	return udevrule.USB(udevrule.Unit{Vendor: vendor, Product: product, Serial: serial, Port: port})
}

func readID(r *details.Reader, key string, written details.Text) string {
	id := strings.ToLower(written.Word())
	if id == "" {
		return ""
	}
	if !usbID.MatchString(id) {
		r.Failf(written.Position, "%s is %s; it must be four hexadecimal digits, such as 0403", key, details.Quote(written.Value))
	}
	return fmt.Sprintf("%04s", strings.TrimPrefix(id, "0x"))
}

// readProperties takes Akri's two discoveryProperties. They may be secret, so errors do not quote them.
func (q *query) readProperties(r *details.Reader, properties map[string][]byte) {
	name := strings.TrimSpace(string(properties["devicePluginResourceName"]))
	if len(name) > maxResourceName || !resourceName.MatchString(name) {
		r.Failf(details.Position{}, "the discovery property devicePluginResourceName must be a resource name, such as example.com/stick")
	}
	q.resourceSuffix = strings.ToUpper(strings.NewReplacer(".", "_", "/", "_").Replace(name))
	q.vfio = strings.EqualFold(strings.TrimSpace(string(properties["vfioPassthrough"])), "true")
}
