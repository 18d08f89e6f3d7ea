// Package client carries aloft's operations to a server.
package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/calllog"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/server/protocol"
)

const (
	connectTimeout = 15 * time.Second
	// maxRefusal bounds what is read of an answer that may be some proxy's page.
	maxRefusal = 1 << 20
)

// Client is an api.Transport to one server.
type Client struct {
	login Login
	http  *http.Client
	// Policy applies the user's own admin policy to the tasks that are sent.
	Policy api.ClientPolicy
	// Hosts, if set, is told when clusters may have come or gone, to keep the user's OpenSSH in step.
	Hosts func(ctx context.Context, in api.Invocation)

	mu    sync.Mutex
	nodes map[string]api.Node
	// pooled means that the connections are a Pool's, and outlive the client.
	pooled bool
}

// New returns a client. It makes no connection yet.
func New(login Login) (*Client, error) {
	if err := CheckEndpoint(login.Endpoint); err != nil {
		return nil, err
	}
	transport := &http.Transport{
		Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSHandshakeTimeout: connectTimeout, IdleConnTimeout: 30 * time.Second, MaxIdleConnsPerHost: 32,
	}
	if login.CA != "" {
		transport.TLSClientConfig = &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: x509.NewCertPool(), ServerName: login.ServerName}
		if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(login.CA)) {
			return nil, errors.New("the server's CA is not a certificate in PEM; sign in again with --ca-cert FILE")
		}
	}
	return newClient(transport, login), nil
}

// Through returns a client of a controller, which only dial can reach.
func Through(login Login, dial func(context.Context) (net.Conn, error)) *Client {
	login.tunnelled = true
	dialAny := func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) }
	return newClient(&http.Transport{MaxIdleConnsPerHost: 32, IdleConnTimeout: 30 * time.Second, DialContext: dialAny}, login)
}

func newClient(transport *http.Transport, login Login) *Client {
	noRedirects := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	logged := calllog.Transport(transport)
	return &Client{login: login, http: &http.Client{Transport: logged, CheckRedirect: noRedirects}, nodes: map[string]api.Node{}}
}

// CheckEndpoint says what is wrong with a server's URL.
func CheckEndpoint(endpoint string) error {
	switch parsed, err := url.Parse(endpoint); {
	case err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https",
		parsed.RawQuery != "" || parsed.Fragment != "":
		return errors.New("the server's endpoint must be a URL such as https://aloft.example.com")
	case parsed.User != nil:
		return errors.New("aloft cannot honour a user and password in the server's endpoint; remove them, and sign in with a token")
	}
	return nil
}

// Endpoint is the server's URL.
func (c *Client) Endpoint() string { return c.login.Endpoint }

// Close ends the client's connections.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, node := range c.nodes {
		node.Drop()
	}
	if !c.pooled {
		c.http.CloseIdleConnections()
	}
}

// lostError is a failure of the connection, or of a proxy, rather than of the operation.
type lostError struct {
	error
	// unsent means that the server cannot have seen the request.
	unsent bool
}

func (e *lostError) Unwrap() error { return e.error }

// ErrorDetail implements errcode.Detailer.
func (*lostError) ErrorDetail() errcode.Detail {
	return errcode.Detail{Kind: errcode.ServerUnreachable}
}

func (c *Client) header() http.Header {
	return http.Header{"Authorization": {"Bearer " + c.login.Token}, "User-Agent": {"aloft"}}
}

func (c *Client) send(ctx context.Context, method, path string, header http.Header, body io.Reader) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.login.Endpoint+path, body)
	if err != nil {
		return nil, err
	}
	request.Header = header
	response, err := c.http.Do(request)
	if err != nil {
		return nil, c.unreachable(ctx, err)
	}
	return response, nil
}

func (c *Client) unreachable(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	} else if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err
	}
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return errcode.WithKind(errcode.ServerUnreachable, fmt.Errorf(
			"the API server at %s is not trusted: %w; if its CA is your own, pass that to `aloft api login --ca-cert`", c.login.Endpoint, err))
	}
	if c.login.tunnelled {
		return &lostError{error: fmt.Errorf("the controller could not be reached: %w; `aloft status -r` says how it is", err)}
	}
	advice := "check the endpoint"
	if c.login.isSaved {
		advice = "`aloft api logout` goes back to working without it"
	}
	if c.login.Started {
		advice = "`aloft api start` starts it again, and " + advice
	}
	network, ok := errors.AsType[*net.OpError](err)
	unsent := ok && network.Op == "dial" || errors.Is(err, http.ErrSchemeMismatch) || errors.As(err, new(tls.RecordHeaderError))
	return &lostError{fmt.Errorf("the API server at %s could not be reached: %w; %s", c.login.Endpoint, err, advice), unsent}
}

// refusal is the error in an answer that is not a success.
func (c *Client) refusal(response *http.Response) error {
	var outcome api.Outcome
	if json.NewDecoder(io.LimitReader(response.Body, maxRefusal)).Decode(&outcome) == nil && outcome.Error != nil && outcome.Error.Code != "" {
		return outcome.Error
	}
	err := fmt.Errorf("%s answered %q, which is not how aloft's API server answers; check the endpoint, and any proxy before it",
		c.login.Endpoint, response.Status)
	if code := response.StatusCode; code >= http.StatusBadGateway && code <= http.StatusGatewayTimeout {
		return &lostError{error: err}
	}
	return err
}

// Health asks the server how it is. It needs no token.
func (c *Client) Health(ctx context.Context) (health protocol.Health, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*connectTimeout)
	defer cancel()
	response, err := c.send(ctx, http.MethodGet, protocol.HealthPath, http.Header{}, nil)
	if err != nil {
		return health, err
	}
	defer response.Body.Close()
	if json.NewDecoder(io.LimitReader(response.Body, maxRefusal)).Decode(&health) != nil || health.APIVersion == 0 {
		return health, fmt.Errorf("%s is not an aloft API server (it answered %q); aloft cannot use SkyPilot's",
			c.login.Endpoint, cmp.Or(strings.TrimSpace(response.Status), "nothing"))
	}
	return health, nil
}
