package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"time"

	"github.com/aloft-run/aloft/internal/agent/hosting"
	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// shareTimeout ends a server whose client has vanished.
	shareTimeout = 10 * time.Minute
	sendTimeout  = time.Minute
)

// share sends the agent's binary to whoever connects, and reads nothing from them. The binary
// is no secret, and those who fetch it have its hash from the client.
func share(ctx context.Context, dir nodedir.Dir) error {
	var want wire.Share
	if err := json.NewDecoder(os.Stdin).Decode(&want); err != nil {
		return fmt.Errorf("reading where to share the agent: %w", err)
	}
	var config net.ListenConfig
	listener, err := config.Listen(ctx, "tcp", ":"+strconv.Itoa(want.Port))
	if err != nil {
		listener, err = config.Listen(ctx, "tcp", ":0")
	}
	if err != nil {
		return fmt.Errorf("listening for the other nodes: %w", err)
	}
	defer listener.Close()
	ip, port := cmp.Or(want.IP, hosting.OwnAddress()), listener.Addr().(*net.TCPAddr).Port
	if _, err := fmt.Fprintln(os.Stdout, wire.Sharing, ip, port); err != nil {
		return err
	}

	ctx, cancel := context.WithTimeout(ctx, shareTimeout)
	defer cancel()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		cancel()
	}()
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	for {
		conn, err := listener.Accept()
		if ctx.Err() != nil {
			return nil
		} else if err != nil {
			return fmt.Errorf("accepting a connection: %w", err)
		}
		go sendFile(conn, dir.Binary())
	}
}

// sendFile reports no failure, as the receiver checks what it gets.
func sendFile(conn net.Conn, path string) {
	defer conn.Close()
	if file, err := os.Open(path); err == nil {
		defer file.Close()
		_ = conn.SetDeadline(time.Now().Add(sendTimeout))
		_, _ = io.Copy(conn, file)
	}
}
