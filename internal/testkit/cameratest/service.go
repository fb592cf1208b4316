package cameratest

import (
	"encoding/xml"
	"fmt"
	"html"
	"io"
	"mime"
	"net/http"
	"time"
)

const servicePath = "/onvif/device_service"

type call struct {
	XMLName xml.Name `xml:"http://www.w3.org/2003/05/soap-envelope Envelope"`
	Header  struct {
		Security struct {
			Token *token `xml:"http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-wssecurity-secext-1.0.xsd UsernameToken"`
		} `xml:"http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-wssecurity-secext-1.0.xsd Security"`
	} `xml:"http://www.w3.org/2003/05/soap-envelope Header"`
	Body struct {
		Operation operation `xml:",any"`
	} `xml:"http://www.w3.org/2003/05/soap-envelope Body"`
}

func (c *camera) now() time.Time { return time.Now().Add(c.Skew).UTC() }

// ServeHTTP is the device service. A GET, which ONVIF leaves open, gives the UUID.
func (c *camera) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c.fleet.mu.Lock()
	c.fleet.calls++
	c.fleet.mu.Unlock()
	w.Header().Set("Date", c.now().Format(http.TimeFormat))
	media, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	switch {
	case c.Service != nil:
		c.Service.ServeHTTP(w, r)
	case r.URL.Path != servicePath && c.mediaSpaces()[r.URL.Path] == "":
		http.NotFound(w, r)
	case r.Method == http.MethodGet:
		fmt.Fprintln(w, c.UUID)
	case r.Method != http.MethodPost:
		w.WriteHeader(http.StatusMethodNotAllowed)
	case media != "application/soap+xml":
		w.WriteHeader(http.StatusUnsupportedMediaType)
	default:
		c.serveCall(w, r)
	}
}

func (c *camera) serveCall(w http.ResponseWriter, r *http.Request) {
	var request call
	if xml.NewDecoder(io.LimitReader(r.Body, 64<<10)).Decode(&request) != nil {
		fault(w, http.StatusBadRequest, "Sender", "WellFormed", "Well-formed Error")
		return
	}
	operation := request.Body.Operation.XMLName
	open := operation.Local == "GetServices" || operation.Local == "GetSystemDateAndTime" && !c.ClockNeedsLogin
	if !open && !c.admit(w, r, request.Header.Security.Token) {
		return
	}
	if r.URL.Path != servicePath {
		c.serveMedia(w, c.mediaSpaces()[r.URL.Path], request.Body.Operation)
		return
	}
	content := c.answer(operation.Local, r.Host)
	if content == "" || operation.Space != deviceSpace {
		fault(w, http.StatusInternalServerError, "Receiver", "ActionNotSupported", "Optional Action Not Implemented")
		return
	}
	respond(w, http.StatusOK, fmt.Sprintf("<tds:%sResponse>%s</tds:%[1]sResponse>", operation.Local, content))
}

func (c *camera) answer(operation, host string) string {
	switch operation {
	case "GetServices": // The two that every device must list. Only the first has operations here.
		if c.Media == Media1BeforeGetServices {
			return ""
		}
		services := ""
		for _, space := range []string{deviceSpace, "http://www.onvif.org/ver10/events/wsdl"} {
			services += "<tds:Service><tds:Namespace>" + space + "</tds:Namespace><tds:XAddr>http://" + html.EscapeString(host) + servicePath +
				"</tds:XAddr><tds:Version><tt:Major>2</tt:Major><tt:Minor>60</tt:Minor></tds:Version></tds:Service>"
		}
		return services + c.mediaServices(host)
	case "GetCapabilities":
		return "<tds:Capabilities>" + c.mediaCapability(host) + "</tds:Capabilities>"
	case "GetSystemDateAndTime":
		element, now := "UTCDateTime", c.now().Add(c.LocalAsUTC)
		if c.OmitUTC {
			element = "LocalDateTime"
		}
		return fmt.Sprintf("<tds:SystemDateAndTime><tt:DateTimeType>Manual</tt:DateTimeType><tt:DaylightSavings>false</tt:DaylightSavings><tt:%s>"+
			"<tt:Time><tt:Hour>%d</tt:Hour><tt:Minute>%d</tt:Minute><tt:Second>%d</tt:Second></tt:Time>"+
			"<tt:Date><tt:Year>%d</tt:Year><tt:Month>%d</tt:Month><tt:Day>%d</tt:Day></tt:Date></tt:%[1]s></tds:SystemDateAndTime>",
			element, now.Hour(), now.Minute(), now.Second(), now.Year(), now.Month(), now.Day())
	case "GetDeviceInformation":
		return "<tds:Manufacturer>Petiole</tds:Manufacturer><tds:Model>Mock</tds:Model><tds:FirmwareVersion>1</tds:FirmwareVersion>" +
			"<tds:SerialNumber>" + html.EscapeString(c.UUID) + "</tds:SerialNumber><tds:HardwareId>1</tds:HardwareId>"
	case "GetNetworkInterfaces":
		manual := ""
		for _, address := range c.fleet.ownAddresses() {
			if address.Is4() {
				manual += "<tt:Manual><tt:Address>" + address.String() + "</tt:Address><tt:PrefixLength>24</tt:PrefixLength></tt:Manual>"
			}
		}
		return `<tds:NetworkInterfaces token="eth0"><tt:Enabled>true</tt:Enabled><tt:Info><tt:Name>eth0</tt:Name>` +
			"<tt:HwAddress>" + html.EscapeString(c.MAC) + "</tt:HwAddress><tt:MTU>1500</tt:MTU></tt:Info>" +
			"<tt:IPv4><tt:Enabled>true</tt:Enabled><tt:Config>" + manual + "<tt:DHCP>false</tt:DHCP></tt:Config></tt:IPv4></tds:NetworkInterfaces>"
	}
	return ""
}

func fault(w http.ResponseWriter, status int, code, subcode, reason string) {
	respond(w, status, "<s:Fault><s:Code><s:Value>s:"+code+"</s:Value><s:Subcode><s:Value>ter:"+subcode+"</s:Value></s:Subcode></s:Code>"+
		`<s:Reason><s:Text xml:lang="en">`+reason+"</s:Text></s:Reason></s:Fault>")
}

func respond(w http.ResponseWriter, status int, body string) {
	w.Header().Set("Content-Type", "application/soap+xml; charset=utf-8")
	w.WriteHeader(status)
	fmt.Fprint(w, `<?xml version="1.0" encoding="UTF-8"?><s:Envelope xmlns:s="`+envelopeSpace+`" xmlns:tds="`+deviceSpace+
		`" xmlns:tt="http://www.onvif.org/ver10/schema" xmlns:ter="http://www.onvif.org/ver10/error"><s:Body>`+body+`</s:Body></s:Envelope>`)
}
