package kubeapi

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"

	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // registers `auth-provider: oidc`
	"k8s.io/client-go/rest"
)

// useAuthProvider turns a kubeconfig's auth-provider into a wrapper of the transport.
func useAuthProvider(config *rest.Config) error {
	settings := config.AuthProvider
	if settings == nil {
		return nil
	} else if settings.Name != "oidc" {
		return fmt.Errorf("its auth-provider %s is one that Kubernetes has dropped; fetch the cluster's credentials again", settings.Name)
	}
	// client-go shares one login among all who name the same cluster and issuer, so the tokens are made part of the cluster's name.
	name := fmt.Sprintf("%s %x", config.Host, sha256.Sum256([]byte(settings.Config["id-token"]+settings.Config["refresh-token"])))
	settings = settings.DeepCopy()
	provider, err := rest.GetAuthProvider(name, settings, bestEffort{config.AuthConfigPersister})
	if err != nil {
		return err
	}
	config.AuthProvider = nil
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return oidcTransport{provider, next} })
	return nil
}

// bestEffort saves refreshed tokens where it can. A kubeconfig that is read-only, as in a pod, still works.
type bestEffort struct {
	rest.AuthProviderConfigPersister
}

func (p bestEffort) Persist(settings map[string]string) error {
	_ = p.AuthProviderConfigPersister.Persist(maps.Clone(settings))
	return nil
}

// oidcTransport bounds the wait for the issuer, which client-go does not, and tells its failures from the API server's.
type oidcTransport struct {
	provider rest.AuthProvider
	next     http.RoundTripper
}

func (t oidcTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	signed, failed := make(chan *http.Request, 1), make(chan error, 1)
	go func() {
		if _, err := t.provider.WrapTransport(interceptor(signed)).RoundTrip(req); err != nil { //nolint:bodyclose // there is no body
			failed <- err
		}
	}()
	select {
	case req := <-signed:
		return t.next.RoundTrip(req)
	case err := <-failed:
		return nil, fmt.Errorf("getting credentials: refreshing the OIDC token: %w", err)
	case <-req.Context().Done():
		return nil, fmt.Errorf("getting credentials: the OIDC issuer did not answer: %w", context.Cause(req.Context()))
	}
}

// interceptor hands over a request instead of sending it.
type interceptor chan<- *http.Request

func (c interceptor) RoundTrip(req *http.Request) (*http.Response, error) {
	c <- req
	return &http.Response{}, nil
}
