package catalog

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/aloft-run/aloft/internal/base/outbound"
)

const mirrorVar = "ALOFT_CATALOG_URL"

var errNotFound = errors.New("there is no such list")

// download is a list that has been found sound. It is empty if the cached one is current.
type download struct {
	raw  *rawList
	etag string
}

func (s source) mirrors() []string {
	if mirror := s.vars[mirrorVar]; mirror != "" {
		return []string{mirror}
	}
	return []string{
		"https://raw.githubusercontent.com/skypilot-org/skypilot-catalog/master/catalogs",
		"https://skypilot-catalog.s3.us-east-1.amazonaws.com/catalogs",
	}
}

// download reports the first mirror's failure if all fail.
func (s source) download(ctx context.Context, etag string) (download, error) {
	client := outbound.Client(s.vars)
	defer client.CloseIdleConnections()
	var first error
	for _, mirror := range s.mirrors() {
		base, err := url.Parse(mirror)
		if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" {
			return download{}, fmt.Errorf("%s is not an http or https URL", mirrorVar)
		}
		got, err := s.newestVersion(ctx, client, base, etag)
		if err == nil {
			return got, nil
		}
		if first == nil {
			// The host alone is named, as the rest of a mirror's URL may hold a password.
			first = fmt.Errorf("downloading %s/%s from %s: %w", s.rules.Cloud, fileName, base.Host, err)
		}
	}
	return download{}, first
}

// newestVersion looks in older folders too, as a list that has not changed may be missing from the newest.
func (s source) newestVersion(ctx context.Context, client *http.Client, base *url.URL, etag string) (got download, err error) {
	for _, version := range []string{"v8", "v7", "v6", "v5"} {
		if got, err = s.get(ctx, client, base.JoinPath(version, s.rules.Cloud, fileName), etag); !errors.Is(err, errNotFound) {
			break
		}
	}
	return got, err
}

func (s source) get(ctx context.Context, client *http.Client, address *url.URL, etag string) (download, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return download{}, err
	}
	if etag != "" {
		req.Header.Set("If-None-Match", etag)
	}
	resp, err := client.Do(req)
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		return download{}, withURL.Err
	} else if err != nil {
		return download{}, err
	}
	defer resp.Body.Close()
	switch {
	case resp.StatusCode == http.StatusNotModified && etag != "":
		return download{}, nil
	case resp.StatusCode == http.StatusNotFound:
		return download{}, errNotFound
	case resp.StatusCode != http.StatusOK:
		return download{}, fmt.Errorf("the server answered %s", resp.Status)
	}
	list, err := parse(limited(resp.Body))
	if err != nil {
		return download{}, fmt.Errorf("no sound price list came: %w", err)
	}
	return download{raw: list, etag: resp.Header.Get("ETag")}, nil
}
