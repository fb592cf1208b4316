package onvif

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/petiole/petiole/internal/discovery/network/soap"
)

const (
	mediaSpace  = "http://www.onvif.org/ver10/media/wsdl"
	media2Space = "http://www.onvif.org/ver20/media/wsdl"
	schemaSpace = "http://www.onvif.org/ver10/schema"

	maxStreams = 8
	// mediaTime bounds all the calls for one camera's streams.
	mediaTime = 30 * time.Second
)

// media is one of ONVIF's two media services, which ask the same in different words.
type media struct {
	space, url string
	// profilesQuery and streamSetup are XML. encoder leads from a profile to its video.
	profilesQuery, streamSetup string
	encoder, uri               []string
}

func media1(url string) media {
	return media{
		space: mediaSpace, url: url,
		streamSetup: `<StreamSetup><Stream xmlns="` + schemaSpace + `">RTP-Unicast</Stream>` +
			`<Transport xmlns="` + schemaSpace + `"><Protocol>RTSP</Protocol></Transport></StreamSetup>`,
		encoder: []string{"VideoEncoderConfiguration"}, uri: []string{"MediaUri", "Uri"},
	}
}

func media2(url string) media {
	return media{
		space: media2Space, url: url, profilesQuery: "<Type>VideoEncoder</Type>", streamSetup: "<Protocol>RTSP</Protocol>",
		encoder: []string{"Configurations", "VideoEncoder"}, uri: []string{"Uri"},
	}
}

// streams returns one for each video profile, in the camera's order.
func (c *client) streams(ctx context.Context) (facts, error) {
	ctx, cancel := context.WithTimeout(ctx, mediaTime)
	defer cancel()
	services, err := c.mediaServices(ctx)
	for _, service := range services {
		var found []stream
		found, err = c.streamsOf(ctx, service)
		if isFinal(err) {
			return facts{streams: found}, err
		}
	}
	return facts{}, err
}

// isFinal is false if the camera lacks an operation, so that an older one is worth a try. After a lost reply it is
// not: the result would depend on luck.
func isFinal(err error) bool {
	return err == nil || errors.Is(err, errRefused) || errors.Is(err, errNeedsLogin) || errors.As(err, new(unanswered))
}

// mediaServices has Media2 first, since only that describes H.265.
func (c *client) mediaServices(ctx context.Context) (services []media, err error) {
	answer, err := c.ask(ctx, c.deviceOperation("GetServices", "<IncludeCapability>false</IncludeCapability>"))
	if err != nil && isFinal(err) {
		return nil, err
	}
	xaddrs := map[string]string{}
	for _, service := range answer.All("Service") {
		xaddrs[service.Find("Namespace").Text()] = service.Find("XAddr").Text()
	}
	if xaddrs[mediaSpace] == "" && xaddrs[media2Space] == "" { // GetServices came with ONVIF 2.1.
		answer, err = c.ask(ctx, c.deviceOperation("GetCapabilities", "<Category>Media</Category>"))
		if err != nil {
			return nil, err
		}
		xaddrs[mediaSpace] = answer.Find("Capabilities", "Media", "XAddr").Text()
	}
	if at, ok := c.onCamera(xaddrs[media2Space]); ok {
		services = append(services, media2(at))
	}
	if at, ok := c.onCamera(xaddrs[mediaSpace]); ok {
		services = append(services, media1(at))
	}
	if services == nil {
		return nil, errors.New("it has no media service")
	}
	return services, nil
}

// onCamera keeps only an XAddr's scheme, port and path, so that a camera cannot send its login to another host.
func (c *client) onCamera(xaddr string) (at string, ok bool) {
	named, ok := parseXAddr(xaddr)
	device, err := url.Parse(c.url)
	if !ok || err != nil {
		return "", false
	}
	named.Host = joinHost(device.Hostname(), named.Port())
	return named.String(), true
}

func (c *client) streamsOf(ctx context.Context, m media) (streams []stream, err error) {
	answer, err := c.ask(ctx, operation{url: m.url, space: m.space, name: "GetProfiles", content: m.profilesQuery})
	if err != nil {
		return nil, err
	}
	for _, profile := range answer.All("Profiles") {
		if profile.Find(m.encoder...) == nil || len(streams) == maxStreams {
			continue
		}
		content := m.streamSetup + "<ProfileToken>" + soap.Escape(profile.Attribute("token")) + "</ProfileToken>"
		answer, err := c.ask(ctx, operation{url: m.url, space: m.space, name: "GetStreamUri", content: content})
		if err != nil && isFinal(err) {
			return nil, err
		}
		// A profile without a usable URL keeps its place, so that no stream gets another's number.
		var found stream
		if err == nil {
			found, err = parseStream(answer.Find(m.uri...).Text(), c.login)
		}
		if err != nil && len(streams) == 0 {
			return nil, fmt.Errorf("for its first profile, %w", err)
		}
		streams = append(streams, found)
	}
	if streams == nil {
		return nil, errors.New("it has no profile with video")
	}
	return streams, nil
}
