package wire

import (
	"context"
	"encoding/json"
	"errors"
	"io"

	"golang.org/x/crypto/ssh"
)

// Mux maps the type of an SSH channel to what serves it.
type Mux map[string]func(context.Context, ssh.NewChannel)

// Handle serves a method that carries no stream.
func (m Method[Req, Res]) Handle(mux Mux, serve func(context.Context, Req) (Res, error)) {
	mux.handle(string(m), func(ctx context.Context, stream io.ReadWriter) (any, error) {
		var req Req
		if err := readMessage(stream, &req); err != nil {
			return nil, err
		}
		return serve(ctx, req)
	})
}

// HandleStream serves a method. The context ends when the caller goes away.
func (m Method[Req, Res]) HandleStream(mux Mux, serve func(context.Context, Req, io.ReadWriter) (Res, error)) {
	mux.handle(string(m), func(ctx context.Context, stream io.ReadWriter) (any, error) {
		var req Req
		if err := readMessage(stream, &req); err != nil {
			return nil, err
		}
		return serve(ctx, req, stream)
	})
}

func (mux Mux) handle(method string, serve func(context.Context, io.ReadWriter) (any, error)) {
	mux[method+channelSuffix] = func(ctx context.Context, offered ssh.NewChannel) {
		channel, requests, err := offered.Accept()
		if err != nil {
			return
		}
		defer channel.Close()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		go func() {
			ssh.DiscardRequests(requests)
			cancel()
		}()

		var r reply
		if r.Result, err = serve(ctx, channel); err != nil {
			r.Error = &Error{Message: err.Error()}
			if coded, ok := errors.AsType[*Error](err); ok {
				r.Error.Code = coded.Code
			}
		}
		_ = json.NewEncoder(channel.Stderr()).Encode(r) // a caller that left needs no reply
	}
}

// Serve runs each offered channel in a goroutine of its own, until the connection ends.
func (mux Mux) Serve(ctx context.Context, channels <-chan ssh.NewChannel) {
	for offered := range channels {
		if serve, ok := mux[offered.ChannelType()]; ok {
			go serve(ctx, offered)
		} else {
			_ = offered.Reject(ssh.UnknownChannelType, "not supported")
		}
	}
}
