package cluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

// reportingCloud has a place for a job's outcome.
type reportingCloud struct{ *loopbackCloud }

func (reportingCloud) PrepareOutcome(context.Context, provider.Ref, []provider.Node) (*wire.HTTPCall, []wire.Recipe, error) {
	return &wire.HTTPCall{}, []wire.Recipe{{PowerOff: true}}, nil
}

// serveOnce answers one connection's calls.
func serveOnce(t *testing.T, host wire.PrivateKey, mux wire.Mux) (address string) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	config := &ssh.ServerConfig{NoClientAuth: true, ServerVersion: wire.Banner}
	signer, _ := host.Signer()
	config.AddHostKey(signer)
	go func() {
		if conn, err := listener.Accept(); err == nil {
			if _, channels, requests, err := ssh.NewServerConn(conn, config); err == nil {
				go ssh.DiscardRequests(requests)
				mux.Serve(t.Context(), channels)
			}
		}
	}()
	return listener.Addr().String()
}

func TestAReportThatTheHeadDropsIsAShortfall(t *testing.T) {
	keys := store.Keys{Client: wire.NewKey(), Nodes: wire.NodeKeys{Host: wire.NewKey(), Peer: wire.NewKey()}}
	for _, problem := range []string{"", "403 Forbidden"} {
		mux := wire.Mux{}
		wire.SetPolicy.Handle(mux, func(context.Context, wire.Policy) (wire.PolicyResult, error) {
			return wire.PolicyResult{ReportProblem: problem}, nil
		})
		cloud := reportingCloud{&loopbackCloud{fakeCloud: &fakeCloud{}, address: serveOnce(t, keys.Nodes.Host, mux)}}
		m := newManager(t, cloud.fakeCloud)
		m.Providers = []provider.Provider{cloud}
		c := &store.Cluster{Name: "c", Offer: provider.Offer{Place: provider.Place{Provider: "fake"}}, Nodes: []provider.Node{{}}}
		if err := m.Store.AddCluster(t.Context(), c, keys); err != nil {
			t.Fatal(err)
		}
		err := m.ReleaseWhenIdle(t.Context(), c, 5)
		m.Connections.Close()
		if errors.Is(err, ErrOutcomeNotKept) != (problem != "") || !strings.Contains(fmt.Sprint(err), problem) || c.Request.Autostop == nil {
			t.Errorf("with the problem %q, got %v and the timer %v", problem, err, c.Request.Autostop)
		}
	}
}
