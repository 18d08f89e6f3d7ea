package cluster

import (
	"cmp"
	"context"
	"net/http"
	"net/url"

	"github.com/aloft-run/aloft/internal/base/bytesize"
	"github.com/aloft-run/aloft/internal/base/event"
)

// resolveRepository lists a repository of the Hugging Face Hub. On a team server it is held to the same addresses as rclone is.
func (m *Manager) resolveRepository(ctx context.Context, b *taskBucket, events event.Sink) (err error) {
	client := m.Env.HTTPClient()
	if startProxy := m.bucketProxy(); startProxy != nil {
		address, stop, failure := startProxy(ctx)
		if failure != nil {
			return failure
		}
		defer func() { err = cmp.Or(stop(), err) }()
		client = &http.Client{Transport: &http.Transport{Proxy: func(*http.Request) (*url.URL, error) { return url.Parse(address) }}}
	}
	defer client.CloseIdleConnections()
	remote, size, err := b.Resolve(ctx, client)
	if err != nil {
		return err
	}
	b.Remote, b.isObject = remote, remote.Path != ""
	events.Notef("%s has %d file(s), of %s, which each node downloads.", remote.URI, len(remote.Files), bytesize.Format(size))
	return nil
}
