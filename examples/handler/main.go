// This handler makes a device of each TCP address in discoveryDetails that takes a connection.
package main

import (
	"context"
	"log"
	"net"
	"strings"
	"time"

	"github.com/petiole/petiole/pkg/discovery"
	"github.com/petiole/petiole/pkg/handler"
)

type ports struct{}

func (ports) Validate(details string) (warnings []string, err error) {
	for address := range strings.FieldsSeq(details) {
		if _, _, err := net.SplitHostPort(address); err != nil {
			return nil, err
		}
	}
	return nil, nil
}

// Discover runs once for each Configuration. Each report is the whole list.
func (ports) Discover(ctx context.Context, request discovery.Request, report func(discovery.Result)) error {
	dialer := net.Dialer{Timeout: 3 * time.Second}
	for {
		var found []discovery.Device
		for address := range strings.FieldsSeq(request.Details) {
			if conn, err := dialer.DialContext(ctx, "tcp", address); err == nil {
				_ = conn.Close()
				found = append(found, discovery.Device{ID: address, Properties: map[string]string{"TCP_ADDRESS": address}})
			}
		}
		report(discovery.Result{Devices: found})
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(10 * time.Second):
		}
	}
}

func main() {
	if err := handler.Serve(context.Background(), handler.Options{Name: "tcp", Shared: true}, ports{}); err != nil {
		log.Fatal(err)
	}
}
