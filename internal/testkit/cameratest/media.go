package cameratest

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"html"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// Media is a choice of ONVIF's media services.
type Media int

const (
	// Media1 is Profile S's.
	Media1 Media = iota
	// Media2 is Profile T's.
	Media2
	// Media1BeforeGetServices is named only by GetCapabilities.
	Media1BeforeGetServices
	// Media1AndBrokenMedia2 lists both, and fails each call to the newer.
	Media1AndBrokenMedia2
)

const (
	media1Space = "http://www.onvif.org/ver10/media/wsdl"
	media2Space = "http://www.onvif.org/ver20/media/wsdl"
	media1Path  = "/onvif/Media"
	media2Path  = "/onvif/Media2"
	tokenStart  = "Profile_"
)

type operation struct {
	XMLName      xml.Name
	ProfileToken string
	// Protocol and Type are Media2's, and StreamSetup is Media1's.
	Protocol    string
	Type        []string
	StreamSetup struct {
		Stream    string `xml:"http://www.onvif.org/ver10/schema Stream"`
		Transport struct {
			Protocol string `xml:"http://www.onvif.org/ver10/schema Protocol"`
		} `xml:"http://www.onvif.org/ver10/schema Transport"`
	}
}

// mediaSpaces are by the service's path.
func (c *camera) mediaSpaces() map[string]string {
	switch {
	case c.Streams == nil:
		return nil
	case c.Media == Media2:
		return map[string]string{media2Path: media2Space}
	case c.Media == Media1AndBrokenMedia2:
		return map[string]string{media1Path: media1Space, media2Path: media2Space}
	}
	return map[string]string{media1Path: media1Space}
}

func (c *camera) mediaXAddr(host, path string) string {
	return html.EscapeString("http://" + cmp.Or(c.MediaHost, host) + path)
}

func (c *camera) mediaServices(host string) (services string) {
	spaces := c.mediaSpaces()
	for _, path := range slices.Sorted(maps.Keys(spaces)) {
		services += "<tds:Service><tds:Namespace>" + spaces[path] + "</tds:Namespace><tds:XAddr>" + c.mediaXAddr(host, path) +
			"</tds:XAddr><tds:Version><tt:Major>2</tt:Major><tt:Minor>60</tt:Minor></tds:Version></tds:Service>"
	}
	return services
}

func (c *camera) mediaCapability(host string) string {
	if c.mediaSpaces()[media1Path] == "" {
		return ""
	}
	return "<tt:Media><tt:XAddr>" + c.mediaXAddr(host, media1Path) + "</tt:XAddr></tt:Media>"
}

func (c *camera) serveMedia(w http.ResponseWriter, space string, op operation) {
	content := ""
	switch {
	case op.XMLName.Space != space || space == media2Space && c.Media == Media1AndBrokenMedia2:
	case op.XMLName.Local == "GetProfiles":
		content = c.profiles(space, op)
	case op.XMLName.Local == "GetStreamUri":
		content = c.streamURI(space, op)
	}
	if content == "" {
		fault(w, http.StatusBadRequest, "Sender", "InvalidArgVal", "Argument Value Invalid")
		return
	}
	respond(w, http.StatusOK, fmt.Sprintf(`<m:%sResponse xmlns:m=%q>%s</m:%[1]sResponse>`, op.XMLName.Local, space, content))
}

// profiles starts with one that has no video.
func (c *camera) profiles(space string, op operation) string {
	name, video := "<tt:Name>profile</tt:Name>", `<tt:VideoEncoderConfiguration token="v"><tt:Encoding>H264</tt:Encoding></tt:VideoEncoderConfiguration>`
	sound := ""
	if space == media2Space {
		name, video, sound = "<m:Name>profile</m:Name>", "", `<m:Configurations><m:AudioEncoder token="a"><tt:Encoding>PCMU</tt:Encoding></m:AudioEncoder></m:Configurations>`
		if slices.Contains(op.Type, "VideoEncoder") || slices.Contains(op.Type, "All") {
			video = `<m:Configurations><m:VideoEncoder token="v"><tt:Encoding>H265</tt:Encoding></m:VideoEncoder></m:Configurations>`
		}
	}
	all := `<m:Profiles token="sound" fixed="true">` + name + sound + `</m:Profiles>`
	for i := range c.Streams {
		all += fmt.Sprintf(`<m:Profiles token="%s%d" fixed="true">%s%s</m:Profiles>`, tokenStart, i, name, video)
	}
	return all
}

func (c *camera) streamURI(space string, op operation) string {
	i, err := strconv.Atoi(strings.TrimPrefix(op.ProfileToken, tokenStart))
	switch setup := op.StreamSetup; {
	case err != nil || i < 0 || i >= len(c.Streams):
	case space == media2Space && op.Protocol == "RTSP":
		return "<m:Uri>" + html.EscapeString(c.Streams[i]) + "</m:Uri>"
	case space == media1Space && setup.Stream == "RTP-Unicast" && setup.Transport.Protocol == "RTSP":
		return "<m:MediaUri><tt:Uri>" + html.EscapeString(c.Streams[i]) + "</tt:Uri><tt:InvalidAfterConnect>false</tt:InvalidAfterConnect>" +
			"<tt:InvalidAfterReboot>false</tt:InvalidAfterReboot><tt:Timeout>PT0S</tt:Timeout></m:MediaUri>"
	}
	return ""
}
