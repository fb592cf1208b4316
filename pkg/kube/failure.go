package kube

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/petiole/petiole/internal/base/async"
	"github.com/petiole/petiole/pkg/api"
)

var errClosed = errors.New("the API client is closed")

// timeoutError is a deadline of ours that passed.
type timeoutError time.Duration

func (t timeoutError) Error() string { return fmt.Sprintf("timed out after %s", time.Duration(t)) }
func (timeoutError) Unwrap() error   { return context.DeadlineExceeded }

// unreachableError is an exchange without a whole reply. A write may have been stored all the same.
type unreachableError struct {
	host  string
	cause error
}

func (u *unreachableError) Error() string {
	return fmt.Sprintf("no answer from the API server at %s: %v", u.host, u.cause)
}
func (u *unreachableError) Unwrap() error { return u.cause }

// IsUnanswered reports whether a call failed without a whole reply: it was refused, cut off or
// timed out. A write may have been stored all the same.
func IsUnanswered(err error) bool {
	_, unanswered := errors.AsType[*unreachableError](err)
	return unanswered
}

// failure is a kind of error. Messages differ from try to try, in port numbers for one, so a change
// is worth telling only when the kind changes.
type failure int

const (
	noFailure failure = iota
	failureUnreachable
	failureCertificate
	failureUnauthorized
	failureForbidden
	failureNotFound
	failureThrottled
	failureServer
	failureRefused // any other status: the request was at fault
	failurePanic
	failureNotSynced
	failureOther
)

func classify(err error) failure {
	if err == nil {
		return noFailure
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return failureCertificate
	}
	if IsUnanswered(err) {
		return failureUnreachable
	}
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return classifyCode(status.ErrStatus.Code)
	}
	if async.Panicked(err) != nil {
		return failurePanic
	}
	if errors.Is(err, ErrNotSynced) {
		return failureNotSynced
	}
	return failureOther
}

func classifyCode(code int32) failure {
	switch {
	case code == http.StatusUnauthorized:
		return failureUnauthorized
	case code == http.StatusForbidden:
		return failureForbidden
	case code == http.StatusNotFound:
		return failureNotFound
	case code == http.StatusTooManyRequests:
		return failureThrottled
	case code >= http.StatusInternalServerError:
		return failureServer
	default:
		return failureRefused
	}
}

// explain says what a failed list or watch means to whoever must fix it.
func explain(gvr schema.GroupVersionResource, err error) error {
	switch classify(err) {
	case failureNotFound:
		if gvr.Group == api.Group {
			return fmt.Errorf("the CRD %s is not installed: %w", gvr.GroupResource(), err)
		}
		return fmt.Errorf("the API server does not serve %s: %w", gvr.GroupResource(), err)
	case failureForbidden:
		return fmt.Errorf("access is forbidden (403), check the RBAC rules: %w", err)
	case failureUnauthorized:
		return fmt.Errorf("the API server rejects the credentials (401): %w", err)
	case failureThrottled:
		return fmt.Errorf("the API server is overloaded or still starting (429): %w", err)
	case failureServer:
		return fmt.Errorf("the API server or its storage is failing: %w", err)
	default:
		return err
	}
}
