package kubeapi

import (
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync/atomic"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	nodev1 "k8s.io/api/node/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"

	"github.com/aloft-run/aloft/internal/base/calllog"
)

// Client talks to one context, and by default to one namespace there.
type Client struct {
	Context   string
	Namespace string

	config *rest.Config
	server *url.URL
	http   *http.Client
	scheme *runtime.Scheme
	codecs runtime.NegotiatedSerializer
	// firstAsked is when the first request was ready to be sent, and answered whether any was answered.
	firstAsked atomic.Pointer[time.Time]
	answered   atomic.Bool
}

// Connect returns a client, without using the network.
func (c *Contexts) Connect(name, namespace string) (*Client, error) {
	config, err := c.restConfig(name)
	if err != nil {
		return nil, err
	}
	client := &Client{Context: name, Namespace: namespace, config: config, scheme: runtime.NewScheme()}
	kinds := runtime.NewSchemeBuilder(corev1.AddToScheme, rbacv1.AddToScheme, networkingv1.AddToScheme, nodev1.AddToScheme,
		storagev1.AddToScheme,
		appsv1.AddToScheme, resourcev1.AddToScheme, addWorkloads)
	if err := kinds.AddToScheme(client.scheme); err != nil {
		return nil, err
	}
	client.codecs = serializer.NewCodecFactory(client.scheme).WithoutConversion()
	config.UserAgent = "aloft"
	config.Wrap(calllog.Transport)
	client.server, _, err = rest.DefaultServerUrlFor(config)
	if err = cmp.Or(err, useAuthProvider(config)); err == nil {
		client.http, err = rest.HTTPClientFor(config)
	}
	if err != nil {
		return nil, fmt.Errorf("the kubeconfig's context %s is broken: %w", name, err)
	}
	client.http = &http.Client{Transport: observer{client, client.http.Transport}}
	return client, nil
}

// UnansweredFor is how long the server has been asked without ever answering. The
// time that a credential plugin takes does not count.
func (c *Client) UnansweredFor() time.Duration {
	if since := c.firstAsked.Load(); since != nil && !c.answered.Load() {
		return time.Since(*since)
	}
	return 0
}

// Authenticate wraps a transport so that it sends the context's token.
func (c *Client) Authenticate(transport http.RoundTripper) (http.RoundTripper, error) {
	return rest.HTTPWrappersForConfig(c.config, transport)
}

// request starts a request. No limiter holds it back: the server's own fairness does, with 429.
func (c *Client) request(verb string, group schema.GroupVersion) *rest.Request {
	path := "/apis/" + group.String()
	if group.Group == "" {
		path = "/api/" + group.Version
	}
	content := rest.ClientContentConfig{
		AcceptContentTypes: runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON, ContentType: runtime.ContentTypeJSON,
		GroupVersion: group, Negotiator: runtime.NewClientNegotiator(c.codecs, group),
	}
	return rest.NewRequestWithClient(c.server, path, content, c.http).Verb(verb).WarningHandler(rest.NoWarnings{}).MaxRetries(0)
}

// observer notes when the server is first asked, and whether it answers.
type observer struct {
	client *Client
	next   http.RoundTripper
}

func (o observer) RoundTrip(req *http.Request) (*http.Response, error) {
	trace := &httptrace.ClientTrace{GetConn: func(string) { o.client.firstAsked.CompareAndSwap(nil, new(time.Now())) }}
	res, err := o.next.RoundTrip(req.WithContext(httptrace.WithClientTrace(req.Context(), trace)))
	if err != nil {
		return nil, err
	}
	o.client.answered.Store(true)
	// Cloudflare, in front of some API servers, answers 403 when it throttles. The
	// API server's own refusals pass through it too, but carry its Audit-Id.
	if res.StatusCode == http.StatusForbidden && res.Header.Get("Cf-Ray") != "" && res.Header.Get("Audit-Id") == "" {
		_ = res.Body.Close()
		return nil, errThrottledByProxy
	}
	return res, nil
}
