package lifecycle

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/textproto"
	"net/url"
	"os"
	"strings"

	"golang.org/x/crypto/x509roots/fallback/bundle"

	"github.com/aloft-run/aloft/internal/agent/shipping"
	"github.com/aloft-run/aloft/internal/base/minihttp"
	"github.com/aloft-run/aloft/internal/wire"
)

const maxReply = 64 << 10

var (
	errNotFound = errors.New("not found")
	// errRefused means that the API did not accept the node's credentials for the call.
	errRefused = errors.New("refused")
)

// fetch makes a call and returns the start of its reply.
func fetch(ctx context.Context, call wire.HTTPCall) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	req := minihttp.Request{
		Method: call.Method, URL: os.ExpandEnv(call.URL), Headers: map[string]string{"Content-Type": "application/json"}, Body: []byte(call.Body),
	}
	address, err := url.Parse(req.URL)
	if err != nil {
		return nil, fmt.Errorf("preparing a request: %w", err)
	}
	for name, value := range call.Headers {
		req.Headers[textproto.CanonicalMIMEHeaderKey(name)] = value
	}
	if err := authorise(ctx, req, call); err != nil {
		return nil, fmt.Errorf("getting the node's token: %v", err) //nolint:errorlint // a missing token is not a missing node
	}
	client, err := clientFor(address, call.CAFile)
	if err != nil {
		return nil, err
	}
	res, err := client.Do(ctx, req)
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", call.Method, address.Path, err)
	}
	switch {
	case res.OK():
		return res.Body, nil
	case res.Code == 404:
		return nil, fmt.Errorf("%s %s: %w", call.Method, address.Path, errNotFound)
	case res.Code == 401, res.Code == 403:
		return nil, fmt.Errorf("%s %s was %w: %s: %.512s", call.Method, address.Path, errRefused, res.Status, bytes.TrimSpace(res.Body))
	}
	return nil, fmt.Errorf("%s %s: %s: %.512s", call.Method, address.Path, res.Status, bytes.TrimSpace(res.Body))
}

func authorise(ctx context.Context, req minihttp.Request, call wire.HTTPCall) error {
	switch {
	case call.SignV4 != nil:
		return shipping.SignAsMachine(ctx, req, *call.SignV4)
	case call.TokenFile != "":
		token, err := os.ReadFile(call.TokenFile)
		req.Headers["Authorization"] = "Bearer " + strings.TrimSpace(string(token))
		return err
	case call.TokenFrom == nil:
		return nil
	}
	reply, err := fetch(ctx, *call.TokenFrom)
	if err != nil {
		return err
	}
	if call.TokenHeader != "" {
		req.Headers[call.TokenHeader] = strings.TrimSpace(string(reply))
		return nil
	}
	var grant struct {
		AccessToken string `json:"access_token"`
	}
	err = json.Unmarshal(reply, &grant)
	req.Headers["Authorization"] = "Bearer " + grant.AccessToken
	return err
}

// clientFor sends only calls to a cloud's public API through the node's proxy.
// A metadata server speaks plain HTTP, and an API with an authority of its own is inside the cluster.
func clientFor(address *url.URL, caFile string) (*minihttp.Client, error) {
	client := &minihttp.Client{MaxBody: maxReply}
	switch {
	case caFile != "":
		pem, err := os.ReadFile(caFile)
		if err != nil {
			return nil, fmt.Errorf("reading the API's certificate: %w", err)
		}
		client.Roots = x509.NewCertPool()
		client.Roots.AppendCertsFromPEM(pem)
	case address.Scheme == "https":
		client.UseProxy, client.Roots = true, publicRoots()
	}
	return client, nil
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
