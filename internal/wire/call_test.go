package wire_test

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"

	"go.uber.org/goleak"
	"golang.org/x/crypto/ssh"

	"github.com/aloft-run/aloft/internal/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const method wire.Method[string, string] = "test"

// connect serves one handler, and returns a connection to it and the server's end of that.
func connect(t *testing.T, serve func(context.Context, string, io.ReadWriter) (string, error)) (*wire.Conn, <-chan net.Conn) {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	host, accepted := wire.NewKey(), make(chan net.Conn, 1)
	go func() {
		config := &ssh.ServerConfig{NoClientAuth: true}
		signer, _ := host.Signer()
		config.AddHostKey(signer)
		transport, _ := listener.Accept()
		accepted <- transport
		if _, channels, requests, err := ssh.NewServerConn(transport, config); err == nil {
			go ssh.DiscardRequests(requests)
			mux := wire.Mux{}
			method.HandleStream(mux, serve)
			mux.Serve(context.Background(), channels)
		}
	}()
	conn, err := wire.DialTCP(t.Context(), listener.Addr().String(), wire.NewKey(), host.Public())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(conn.Drop)
	return conn, accepted
}

func TestReplyLargerThanTheWindowFollowsAStream(t *testing.T) {
	conn, _ := connect(t, func(_ context.Context, req string, stream io.ReadWriter) (string, error) {
		_, err := io.WriteString(stream, req)
		return req, err
	})
	big := strings.Repeat("x", 5<<20)
	var streamed strings.Builder
	if got, err := method.Stream(t.Context(), conn, big, wire.CopyTo(&streamed)); err != nil || got != big || streamed.String() != big {
		t.Errorf("got %d and %d bytes, %v", len(got), streamed.Len(), err)
	}
}

func TestAgentsErrorExplainsABrokenStream(t *testing.T) {
	conn, _ := connect(t, func(context.Context, string, io.ReadWriter) (string, error) {
		return "", wire.Errorf(wire.NoSuchJob, "the disk is full")
	})
	_, err := method.Stream(t.Context(), conn, "", func(stream io.ReadWriter) error {
		_, err := stream.Write(make([]byte, 16<<20))
		return err
	})
	if !wire.HasCode(err, wire.NoSuchJob) || err.Error() != "the disk is full" {
		t.Errorf("got %v", err)
	}
	if _, err := wire.Hello.Call(t.Context(), conn, wire.HelloRequest{}); !wire.HasCode(err, wire.Unsupported) {
		t.Errorf("a call that the agent lacks: %v", err)
	}
}

func TestCallsEndWithTheirCallerOrConnection(t *testing.T) {
	entered, left := make(chan struct{}), make(chan struct{})
	conn, accepted := connect(t, func(ctx context.Context, _ string, _ io.ReadWriter) (string, error) {
		entered <- struct{}{}
		<-ctx.Done()
		left <- struct{}{}
		return "", nil
	})
	ctx, cancel := context.WithCancel(t.Context())
	go func() { <-entered; cancel() }()
	if _, err := method.Call(ctx, conn, ""); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled call: %v", err)
	}
	<-left

	go func() { <-entered; _ = (<-accepted).Close() }()
	if _, err := method.Call(t.Context(), conn, ""); !errors.Is(err, wire.ErrInterrupted) {
		t.Errorf("a call that lost its connection: %v", err)
	}
	<-left
}
