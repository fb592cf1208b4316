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
	resourceName = regexp.MustCompile(`^[A-Za-z0-9._/-]{0,317}$`)
)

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

	resourceSuffix string
	vfio           bool
}

type selector struct {
	name      string
	rule      *udevrule.Rule
	wholeUnit bool
}

func parse(request discovery.Request, mode details.Mode) (*query, []error, error) {
	s, warnings, err := details.Decode[settings](request.Details, mode)
	switch count := len(s.Rules) + len(s.USB); {
	case err != nil:
		return nil, warnings, err
	case s.Rules == nil && s.USB == nil:
		return nil, warnings, details.Missing("udevRules or usb is required")
	case count == 0:
		warnings = append(warnings, details.Missing("there are no rules, so no device will be found"))
	case count > maxSelectors:
		return nil, warnings, details.Position{}.Errorf("udevRules and usb have %d entries; the limit is %d", count, maxSelectors)
	}
	q := &query{grouped: s.GroupRecursive, busDir: s.USBBusFolder}
	q.permissions, err = details.Permissions(s.Permissions)
	if err != nil {
		return nil, warnings, err
	}
	for i, unit := range s.USB {
		name := fmt.Sprintf("usb[%d]", i)
		rule, err := unit.rule(name)
		if err != nil {
			return nil, warnings, err
		}
		q.selectors = append(q.selectors, selector{name: name, rule: rule, wholeUnit: true})
	}
	if err := q.addRules(s.Rules); err != nil {
		return nil, warnings, err
	}
	return q, warnings, q.readProperties(request.Properties)
}

func (q *query) addRules(sources []details.Text) error {
	size := 0
	for i, source := range sources {
		name := fmt.Sprintf("udevRules[%d]", i)
		rule, err := udevrule.Parse(source.Value)
		if fault, ok := errors.AsType[*udevrule.Error](err); ok {
			return source.Within(fault.Column).Errorf("%s: %v", name, fault)
		}
		size += rule.Size()
		if size > maxRulesSize {
			return source.Errorf("%s: the rules so far are too large as regular expressions; use fewer wildcards and repeats", name)
		}
		if term := rule.DatabaseTerm(); term != nil && q.databaseTerm == "" {
			q.databaseTerm = name + ": " + showTerm(term)
		}
		q.selectors = append(q.selectors, selector{name: name, rule: rule})
	}
	return nil
}

func (u usbSettings) rule(name string) (*udevrule.Rule, error) {
	var ids [2]string
	for i, field := range [...]details.Text{u.Vendor, u.Product} {
		key, id := [...]string{"vendor", "product"}[i], strings.ToLower(strings.TrimSpace(field.Value))
		switch {
		case id == "" && key == "vendor":
			return nil, u.Errorf("%s needs a vendor: the first four digits of the ID that lsusb shows", name)
		case id == "":
		case !usbID.MatchString(id):
			return nil, field.Errorf("%s.%s is %s; it must be four hexadecimal digits, such as 0403", name, key, details.Quote(field.Value))
		default:
			ids[i] = fmt.Sprintf("%04s", strings.TrimPrefix(id, "0x"))
		}
	}
	serial := strings.TrimSpace(u.Serial.Value)
	if len(serial) > maxSerialBytes {
		return nil, u.Serial.Errorf("%s.serial has %d bytes; the limit is %d", name, len(serial), maxSerialBytes)
	}
	port := strings.TrimSpace(u.Port.Value)
	if port != "" && !usbPort.MatchString(port) {
		return nil, u.Port.Errorf("%s.port is %s; it must be the kernel's name for the socket, such as 1-2.1, "+
			"or status.identity.port up to the socket, such as pci-0000:00:14.0/usb2-2.1", name, details.Quote(port))
	}
	return udevrule.USB(udevrule.Unit{Vendor: ids[0], Product: ids[1], Serial: serial, Port: port}), nil
}

// readProperties takes Akri's two discoveryProperties. They may be secret, so errors do not quote them.
func (q *query) readProperties(properties map[string][]byte) error {
	name := strings.TrimSpace(string(properties["devicePluginResourceName"]))
	if !resourceName.MatchString(name) {
		return errors.New("the discovery property devicePluginResourceName must be a resource name, such as example.com/stick")
	}
	q.resourceSuffix = strings.ToUpper(strings.NewReplacer(".", "_", "/", "_").Replace(name))
	q.vfio = strings.EqualFold(strings.TrimSpace(string(properties["vfioPassthrough"])), "true")
	return nil
}
