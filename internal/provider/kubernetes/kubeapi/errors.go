package kubeapi

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"syscall"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/aloft-run/aloft/internal/base/retry"
)

const (
	attempts = 4
	// maxThrottled is how often a call waits its turn at a server that asks it to.
	maxThrottled = 10

	readTimeout = 5 * time.Second
	// writeTimeout leaves room for admission webhooks, and for a page of large objects.
	writeTimeout  = 30 * time.Second
	deleteTimeout = 90 * time.Second
)

var (
	errThrottledByProxy = errors.New("Cloudflare refused the request") //nolint:staticcheck // a proper name
	rbacDenial          = regexp.MustCompile(`User "(.*?)" cannot (\w+) resource "(.*?)" in API group ".*?"(?: in the namespace "(.*?)")?`)
)

// explained is an error in aloft's words that still reveals its cause to errors.As.
type explained struct {
	text  string
	cause error
}

func (e *explained) Error() string { return e.text }
func (e *explained) Unwrap() error { return e.cause }

// IsDenied reports whether the user lacks a right, as opposed to a quota or a policy having said no.
func IsDenied(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && apierrors.IsForbidden(err) && rbacDenial.MatchString(status.Error())
}

// retry makes a call, and repeats it for as long as a failure may be passing.
func (c *Client) retry(ctx context.Context, doing string, timeout time.Duration, call func(context.Context) error) error {
	policy := retry.Policy{Pause: 312 * time.Millisecond, Growth: 3, MaxPause: readTimeout * 5 / 4, Jitter: 0.2}
	var failure error
	err := policy.Do(ctx, func(attempt int) error {
		limit := timeout
		if !c.answered.Load() && c.config.ExecProvider == nil {
			limit = readTimeout // nothing shows yet that a server is there to wait for
		}
		callCtx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		err := call(callCtx)
		if err == nil {
			return nil
		} else if ctx.Err() != nil {
			failure = fmt.Errorf("%s: %w", doing, context.Cause(ctx))
			return failure
		}
		failure = c.explain(doing, err)
		if attempt >= c.attemptsFor(err) {
			return failure
		} else if seconds, asked := apierrors.SuggestsClientDelay(err); asked {
			return retry.After(min(time.Duration(seconds)*time.Second, readTimeout), failure)
		}
		return retry.Again(failure)
	})
	if err != nil {
		return failure // it says more than the end of ctx during a pause does
	}
	return nil
}

func (c *Client) attemptsFor(err error) int {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		switch code := status.Status().Code; {
		case code == http.StatusTooManyRequests, isQuotaConflict(status):
			return maxThrottled
		case code >= 500, code == http.StatusRequestTimeout:
			return attempts
		}
		return 1
	}
	switch {
	case isUntrusted(err), isPluginFailure(err):
		return 1
	case !c.answered.Load():
		return 2 // more likely gone than restarting
	}
	return attempts
}

// isQuotaConflict means that objects which were made at the same moment raced to update their ResourceQuota.
func isQuotaConflict(err *apierrors.StatusError) bool {
	return apierrors.IsConflict(err) && strings.Contains(err.Error(), "resourcequotas")
}

func isUntrusted(err error) bool {
	_, ok := errors.AsType[*tls.CertificateVerificationError](err)
	return ok
}

func isPluginFailure(err error) bool { return strings.Contains(err.Error(), "getting credentials:") }

// explain says what went wrong and what to do about it.
func (c *Client) explain(doing string, err error) error {
	cause := err
	if request, ok := errors.AsType[*url.Error](err); ok {
		cause = request.Err
	}
	_, isStatus := errors.AsType[*apierrors.StatusError](err)
	var text string
	switch denial := rbacDenial.FindStringSubmatch(err.Error()); {
	case denial != nil:
		where := "across the cluster"
		if denial[4] != "" {
			where = "in namespace " + denial[4]
		}
		text = fmt.Sprintf("%s lacks the right to %s %s %s; ask the cluster's administrator for it", denial[1], denial[2], denial[3], where)
	case apierrors.IsUnauthorized(err):
		text = fmt.Sprintf("the API server rejected the credentials of context %s (401); log in again", c.Context)
	case isStatus && strings.Contains(strings.ToLower(err.Error()), "<html"):
		text = fmt.Sprintf("%s: something in front of the API server at %s answered with a web page (%s)",
			doing, c.server.Host, apierrors.ReasonForError(err))
	case isStatus:
		text = doing + ": " + err.Error()
	case isPluginFailure(err):
		text = fmt.Sprintf("the credential plugin of context %s failed: %v; install it or log in again", c.Context, cause)
	case isUntrusted(err):
		text = fmt.Sprintf("the API server at %s is not the one in the kubeconfig: %v; fetch the cluster's credentials again",
			c.server.Host, cause)
	case errors.Is(err, context.DeadlineExceeded):
		text = fmt.Sprintf("the API server at %s timed out; check the network or VPN, and that the cluster still exists", c.server.Host)
	default:
		text = fmt.Sprintf("the API server at %s cannot be reached: %s", c.server.Host, whyUnreachable(cause))
	}
	return &explained{text, err}
}

func whyUnreachable(err error) string {
	lookup, isLookup := errors.AsType[*net.DNSError](err)
	network, _ := errors.AsType[*net.OpError](err)
	switch {
	case network != nil && network.Op == "proxyconnect":
		return fmt.Sprintf("its proxy does not answer (%v)", network.Err)
	case isLookup && lookup.IsNotFound:
		return "no host has that name; if the cluster still exists, connect to its network or VPN"
	case isLookup:
		return fmt.Sprintf("DNS does not answer (%s); check this machine's network", lookup.Err)
	case errors.Is(err, syscall.ECONNREFUSED):
		return "nothing listens there (connection refused); start the cluster, or your tunnel to it"
	case errors.Is(err, syscall.ENETUNREACH), errors.Is(err, syscall.EHOSTUNREACH):
		return "there is no route to it; connect to its network or VPN"
	}
	return err.Error()
}
