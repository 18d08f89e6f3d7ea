package calllog

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// Transport logs the requests whose context has a log.
func Transport(next http.RoundTripper) http.RoundTripper { return transport{next} }

type transport struct{ next http.RoundTripper }

func (t transport) RoundTrip(req *http.Request) (*http.Response, error) {
	end := BeginHTTP(req.Context(), req, "")
	res, err := t.next.RoundTrip(req)
	end(res, err)
	return res, err
}

// CloseIdleConnections is what http.Client calls for its method of that name.
func (t transport) CloseIdleConnections() { (&http.Client{Transport: t.next}).CloseIdleConnections() }

// BeginHTTP is Begin for a request. Action names it, for an API whose URLs do not.
func BeginHTTP(ctx context.Context, req *http.Request, action string) (end func(*http.Response, error)) {
	l := from(ctx)
	if l == nil {
		return func(*http.Response, error) {}
	}
	finish := l.begin("%s %s %s", req.Method, shownURL(req.URL), action)
	return func(res *http.Response, err error) {
		if failure, ok := errors.AsType[*url.Error](err); ok {
			err = failure.Err // the rest repeats the whole URL
		}
		if err != nil {
			finish("", err)
		} else {
			finish(res.Status, nil)
		}
	}
}

// shownURL has no user or password, and the values of only those parameters that are known to hold no credential.
func shownURL(u *url.URL) string {
	harmless := []string{
		"labelSelector", "fieldSelector", "watch", "resourceVersion", "container", "dryRun", "limit",
		"api-version", "$filter", "filter", "version", "page", "per_page", "tag_name",
	}
	query := u.Query()
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(query)) {
		value := redacted
		if slices.Contains(harmless, name) {
			value = strings.Join(query[name], ",")
		}
		pairs = append(pairs, name+"="+value)
	}
	return strings.TrimSuffix(u.Scheme+"://"+u.Host+u.Path+"?"+strings.Join(pairs, "&"), "?")
}
