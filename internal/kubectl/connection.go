package kubectl

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/petiole/petiole/internal/kubectl/survey"
	"github.com/petiole/petiole/pkg/kube"
)

// answerTimeout bounds each request unless --request-timeout is given, so that a dead server is soon reported.
const answerTimeout = 5 * time.Second

// connection is kubectl's flags for choosing a cluster and a namespace.
type connection struct {
	config clientcmd.ClientConfig
}

func addConnectionFlags(command *cobra.Command) connection {
	rules, overrides := clientcmd.NewDefaultClientConfigLoadingRules(), &clientcmd.ConfigOverrides{}
	command.Flags().StringVar(&rules.ExplicitPath, clientcmd.RecommendedConfigPathFlag, "", "the kubeconfig file to use")
	names := clientcmd.RecommendedConfigOverrideFlags("")
	names.ClusterOverrideFlags.APIServer.ShortName = "s"
	clientcmd.BindOverrideFlags(overrides, command.Flags(), names)
	timeout := command.Flags().Lookup(clientcmd.FlagTimeout)
	timeout.Usage, timeout.DefValue = "how long the API server may take to answer one request", answerTimeout.String()
	c := connection{clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)}
	c.completeFlags(command)
	return c
}

// open returns a client, which the caller closes, and the namespace that the flags or the context name.
func (c connection) open() (client *kube.Client, namespace string, err error) {
	config, err := c.config.ClientConfig()
	if err == nil {
		namespace, _, err = c.config.Namespace()
	}
	if clientcmd.IsEmptyConfig(err) {
		return nil, "", errors.New("no cluster to ask: there is no kubeconfig; set KUBECONFIG, or give --kubeconfig")
	}
	if err != nil {
		return nil, "", fmt.Errorf("no cluster to ask: %w", err)
	}
	if config.Timeout == 0 {
		config.Timeout = answerTimeout
	}
	client, err = kube.NewClient(config, slog.New(slog.DiscardHandler))
	return client, namespace, err
}

// withClient runs work with a client, and ends it within seconds if the API server stops answering.
func (c connection) withClient(ctx context.Context, work func(ctx context.Context, client *kube.Client, namespace string) error) error {
	client, namespace, err := c.open()
	if err != nil {
		return err
	}
	defer client.Close()
	if err := c.logIn(ctx); err != nil {
		return fmt.Errorf("cannot log in: %w", err)
	}
	return survey.WithHeartbeat(ctx, client, namespace, func(ctx context.Context) error { return work(ctx, client, namespace) })
}

// logIn runs the kubeconfig's credential plugin ahead of any request's timeout, since it may wait for a person.
// client-go keeps the outcome for all of the process's clients.
func (c connection) logIn(ctx context.Context) error {
	config, err := c.config.ClientConfig()
	if err != nil || config.ExecProvider == nil {
		return err
	}
	transport, err := rest.HTTPWrappersForConfig(config, noopTransport{})
	if err != nil {
		return err
	}
	return interruptible(ctx, func() error {
		response, err := transport.RoundTrip(&http.Request{URL: &url.URL{}, Header: http.Header{}})
		if err != nil {
			return err
		}
		return response.Body.Close()
	})
}

// noopTransport answers a request without sending it.
type noopTransport struct{}

func (noopTransport) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}
