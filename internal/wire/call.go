package wire

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"golang.org/x/crypto/ssh"

	"github.com/aloft-run/aloft/internal/base/errcode"
)

// A call is one SSH channel named after its method. The caller sends a length
// and a JSON request; both sides may then use the channel as a byte stream; the
// agent ends with a JSON reply on the channel's stderr.

const (
	channelSuffix = "@aloft"
	maxMessage    = 64 << 20
)

// ErrInterrupted means that the connection ended before the reply came, so the
// call may or may not have taken effect.
var ErrInterrupted = errors.New("the connection to the agent was lost")

// Code classifies an Error.
type Code string

// The codes that callers act on.
const (
	NoSuchJob   Code = "no_such_job"
	NoSuchFile  Code = "no_such_file"
	Unsupported Code = "unsupported"
)

// Error is a failure that the agent reported.
type Error struct {
	Code    Code   `json:"code,omitempty"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// ErrorCode implements errcode.Coder.
func (e *Error) ErrorCode() errcode.Code {
	if e.Code == NoSuchJob {
		return errcode.NoSuchJob
	}
	return errcode.Failed
}

// Errorf makes an Error that keeps its code across the connection.
func Errorf(code Code, format string, args ...any) error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// HasCode reports whether err is an Error with that code.
func HasCode(err error, code Code) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.Code == code
}

// None is the request or result of a call that has none.
type None struct{}

// Method names a call and fixes the types of its request and result.
type Method[Req, Res any] string

// reply is untyped, as is all below a Method's own few lines. Generic code is compiled anew for each call, and the agent must stay small.
type reply struct {
	Result any    `json:"result"`
	Error  *Error `json:"error,omitempty"`
}

// Call makes a call that carries no stream.
func (m Method[Req, Res]) Call(ctx context.Context, conn *Conn, req Req) (Res, error) {
	return m.Stream(ctx, conn, req, noStream)
}

func noStream(io.ReadWriter) error { return nil }

// Stream makes a call and lets use read and write its stream.
func (m Method[Req, Res]) Stream(ctx context.Context, conn *Conn, req Req, use func(io.ReadWriter) error) (Res, error) {
	var none, result Res
	hasResult, err := call(ctx, conn, string(m), req, &result, use)
	if !hasResult {
		return none, err
	}
	return result, err
}

// call decodes the reply into result, which must be left alone unless it has one.
func call(ctx context.Context, conn *Conn, method string, req, result any, use func(io.ReadWriter) error) (hasResult bool, _ error) {
	channel, err := open(ctx, conn, method)
	if err != nil {
		return false, err
	}
	defer channel.Close()
	defer context.AfterFunc(ctx, func() { _ = channel.Close() })()

	// Read while use runs: the reply and the stream share one flow-control window.
	replies := make(chan *reply, 1)
	go func() {
		r := &reply{Result: result}
		if json.NewDecoder(io.LimitReader(channel.Stderr(), maxMessage)).Decode(r) != nil {
			r = nil
		}
		replies <- r
	}()

	stream := &callStream{ReadWriter: channel}
	if err = writeMessage(stream, req); err == nil {
		err = use(stream)
	}
	if err != nil && !stream.ended.Load() {
		return false, err // this side's own fault, such as a file it could not read
	}
	_ = channel.CloseWrite()
	select {
	case <-ctx.Done():
		return false, context.Cause(ctx)
	case r := <-replies:
		switch {
		case ctx.Err() != nil:
			return false, context.Cause(ctx)
		case r == nil:
			return false, ErrInterrupted
		case r.Error != nil:
			return false, r.Error
		}
		return true, err
	}
}

func open(ctx context.Context, conn *Conn, method string) (ssh.Channel, error) {
	type opened struct {
		channel ssh.Channel
		err     error
	}
	result := make(chan opened)
	go func() {
		channel, requests, err := conn.OpenChannel(method+channelSuffix, nil)
		if err == nil {
			go ssh.DiscardRequests(requests)
		}
		select {
		case result <- opened{channel, err}:
		case <-ctx.Done():
			if err == nil {
				_ = channel.Close()
			}
		}
	}()
	select {
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case r := <-result:
		if _, refused := errors.AsType[*ssh.OpenChannelError](r.err); refused {
			return nil, Errorf(Unsupported, "the cluster's agent has no %q call; launch the cluster again to update it", method)
		}
		if r.err != nil {
			return nil, ErrInterrupted
		}
		return r.channel, nil
	}
}

func writeMessage(w io.Writer, value any) error {
	body, err := json.Marshal(value)
	if err != nil {
		return fmt.Errorf("encoding a request: %w", err)
	}
	if len(body) > maxMessage {
		return fmt.Errorf("a request of %d bytes is over the limit of %d", len(body), maxMessage)
	}
	_, err = w.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...))
	return err
}

func readMessage(r io.Reader, value any) error {
	var size uint32
	if err := binary.Read(r, binary.BigEndian, &size); err != nil {
		return fmt.Errorf("reading a request: %w", err)
	}
	if size > maxMessage {
		return fmt.Errorf("a request of %d bytes is over the limit of %d", size, maxMessage)
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(r, body); err != nil {
		return fmt.Errorf("reading a request: %w", err)
	}
	if err := json.Unmarshal(body, value); err != nil {
		return fmt.Errorf("decoding a request: %w", err)
	}
	return nil
}
