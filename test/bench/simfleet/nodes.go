//go:build bench

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/wire"
)

// printEvery is how often each job prints a line. None ever ends.
const printEvery = 30 * time.Second

// nodes maps the name of each to its wire.PrivateKey.
type nodes struct{ hostKeys sync.Map }

func (n *nodes) serve(ctx context.Context, address string) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	mux := calls()
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go n.answer(ctx, conn, mux)
	}
}

func (n *nodes) answer(ctx context.Context, conn net.Conn, mux wire.Mux) {
	defer conn.Close()
	var o order
	if json.NewDecoder(conn).Decode(&o) != nil {
		return
	}
	switch o.Verb {
	case "boot":
		n.hostKeys.Store(o.Node, o.HostKey)
	case "remove":
		n.hostKeys.Delete(o.Node)
	}
	key, exists := n.hostKeys.Load(o.Node)
	_, _ = conn.Write(map[bool][]byte{false: {0}, true: {1}}[exists])
	if !exists || o.Verb != "dial" {
		return
	}
	signer, _ := key.(wire.PrivateKey).Signer()
	config := &ssh.ServerConfig{PublicKeyCallback: func(ssh.ConnMetadata, ssh.PublicKey) (*ssh.Permissions, error) {
		return &ssh.Permissions{}, nil
	}}
	config.ServerVersion = wire.Banner
	config.AddHostKey(signer)
	if _, channels, requests, err := ssh.NewServerConn(conn, config); err == nil {
		go ssh.DiscardRequests(requests)
		mux.Serve(ctx, channels)
	}
}

func calls() wire.Mux {
	mux := wire.Mux{}
	wire.Configure.Handle(mux, func(context.Context, wire.ClusterConfig) (int, error) { return 0, nil })
	wire.SetPolicy.Handle(mux, func(context.Context, wire.Policy) (wire.PolicyResult, error) { return wire.PolicyResult{}, nil })
	wire.Submit.Handle(mux, func(context.Context, wire.JobSpec) (wire.Job, error) { return wire.Job{ID: 1}, nil })
	wire.ReadLog.HandleStream(mux, func(ctx context.Context, _ wire.ReadLogRequest, w io.ReadWriter) (_ wire.Job, err error) {
		for step := 0; err == nil; step++ {
			if _, err = fmt.Fprintf(w, "(train, pid=7) step %d, loss 0.123\n", step); err == nil {
				err = wake.After(ctx, printEvery)
			}
		}
		return wire.Job{}, err
	})
	return mux
}
