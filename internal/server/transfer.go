package server

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"time"

	"github.com/coder/websocket"
	"github.com/klauspost/compress/zstd"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/duplex"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/server/protocol"
)

// upload stores a tar archive as a snapshot.
func (s *Server) upload(w http.ResponseWriter, r *http.Request, who requester) {
	id, err := s.saveUpload(w, r, who)
	if err != nil {
		refuse(w, err)
		return
	}
	result, _ := json.Marshal(id)
	writeJSON(w, http.StatusOK, api.Outcome{Result: result})
}

func (s *Server) saveUpload(w http.ResponseWriter, r *http.Request, who requester) (string, error) {
	ctx := r.Context()
	call, err := s.Service.Accounts.ResolveFor(ctx, who.User, auth.Origin{Address: who.address})
	if err == nil {
		err = call.Needs(auth.User, "uploading")
	}
	if err != nil {
		return "", err
	}
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Time{}) // time in the queue is not the client's
	leave, err := s.uploads.enter(ctx)
	if err != nil {
		return "", err
	}
	defer leave()
	var archive io.Reader = idleTimeoutReader{r.Body, control}
	switch encoding := r.Header.Get("Content-Encoding"); encoding {
	case "":
	case "zstd":
		decoder, err := zstd.NewReader(archive, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true),
			zstd.WithDecoderMaxWindow(8*protocol.CompressionWindow))
		if err != nil {
			return "", err
		}
		defer decoder.Close()
		archive = decoder
	default:
		return "", invalidf("an upload may be compressed with zstd, but not with %.40q", encoding)
	}
	return s.Service.Uploads.Save(ctx, call.Caller, r.URL.Query().Get("source"), r.URL.Query().Get("base"), archive)
}

// idleTimeoutReader lets a body take any time, as long as it keeps coming.
type idleTimeoutReader struct {
	io.Reader
	control *http.ResponseController
}

func (s idleTimeoutReader) Read(p []byte) (int, error) {
	_ = s.control.SetReadDeadline(time.Now().Add(bodyTimeout))
	defer func() { _ = s.control.SetReadDeadline(time.Time{}) }()
	return s.Reader.Read(p)
}

// tunnel carries bytes between a WebSocket and a node's SSH server, which the client then authenticates to.
func (s *Server) tunnel(w http.ResponseWriter, r *http.Request, who requester) {
	ctx := r.Context()
	if who.Kind != bearer {
		refuse(w, &errcode.Error{Code: errcode.Forbidden, Message: "a tunnel needs a token, and not a browser's session"})
		return
	}
	call, err := s.Service.Accounts.ResolveFor(ctx, who.User, auth.Origin{Address: who.address})
	var node io.ReadWriteCloser
	if err == nil {
		node, err = s.Service.Dial(ctx, call, r.URL.Query().Get("host"))
	}
	if err != nil {
		refuse(w, err)
		return
	}
	defer node.Close()
	socket, err := websocket.Accept(w, r, nil)
	if err != nil {
		return // Accept has answered
	}
	defer func() { _ = socket.CloseNow() }()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go keepAlive(ctx, socket)
	duplex.Join(ctx, node, websocket.NetConn(ctx, socket, websocket.MessageBinary))
}

// keepAlive stops proxies from closing a tunnel in which nobody is typing.
func keepAlive(ctx context.Context, socket *websocket.Conn) {
	ticker := time.NewTicker(protocol.Heartbeat)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			_ = socket.Ping(ctx) // a dead connection also ends the copying
		}
	}
}
