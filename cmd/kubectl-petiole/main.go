// Command kubectl-petiole is the kubectl plugin. Under the name kubectl_complete-petiole, it completes for kubectl.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/petiole/petiole/internal/kubectl"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends a program that waits on its standard input.
	context.AfterFunc(ctx, stop)
	code := kubectl.Run(ctx, kubectl.Arguments(os.Args), kubectl.Streams{In: os.Stdin, Out: os.Stdout, Err: os.Stderr})
	stop()
	os.Exit(code)
}
