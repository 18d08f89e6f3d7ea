// Package door is the SSH server through which a provider runs its scripts in a rented container, or on a login host.
// It is a process of its own, so that it outlasts the agent's restarts.
package door

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/agent/proctree"
	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/base/duplex"
	"github.com/aloft-run/aloft/internal/wire"
)

// Serve runs each script in the agent's folder, and returns only if it cannot listen.
func Serve(ctx context.Context, dir nodedir.Dir) error {
	config, err := serverConfig(dir)
	if err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", ":"+strconv.Itoa(wire.DoorPort))
	if err != nil {
		return err
	}
	defer listener.Close()
	mux := wire.Mux{"session": func(_ context.Context, offered ssh.NewChannel) { serveSession(dir, offered) }}
	for {
		transport, err := listener.Accept()
		if err != nil { // such as too many open files, which passes
			time.Sleep(100 * time.Millisecond)
			continue
		}
		go serveConn(ctx, transport, config, mux)
	}
}

func serverConfig(dir nodedir.Dir) (*ssh.ServerConfig, error) {
	line, err := os.ReadFile(dir.Path(wire.DoorKeyFile))
	if err != nil {
		return nil, fmt.Errorf("reading the cluster's key: %w", err)
	}
	owner := bytes.TrimSpace(line)
	seed, err := os.ReadFile(dir.Path("door.key"))
	if errors.Is(err, fs.ErrNotExist) {
		seed = wire.NewKey()
		err = atomicfile.WriteDurably(dir.Path("door.key"), seed, 0o600)
	}
	if err != nil {
		return nil, fmt.Errorf("keeping the host key: %w", err)
	}
	host, err := wire.PrivateKey(seed).Signer()
	if err != nil {
		return nil, err
	}
	config := &ssh.ServerConfig{PublicKeyCallback: func(_ ssh.ConnMetadata, offered ssh.PublicKey) (*ssh.Permissions, error) {
		if !bytes.Equal(bytes.TrimSpace(ssh.MarshalAuthorizedKey(offered)), owner) {
			return nil, errors.New("not the key of this cluster")
		}
		return &ssh.Permissions{}, nil
	}}
	config.AddHostKey(host)
	return config, nil
}

func serveConn(ctx context.Context, transport net.Conn, config *ssh.ServerConfig, mux wire.Mux) {
	defer transport.Close()
	_, channels, requests, err := wire.Accept(transport, config)
	if err != nil {
		return
	}
	go ssh.DiscardRequests(requests)
	mux.Serve(ctx, channels)
}

// serveSession takes one request, which must be for a command.
func serveSession(dir nodedir.Dir, offered ssh.NewChannel) {
	channel, requests, err := offered.Accept()
	if err != nil {
		return
	}
	defer channel.Close()
	req, asked := <-requests
	go ssh.DiscardRequests(requests)
	var script struct{ Text string }
	if !asked || req.Type != "exec" || ssh.Unmarshal(req.Payload, &script) != nil {
		return
	}
	_ = req.Reply(true, nil)
	code, err := run(dir, script.Text, channel)
	if err != nil {
		_, _ = fmt.Fprintln(channel.Stderr(), err)
	}
	_, _ = channel.SendRequest("exit-status", false, ssh.Marshal(struct{ Code uint32 }{uint32(code)}))
}

// run does not wait for the end of the input.
func run(dir nodedir.Dir, script string, channel ssh.Channel) (code int, _ error) {
	cmd := exec.Command("/bin/sh", "-c", script) //nolint:noctx // it ends with its input
	cmd.Dir, cmd.Stdout, cmd.Stderr = string(dir), channel, channel.Stderr()
	input, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return 1, fmt.Errorf("starting sh: %w", err)
	}
	go func() {
		_ = duplex.Copy(input, channel)
		_ = input.Close()
	}()
	_ = cmd.Wait() // the status says it all
	return proctree.ExitCode(cmd.ProcessState.Sys().(syscall.WaitStatus)), nil
}
