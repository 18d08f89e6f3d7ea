package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/coder/websocket"
	"github.com/klauspost/compress/zstd"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/retry"
	"github.com/aloft-run/aloft/internal/filesync"
	"github.com/aloft-run/aloft/internal/server/protocol"
	"github.com/aloft-run/aloft/internal/snapshot"
	"github.com/aloft-run/aloft/internal/upload"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	uploadAttempts = 3
	// uploadStall bounds the wait for a server to take more of an upload, which may have to queue.
	uploadStall = 10 * time.Minute
	dialTimeout = 2 * time.Minute
)

func (c *Client) uploader(ctx context.Context, in api.Invocation) upload.Func {
	return func(key string, source filesync.Source) (string, error) {
		name := auth.HashSecret(key) // it goes into a URL, and a path can hold a secret
		base, err := api.NewClient(c).UploadBase(ctx, api.Call{}, api.UploadRequest{Source: name}, nil)
		if err != nil {
			return "", err
		}
		upload, err := snapshot.Prepare(ctx, source, base, in.Events)
		if err != nil {
			return "", err
		}
		var id string
		err = retry.Policy{Pause: time.Second, Attempts: uploadAttempts}.Do(ctx, func(int) (err error) {
			id, err = c.upload(ctx, url.Values{"source": {name}, "base": {base.ID}}, upload, in.Events)
			_, lost := errors.AsType[*lostError](err)
			return retry.If(lost, err)
		})
		return id, err
	}
}

func (c *Client) upload(ctx context.Context, query url.Values, upload *snapshot.Upload, events event.Sink) (id string, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(uploadStall, func() { cancel(fmt.Errorf("the upload stalled for %s", uploadStall)) })
	defer watchdog.Stop()
	body, w := io.Pipe()
	written := make(chan error, 1)
	go func() {
		compressed, err := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(protocol.CompressionWindow))
		if err == nil {
			err = upload.Write(compressed, func(e event.Event) {
				watchdog.Reset(uploadStall)
				events.Send(e)
			})
		}
		if err == nil {
			err = compressed.Close()
		}
		w.CloseWithError(err)
		written <- err
	}()

	header := c.header()
	header.Set("Content-Type", "application/x-tar")
	header.Set("Content-Encoding", "zstd")
	response, err := c.send(ctx, http.MethodPost, protocol.UploadsPath+"?"+query.Encode(), header, body)
	_ = body.Close()
	if err == nil {
		defer response.Body.Close()
	}
	switch own := <-written; {
	case own != nil && !errors.Is(own, io.ErrClosedPipe):
		return "", own
	case err != nil:
		return "", err
	case response.StatusCode != http.StatusOK:
		return "", c.refusal(response)
	}
	var outcome api.Outcome
	if err := errors.Join(json.NewDecoder(response.Body).Decode(&outcome), json.Unmarshal(outcome.Result, &id)); err != nil {
		return "", c.unreachable(ctx, err)
	}
	return id, nil
}

// Dial implements api.Transport.
func (c *Client) Dial(ctx context.Context, _ api.Call, host string) (io.ReadWriteCloser, error) {
	return c.dial(ctx, host)
}

func (c *Client) dial(ctx context.Context, host string) (net.Conn, error) {
	dialing, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	address := c.login.Endpoint + protocol.TunnelPath + "?host=" + url.QueryEscape(host)
	options := &websocket.DialOptions{HTTPClient: c.http, HTTPHeader: c.header()}
	socket, response, err := websocket.Dial(dialing, address, options) //nolint:bodyclose // Dial does
	if err != nil && response != nil && response.Body != nil {
		return nil, c.refusal(response)
	} else if err != nil {
		return nil, c.unreachable(dialing, err)
	}
	return tunnel{websocket.NetConn(context.WithoutCancel(ctx), socket, websocket.MessageBinary), socket}, nil
}

// tunnel closes at once. SSH says its own goodbyes, and a WebSocket's would wait for a server that may be gone.
type tunnel struct {
	net.Conn
	socket *websocket.Conn
}

func (t tunnel) Close() error { return t.socket.CloseNow() }

// Connect implements api.Transport.
func (c *Client) Connect(ctx context.Context, call api.Call, host string) (api.Node, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if node, ok := c.nodes[host]; ok && !node.Broken() {
		return node, nil
	}
	access, err := api.NewClient(c).Access(ctx, call, api.AccessRequest{Host: host}, nil)
	if err != nil {
		return api.Node{}, err
	}
	for attempt := 1; ; attempt++ {
		transport, err := c.dial(ctx, host)
		if err != nil {
			return api.Node{}, err
		}
		conn, err := wire.Connect(ctx, transport, access.Key, access.HostKey)
		if err == nil {
			c.nodes[host] = api.Node{Conn: conn}
			return c.nodes[host], nil
		}
		if attempt == wire.RestartAttempts || !wire.WasCut(err) {
			return api.Node{}, fmt.Errorf("connecting to %s through the API server: %w", host, err)
		}
	}
}
