package cameratest

import (
	"encoding/xml"
	"errors"
	"fmt"
	"html"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

const (
	discoveryPort = 3702
	group4        = "239.255.255.250"
	group6        = "ff02::c"
	appMaxDelay   = 500 * time.Millisecond

	envelopeSpace   = "http://www.w3.org/2003/05/soap-envelope"
	addressingSpace = "http://schemas.xmlsoap.org/ws/2004/08/addressing"
	discoverySpace  = "http://schemas.xmlsoap.org/ws/2005/04/discovery"
	networkSpace    = "http://www.onvif.org/ver10/network/wsdl"
	deviceSpace     = "http://www.onvif.org/ver10/device/wsdl"
	everyone        = "urn:schemas-xmlsoap-org:ws:2005:04:discovery"
)

func is4(socket *net.UDPConn) bool { return socket.LocalAddr().(*net.UDPAddr).IP.To4() != nil }

// join ignores errors: the group may have been joined already, or the link may lack this version of IP.
func (f *Fleet) join(link *net.Interface) {
	for _, socket := range f.sockets {
		if is4(socket) {
			_ = ipv4.NewPacketConn(socket).JoinGroup(link, &net.UDPAddr{IP: net.ParseIP(group4)})
		} else {
			_ = ipv6.NewPacketConn(socket).JoinGroup(link, &net.UDPAddr{IP: net.ParseIP(group6)})
		}
	}
}

type declarations struct {
	Attributes []xml.Attr `xml:",any,attr"`
}

type probe struct {
	XMLName xml.Name `xml:"http://www.w3.org/2003/05/soap-envelope Envelope"`
	declarations
	Header struct {
		Action    string `xml:"http://schemas.xmlsoap.org/ws/2004/08/addressing Action"`
		MessageID string `xml:"http://schemas.xmlsoap.org/ws/2004/08/addressing MessageID"`
		To        string `xml:"http://schemas.xmlsoap.org/ws/2004/08/addressing To"`
	} `xml:"http://www.w3.org/2003/05/soap-envelope Header"`
	Body struct {
		declarations
		Probe *struct {
			declarations
			Types struct {
				declarations
				List string `xml:",chardata"`
			} `xml:"http://schemas.xmlsoap.org/ws/2005/04/discovery Types"`
			Scopes string `xml:"http://schemas.xmlsoap.org/ws/2005/04/discovery Scopes"`
		} `xml:"http://schemas.xmlsoap.org/ws/2005/04/discovery Probe"`
	} `xml:"http://www.w3.org/2003/05/soap-envelope Body"`
}

// asksForCameras is false for a type whose prefix is not declared.
func (p *probe) asksForCameras() bool {
	body := p.Body.Probe
	if body == nil || p.Header.Action != discoverySpace+"/Probe" || p.Header.To != everyone || p.Header.MessageID == "" {
		return false
	}
	spaces := map[string]string{}
	for _, attribute := range slices.Concat(p.Attributes, p.Body.Attributes, body.Attributes, body.Types.Attributes) {
		if attribute.Name.Space == "xmlns" {
			spaces[attribute.Name.Local] = attribute.Value
		}
	}
	for name := range strings.FieldsSeq(body.Types.List) {
		prefix, local, _ := strings.Cut(name, ":")
		if full := spaces[prefix] + " " + local; full != networkSpace+" NetworkVideoTransmitter" && full != deviceSpace+" Device" {
			return false
		}
	}
	return true
}

func (f *Fleet) answerProbes(socket *net.UDPConn) {
	buffer := make([]byte, 32<<10)
	for {
		size, from, err := socket.ReadFromUDPAddrPort(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		var p probe
		if err != nil || xml.Unmarshal(buffer[:size], &p) != nil || !p.asksForCameras() || !f.isNew(p.Header.MessageID+from.String()) {
			continue
		}
		for _, c := range f.cameras {
			if !c.inScopes(p.Body.Probe.Scopes) {
				continue
			}
			f.running.Go(func() {
				if !c.Hasty {
					select {
					case <-f.closed:
					case <-time.After(rand.N(appMaxDelay)):
					}
				}
				reply := c.datagram("ProbeMatches", addressingSpace+"/role/anonymous",
					"<wsa:RelatesTo>"+html.EscapeString(p.Header.MessageID)+"</wsa:RelatesTo>", "<d:ProbeMatch>"+c.description()+"</d:ProbeMatch>")
				if len(reply) > 0 {
					_, _ = socket.WriteToUDPAddrPort(reply, from) // UDP may be lost.
				}
			})
		}
	}
}

func (f *Fleet) isNew(id string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if slices.Contains(f.probes, id) {
		return false
	}
	f.probes = append(f.probes[max(0, len(f.probes)-100):], id)
	f.probeCount++
	return true
}

// Hello announces all cameras.
func (f *Fleet) Hello() {
	for _, c := range f.cameras {
		f.multicast(c.datagram("Hello", everyone, "", c.description()))
	}
}

// Bye says that all cameras are leaving. They still answer until Close.
func (f *Fleet) Bye() {
	for _, c := range f.cameras {
		f.multicast(c.datagram("Bye", everyone, "", c.endpoint()))
	}
}

// multicast ignores errors, as a link may lack a version of IP.
func (f *Fleet) multicast(message []byte) {
	f.mu.Lock()
	links := f.links
	f.mu.Unlock()
	for _, link := range links {
		for _, socket := range f.sockets {
			switch {
			case len(message) == 0:
			case is4(socket):
				_, _ = ipv4.NewPacketConn(socket).WriteTo(message, &ipv4.ControlMessage{IfIndex: link.Index}, &net.UDPAddr{IP: net.ParseIP(group4), Port: discoveryPort})
			default:
				_, _ = ipv6.NewPacketConn(socket).WriteTo(message, &ipv6.ControlMessage{IfIndex: link.Index}, &net.UDPAddr{IP: net.ParseIP(group6), Port: discoveryPort})
			}
		}
	}
}

func (c *camera) scopes() []string {
	return append([]string{
		"onvif://www.onvif.org/Profile/Streaming", "onvif://www.onvif.org/type/video_encoder",
		"onvif://www.onvif.org/hardware/Mock", "onvif://www.onvif.org/name/Mock",
	}, c.Scopes...)
}

// inScopes matches by whole path segments, the default rule.
func (c *camera) inScopes(wanted string) bool {
	for prefix := range strings.FieldsSeq(wanted) {
		if !slices.ContainsFunc(c.scopes(), func(scope string) bool { return strings.HasPrefix(scope+"/", strings.TrimSuffix(prefix, "/")+"/") }) {
			return false
		}
	}
	return true
}

func (c *camera) endpoint() string {
	return "<wsa:EndpointReference><wsa:Address>urn:uuid:" + html.EscapeString(c.UUID) + "</wsa:Address></wsa:EndpointReference>"
}

func (f *Fleet) ownAddresses() []netip.Addr {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.addresses
}

func (c *camera) description() string {
	xaddrs := c.XAddrs
	if xaddrs == nil {
		for _, address := range c.fleet.ownAddresses() {
			host := strings.TrimSuffix(netip.AddrPortFrom(address, uint16(c.Port)).String(), ":80")
			xaddrs = append(xaddrs, "http://"+host+servicePath)
		}
	}
	return c.endpoint() + "<d:Types>dn:NetworkVideoTransmitter tds:Device</d:Types>" +
		"<d:Scopes>" + html.EscapeString(strings.Join(c.scopes(), " ")) + "</d:Scopes>" +
		"<d:XAddrs>" + html.EscapeString(strings.ReplaceAll(strings.Join(xaddrs, " "), "PORT", strconv.Itoa(c.Port))) + "</d:XAddrs>" +
		"<d:MetadataVersion>1</d:MetadataVersion>"
}

func (c *camera) datagram(action, to, headers, content string) []byte {
	f := c.fleet
	f.mu.Lock()
	f.messages++
	number := f.messages
	f.mu.Unlock()
	message := fmt.Sprintf(`<?xml version="1.0" encoding="UTF-8"?>`+
		`<s:Envelope xmlns:s="`+envelopeSpace+`" xmlns:wsa="`+addressingSpace+`" xmlns:d="`+discoverySpace+`" xmlns:dn="`+networkSpace+`" xmlns:tds="`+deviceSpace+`">`+
		`<s:Header><wsa:Action>`+discoverySpace+`/%s</wsa:Action><wsa:MessageID>urn:uuid:%08x-0000-4000-8000-%012x</wsa:MessageID>%s<wsa:To>%s</wsa:To>`+
		`<d:AppSequence InstanceId="%d" MessageNumber="%[3]d"/></s:Header><s:Body><d:%[1]s>%[7]s</d:%[1]s></s:Body></s:Envelope>`,
		action, rand.Uint32(), number, headers, to, f.instance, content)
	if c.Rewrite != nil {
		message = c.Rewrite(message)
	}
	return []byte(message)
}
