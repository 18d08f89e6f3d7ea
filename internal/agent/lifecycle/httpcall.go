package lifecycle

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"golang.org/x/crypto/x509roots/fallback/bundle"

	"github.com/aloft-run/aloft/internal/agent/shipping"
	"github.com/aloft-run/aloft/internal/wire"
)

const connectTimeout = 15 * time.Second

var (
	errNotFound = errors.New("not found")
	// errRefused means that the API did not accept the node's credentials for the call.
	errRefused = errors.New("refused")
)

// fetch makes a call and returns the start of its reply.
func fetch(ctx context.Context, call wire.HTTPCall) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, call.Method, os.ExpandEnv(call.URL), strings.NewReader(call.Body))
	if err != nil {
		return nil, fmt.Errorf("preparing a request: %w", err)
	}
	req.Header.Set("Content-Type", "application/json")
	for name, value := range call.Headers {
		req.Header.Set(name, value)
	}
	if err := authorise(ctx, req, call); err != nil {
		return nil, fmt.Errorf("getting the node's token: %v", err) //nolint:errorlint // a missing token is not a missing node
	}
	transport, err := transportFor(req, call.CAFile)
	if err != nil {
		return nil, err
	}
	res, err := transport.RoundTrip(req)
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", call.Method, req.URL.Path, err)
	}
	defer res.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(res.Body, 64<<10)) // the status says whether it worked
	switch {
	case res.StatusCode/100 == 2:
		return body, nil
	case res.StatusCode == http.StatusNotFound:
		return nil, fmt.Errorf("%s %s: %w", call.Method, req.URL.Path, errNotFound)
	case res.StatusCode == http.StatusUnauthorized, res.StatusCode == http.StatusForbidden:
		return nil, fmt.Errorf("%s %s was %w: %s: %.512s", call.Method, req.URL.Path, errRefused, res.Status, bytes.TrimSpace(body))
	}
	return nil, fmt.Errorf("%s %s: %s: %.512s", call.Method, req.URL.Path, res.Status, bytes.TrimSpace(body))
}

func authorise(ctx context.Context, req *http.Request, call wire.HTTPCall) error {
	switch {
	case call.SignV4 != nil:
		return shipping.SignAsMachine(ctx, req, call.Body, *call.SignV4)
	case call.TokenFile != "":
		token, err := os.ReadFile(call.TokenFile)
		req.Header.Set("Authorization", "Bearer "+strings.TrimSpace(string(token)))
		return err
	case call.TokenVar != "":
		req.Header.Set("Authorization", "Bearer "+os.Getenv(call.TokenVar))
		return nil
	case call.TokenFrom == nil:
		return nil
	}
	reply, err := fetch(ctx, *call.TokenFrom)
	if err != nil {
		return err
	}
	if call.TokenHeader != "" {
		req.Header.Set(call.TokenHeader, strings.TrimSpace(string(reply)))
		return nil
	}
	var grant struct {
		AccessToken string `json:"access_token"`
	}
	err = json.Unmarshal(reply, &grant)
	req.Header.Set("Authorization", "Bearer "+grant.AccessToken)
	return err
}

// transportFor sends only calls to a cloud's public API through the node's proxy.
// A metadata server speaks plain HTTP, and an API with an authority of its own is inside the cluster.
func transportFor(req *http.Request, caFile string) (*http.Transport, error) {
	transport := &http.Transport{DisableKeepAlives: true, DialContext: (&net.Dialer{Timeout: connectTimeout}).DialContext}
	switch {
	case caFile != "":
		pem, err := os.ReadFile(caFile)
		if err != nil {
			return nil, fmt.Errorf("reading the API's certificate: %w", err)
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
		transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(pem)
	case req.URL.Scheme == "https":
		transport.Proxy, transport.TLSClientConfig = http.ProxyFromEnvironment, &tls.Config{RootCAs: publicRoots()}
	}
	return transport, nil
}

// publicRoots returns the image's certificate authorities together with the agent's own, since many images have none.
func publicRoots() *x509.CertPool {
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	for root := range bundle.Roots() {
		if certificate, err := x509.ParseCertificate(root.Certificate); err == nil && root.Constraint == nil {
			roots.AddCert(certificate)
		}
	}
	return roots
}
