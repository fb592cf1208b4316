package onvif

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/petiole/petiole/internal/discovery/network/soap"
)

const (
	callTimeout    = 3 * time.Second
	maxReplyBytes  = 256 << 10
	maxHeaderBytes = 16 << 10
	maxFacts       = 16
	// A camera accepts or refuses alike two times that differ by less than sameClock.
	sameClock = 3 * time.Second
	// maxLogins is how often one inquiry presents its login, in whatever form.
	maxLogins = 2
)

var (
	errNeedsLogin = errors.New("a login is needed")
	errRefused    = errors.New("the login was refused")
)

// unanswered marks a call that got no reply.
type unanswered struct{ error }

// facts are what a camera has answered.
type facts struct {
	macs, ips []string
	streams   []stream
}

// operation is one SOAP request. content is XML.
type operation struct{ url, space, name, content string }

// client calls one camera. Its errors never quote the camera, which could echo the login.
type client struct {
	// url is the device service's.
	url   string
	login login
	// goodSkew is set once the camera has accepted a token, so that later calls cost no failed login.
	goodSkew *time.Duration
}

// reply is an HTTP response.
type reply struct {
	status int
	header http.Header
	body   *soap.Element
	// unread is why there is no body.
	unread error
}

func (c *client) deviceOperation(name, content string) operation {
	return operation{url: c.url, space: deviceSpace, name: name, content: content}
}

// ask returns the operation's response.
func (c *client) ask(ctx context.Context, op operation) (*soap.Element, error) {
	last, err := c.callWithLogin(ctx, op)
	if errors.As(err, new(unanswered)) {
		last, err = c.callWithLogin(ctx, op) // One lost reply must not cost a property.
	}
	if err != nil {
		return nil, err
	}
	return last.response(op.name + "Response")
}

// callWithLogin asks without a login first, which costs no attempt and tells which form is wanted.
func (c *client) callWithLogin(ctx context.Context, op operation) (reply, error) {
	last, err := c.call(ctx, op, "", "")
	if err != nil {
		return reply{}, err
	}
	if last.wantsLogin() && c.login == (login{}) {
		return reply{}, errNeedsLogin
	}
	var skews []time.Duration
	triedDigest, askedClock := false, false
	if c.goodSkew != nil {
		skews, triedDigest, askedClock = []time.Duration{*c.goodSkew}, true, true
	}
	for attempt := 0; last.wantsLogin(); attempt++ {
		if attempt == maxLogins {
			return reply{}, errRefused
		}
		var token, authorization string
		var skew *time.Duration
		if challenge := digestChallenge(last.header); challenge != nil && !triedDigest {
			authorization, triedDigest = challenge.answer(c.login, op.url), true
		} else {
			if !askedClock {
				skews, askedClock = c.skews(ctx), true
			}
			if len(skews) == 0 {
				return reply{}, errRefused
			}
			skew, skews = &skews[0], skews[1:]
			token = usernameToken(c.login, time.Now().Add(*skew))
		}
		last, err = c.call(ctx, op, token, authorization)
		if err != nil {
			return reply{}, err
		}
		if !last.wantsLogin() {
			c.goodSkew = skew
		}
	}
	return last, nil
}

// skews returns how far the camera's clock may be from ours, the likeliest first.
func (c *client) skews(ctx context.Context) []time.Duration {
	var skews []time.Duration
	add := func(clock time.Time) {
		skew := time.Until(clock)
		if !slices.ContainsFunc(skews, func(other time.Duration) bool { return (skew - other).Abs() < sameClock }) {
			skews = append(skews, skew)
		}
	}
	if r, err := c.call(ctx, c.deviceOperation("GetSystemDateAndTime", ""), "", ""); err == nil {
		if clock, ok := readClock(r.body.Find("GetSystemDateAndTimeResponse", "SystemDateAndTime", "UTCDateTime")); ok {
			add(clock)
		}
		// That call may need a login, omit UTC, or give local time as UTC.
		if clock, err := http.ParseTime(r.header.Get("Date")); err == nil {
			add(clock)
		}
	}
	add(time.Now())
	return skews
}

func readClock(e *soap.Element) (clock time.Time, ok bool) {
	ok = true
	number := func(path ...string) int {
		n, err := strconv.Atoi(e.Find(path...).Text())
		ok = ok && err == nil
		return n
	}
	clock = time.Date(number("Date", "Year"), time.Month(number("Date", "Month")), number("Date", "Day"),
		number("Time", "Hour"), number("Time", "Minute"), number("Time", "Second"), 0, time.UTC)
	return clock, ok
}

func (c *client) call(ctx context.Context, op operation, token, authorization string) (reply, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if token != "" {
		token = "<s:Header>" + token + "</s:Header>"
	}
	envelope := `<?xml version="1.0" encoding="UTF-8"?><s:Envelope xmlns:s="http://www.w3.org/2003/05/soap-envelope">` +
		token + `<s:Body><` + op.name + ` xmlns="` + op.space + `">` + op.content + `</` + op.name + `></s:Body></s:Envelope>`
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, op.url, strings.NewReader(envelope))
	if err != nil {
		return reply{}, errors.New("its service URL is not valid")
	}
	request.Header.Set("Content-Type", `application/soap+xml; charset=utf-8; action="`+op.space+"/"+op.name+`"`)
	if authorization != "" {
		request.Header.Set("Authorization", authorization)
	}
	// A bare Transport follows no redirect and uses no proxy.
	transport := &http.Transport{
		DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: maxHeaderBytes,
		// Cameras sign their own certificates. Only digests are sent, as over plain HTTP.
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
		DialContext:     dialWithin(ctx),
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return reply{}, unanswered{stableError(cmp.Or(ctx.Err(), err))}
	}
	defer response.Body.Close()
	r := reply{status: response.StatusCode, header: response.Header}
	switch content, err := io.ReadAll(io.LimitReader(response.Body, maxReplyBytes+1)); {
	case len(content) > maxReplyBytes:
		r.unread = fmt.Errorf("its reply is over %d bytes", maxReplyBytes)
	case err != nil:
		r.unread = stableError(cmp.Or(ctx.Err(), err))
	default:
		r.body, r.unread = soap.Body(content)
	}
	return r, nil
}

// dialWithin ends a dial with its call. A Transport would let it run on.
func dialWithin(ctx context.Context) func(context.Context, string, string) (net.Conn, error) {
	return func(_ context.Context, network, address string) (net.Conn, error) {
		// Package net caches interface names for a minute.
		if target, err := netip.ParseAddrPort(address); err == nil && target.Addr().Zone() != "" {
			if found, err := net.InterfaceByName(target.Addr().Zone()); err == nil {
				address = netip.AddrPortFrom(target.Addr().WithZone(strconv.Itoa(found.Index)), target.Port()).String()
			}
		}
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err == nil {
			context.AfterFunc(ctx, func() { _ = conn.Close() })
		}
		return conn, err
	}
}

// stableError words a failure the same way each time: without our port, or anything that the camera sent.
func stableError(err error) error {
	if cause, ok := errors.AsType[*os.SyscallError](err); ok {
		return cause
	}
	if errors.Is(err, context.DeadlineExceeded) || os.IsTimeout(err) {
		return fmt.Errorf("no answer in %s", callTimeout)
	}
	return errors.New("the connection ended without an HTTP reply, or TLS failed")
}

func (r reply) wantsLogin() bool {
	if r.status == http.StatusUnauthorized || r.status == http.StatusForbidden {
		return true
	}
	fault := r.body.Find("Fault")
	words := strings.ToLower(fault.Find("Code", "Subcode", "Value").Text() + fault.Find("Code", "Subcode", "Subcode", "Value").Text() +
		fault.Find("Reason", "Text").Text() + fault.Find("faultcode").Text() + fault.Find("faultstring").Text())
	return strings.Contains(words, "authoriz") || strings.Contains(words, "authentic") || strings.Contains(words, "security")
}

func (r reply) response(name string) (*soap.Element, error) {
	answer := r.body.Find(name)
	switch {
	case r.status/100 == 3:
		return nil, errors.New("it answered with a redirect, which is not followed")
	case r.status != http.StatusOK:
		return nil, fmt.Errorf("it answered with HTTP status %d", r.status)
	case r.unread != nil:
		return nil, r.unread
	case answer == nil:
		return nil, errors.New("its reply is not a " + name)
	}
	return answer, nil
}

func (c *client) networkInterfaces(ctx context.Context) (facts, error) {
	answer, err := c.ask(ctx, c.deviceOperation("GetNetworkInterfaces", ""))
	if err != nil {
		return facts{}, err
	}
	var f facts
	for _, e := range answer.All("NetworkInterfaces") {
		if mac := e.Find("Info", "HwAddress").Text(); strings.Trim(plainMAC(mac), "0:") != "" && len(f.macs) < maxFacts {
			f.macs = append(f.macs, mac)
		}
		config := e.Find("IPv4", "Config")
		for _, entry := range slices.Concat(config.All("Manual"), config.All("FromDHCP"), config.All("LinkLocal")) {
			address, err := netip.ParseAddr(entry.Find("Address").Text())
			if err == nil && address.Is4() && usable(address) && len(f.ips) < maxFacts {
				f.ips = append(f.ips, address.String())
			}
		}
	}
	return f, nil
}
