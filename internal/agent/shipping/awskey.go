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
	"os"
	"slices"
	"strings"
	"time"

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
	req.headers["Authorization"] = fmt.Sprintf("AWS4-HMAC-SHA256 Credential=%s/%s, SignedHeaders=%s, Signature=%x", key.ID, strings.Join(scope, "/"), strings.Join(names, ";"), signature)
}

// SignAsMachine signs a request with the role of the node's machine, whatever keys the node's variables hold.
func SignAsMachine(ctx context.Context, req *http.Request, body string, how wire.SignV4) error {
	direct := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}} // no proxy reaches a metadata server
	lent, err := machineKey(ctx, func() *http.Client { return direct }, how.Metadata)
	if err != nil {
		return err
	}
	signed := request{req.Method, req.URL.String(), map[string]string{"Content-Type": req.Header.Get("Content-Type")}, []byte(body)}
	sign(signed, wire.AWSKey{ID: lent.AccessKeyID, Secret: lent.SecretAccessKey, Token: lent.Token}, how.Region, how.Service, time.Now())
	for name, value := range signed.headers {
		req.Header.Set(name, value)
	}
	return nil
}

// lentKey is a key as STS, a container's agent or the metadata service writes it.
type lentKey struct{ AccessKeyID, SecretAccessKey, Token, SessionToken string }

// ownAWSKey is the node's identity: its variables, its pod's role, or its machine's.
func ownAWSKey(ctx context.Context, web client, region string) (wire.AWSKey, error) {
	var lent lentKey
	var err error
	switch env := os.Getenv; {
	case env("AWS_ACCESS_KEY_ID") != "":
		lent = lentKey{AccessKeyID: env("AWS_ACCESS_KEY_ID"), SecretAccessKey: env("AWS_SECRET_ACCESS_KEY"), Token: env("AWS_SESSION_TOKEN")}
	case env("AWS_WEB_IDENTITY_TOKEN_FILE") != "":
		lent, err = webIdentityKey(ctx, web, region)
	case env("AWS_CONTAINER_CREDENTIALS_FULL_URI") != "":
		token, _ := os.ReadFile(env("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"))
		headers := map[string]string{"Authorization": cmp.Or(strings.TrimSpace(string(token)), env("AWS_CONTAINER_AUTHORIZATION_TOKEN"))}
		lent, err = ask[lentKey](ctx, web, request{http.MethodGet, env("AWS_CONTAINER_CREDENTIALS_FULL_URI"), headers, nil})
	default:
		lent, err = machineKey(ctx, web, cmp.Or(env("AWS_EC2_METADATA_SERVICE_ENDPOINT"), "http://169.254.169.254"))
	}
	if err != nil {
		return wire.AWSKey{}, fmt.Errorf("the node was sent no key, and has no AWS identity of its own: %w", err)
	}
	return wire.AWSKey{ID: lent.AccessKeyID, Secret: lent.SecretAccessKey, Token: cmp.Or(lent.Token, lent.SessionToken)}, nil
}

func webIdentityKey(ctx context.Context, web client, region string) (lentKey, error) {
	token, err := os.ReadFile(os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE"))
	if err != nil {
		return lentKey{}, err
	}
	body, err := web.do(ctx, postForm(cmp.Or(os.Getenv("AWS_ENDPOINT_URL_STS"), "https://sts."+region+".amazonaws.com/"), url.Values{
		"Action": {"AssumeRoleWithWebIdentity"}, "Version": {"2011-06-15"}, "RoleSessionName": {"aloft"},
		"RoleArn": {os.Getenv("AWS_ROLE_ARN")}, "WebIdentityToken": {strings.TrimSpace(string(token))},
	}))
	// These three need no escaping, and a parser of XML would add more to the agent than all of this package.
	element := func(name string) string {
		_, rest, _ := strings.Cut(string(body), "<"+name+">")
		text, _, _ := strings.Cut(rest, "<")
		return strings.TrimSpace(text)
	}
	return lentKey{AccessKeyID: element("AccessKeyId"), SecretAccessKey: element("SecretAccessKey"), Token: element("SessionToken")}, err
}

func machineKey(ctx context.Context, web client, metadata string) (lentKey, error) {
	root := strings.TrimSuffix(metadata, "/") + "/latest/"
	session, err := web.do(ctx, request{http.MethodPut, root + "api/token", map[string]string{"X-aws-ec2-metadata-token-ttl-seconds": "60"}, nil})
	if err != nil {
		return lentKey{}, err
	}
	req := request{http.MethodGet, root + "meta-data/iam/security-credentials/", map[string]string{"X-aws-ec2-metadata-token": string(session)}, nil}
	role, err := web.do(ctx, req)
	if err != nil {
		return lentKey{}, err
	}
	req.url += strings.TrimSpace(string(role))
	return ask[lentKey](ctx, web, req)
}

func postForm(url string, form url.Values) request {
	return request{http.MethodPost, url, map[string]string{"Content-Type": "application/x-www-form-urlencoded"}, []byte(form.Encode())}
}
