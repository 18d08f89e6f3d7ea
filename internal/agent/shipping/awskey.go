package shipping

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/credentials/nodekey"
	"github.com/aloft-run/aloft/internal/wire"
)

// sign adds Signature Version 4 to a request that has no query.
func sign(req request, key wire.AWSKey, region, service string, now time.Time) {
	address, err := url.Parse(req.url)
	if err != nil {
		return // sending it says so
	}
	stamp := now.UTC().Format("20060102T150405Z")
	req.headers["X-Amz-Date"] = stamp
	if key.Token != "" {
		req.headers["X-Amz-Security-Token"] = key.Token
	}
	signed := map[string]string{"host": address.Host}
	for name, value := range req.headers {
		signed[strings.ToLower(name)] = value
	}
	names := slices.Sorted(maps.Keys(signed))
	canonical := fmt.Appendf(nil, "%s\n%s\n\n", req.method, cmp.Or(address.EscapedPath(), "/"))
	for _, name := range names {
		canonical = fmt.Appendf(canonical, "%s:%s\n", name, signed[name])
	}
	canonical = fmt.Appendf(canonical, "\n%s\n%x", strings.Join(names, ";"), sha256.Sum256(req.body))

	scope := []string{stamp[:8], region, service, "aws4_request"}
	statement := fmt.Sprintf("AWS4-HMAC-SHA256\n%s\n%s\n%x", stamp, strings.Join(scope, "/"), sha256.Sum256(canonical))
	signature := []byte("AWS4" + key.Secret)
	for _, part := range slices.Concat(scope, []string{statement}) {
		mac := hmac.New(sha256.New, signature)
		mac.Write([]byte(part))
		signature = mac.Sum(nil)
	}
	req.headers["Authorization"] = fmt.Sprintf("AWS4-HMAC-SHA256 Credential=%s/%s, SignedHeaders=%s, Signature=%x",
		key.ID, strings.Join(scope, "/"), strings.Join(names, ";"), signature)
}

// SignAsMachine signs a request with the role of the node's machine, whatever keys the node's variables hold.
func SignAsMachine(ctx context.Context, req *http.Request, body string, how wire.SignV4) error {
	direct := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}} // no proxy reaches a metadata server
	key, err := nodekey.OfAWSMachine(ctx, client(func() *http.Client { return direct }).send, how.Metadata)
	if err != nil {
		return err
	}
	signed := request{req.Method, req.URL.String(), map[string]string{"Content-Type": req.Header.Get("Content-Type")}, []byte(body)}
	sign(signed, wire.AWSKey(key), how.Region, how.Service, time.Now())
	for name, value := range signed.headers {
		req.Header.Set(name, value)
	}
	return nil
}

// ownAWSKey returns the key of the node's own identity.
func ownAWSKey(ctx context.Context, web client, region string) (wire.AWSKey, error) {
	key, err := nodekey.FindAWS(ctx, web.send, region)
	return wire.AWSKey(key), err
}

// send implements nodekey.Send.
func (c client) send(ctx context.Context, method, url string, headers map[string]string, body []byte) ([]byte, error) {
	return c.do(ctx, request{method, url, headers, body})
}

func postForm(url string, form url.Values) request {
	return request{http.MethodPost, url, map[string]string{"Content-Type": "application/x-www-form-urlencoded"}, []byte(form.Encode())}
}
