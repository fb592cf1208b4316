// Command mockcamera serves mock ONVIF cameras on all interfaces. Run it only on a test network.
//
// It prints "ready" once it listens, says Hello then and when its addresses change, and says Bye on SIGTERM.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/petiole/petiole/internal/testkit/cameratest"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "mockcamera:", err)
		os.Exit(1)
	}
}

func run() error {
	var first cameratest.Camera
	flag.StringVar(&first.UUID, "uuid", "00000000-0000-4000-8000-000000000001", "the first camera's UUID")
	flag.IntVar(&first.Port, "port", 8080, "the first camera's HTTP port; 0 picks free ones")
	flag.StringVar(&first.Digest, "digest", "", "demand HTTP Digest (MD5 or SHA-256) in place of WS-Security")
	login := flag.String("login", "", "user:password; without it, none is needed")
	scopes := flag.String("scopes", "", "more scopes, separated by spaces")
	flag.Func("stream", "the RTSP URL of a profile; repeat it for more", func(url string) error {
		first.Streams = append(first.Streams, url)
		return nil
	})
	count := flag.Int("count", 1, "how many cameras; UUID and port count upwards")
	flag.Parse()
	if *count < 1 || flag.NArg() > 0 || first.Digest != "" && first.Digest != "MD5" && first.Digest != "SHA-256" {
		return errors.New("-count must be at least 1, -digest MD5 or SHA-256, and there are no other arguments")
	}
	first.Username, first.Password, _ = strings.Cut(*login, ":")
	first.Scopes = strings.Fields(*scopes)
	cameras, err := cameratest.Numbered(first, *count)
	if err != nil {
		return err
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	fleet, err := cameratest.Start(cameras...)
	if err != nil {
		return err
	}
	defer fleet.Close()
	fleet.Hello()
	fmt.Println("ready")
	for {
		select {
		case <-ctx.Done():
			fleet.Bye()
			return nil
		case <-time.After(time.Second):
		}
		if changed, err := fleet.Readdress(); err != nil {
			fmt.Fprintln(os.Stderr, "mockcamera:", err)
		} else if changed {
			fleet.Hello()
		}
	}
}
