// Package session chooses where a user's operations run: in this process, on the server that they are signed in to,
// on a private server on this machine, or on a controller's cluster.
package session

import (
	"context"
	"net"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/retry"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/server"
	"github.com/aloft-run/aloft/internal/server/client"
)

// Session is one user's way to aloft's operations, for the length of a command or of one call of the SDK.
type Session struct {
	// Local runs operations in this process.
	Local *api.Service
	Vars  environ.Vars
	// Program is what the user calls aloft, for hints.
	Program string
	// Notes returns a sink for what the user should know of their servers.
	Notes func() event.Sink
	// Pool, if set, has the connections that the sessions of one process share.
	Pool *client.Pool

	// API is set by Connect. It runs operations on Remote, or in this process if Remote is nil.
	API *api.Client
	// Remote is the server that the user is signed in to.
	Remote *client.Client

	clients []*client.Client
}

// Server is the operations of one server.
type Server struct {
	*api.Client
	// Endpoint is empty for this process.
	Endpoint string
	// Controller names the cluster that the server runs on, if it is a controller's. Only Dial then reaches the endpoint.
	Controller string
	Dial       func(context.Context) (net.Conn, error)
}

// Connect decides where operations run: on the server that the user is signed in to, or else here. It must come first.
func (s *Session) Connect(settings *config.Config) error {
	if s.API != nil {
		return nil
	}
	s.Local.UseDatabase(settings, s.Vars)
	login, err := client.Current(s.Vars, settings.Server)
	if err != nil || login.Endpoint == "" {
		s.API = api.NewClient(inProcess{s.Local, s})
		return err
	}
	if s.Remote, err = s.Dial(login); err != nil {
		return err
	}
	s.API = api.NewClient(s.Remote)
	s.Remote.Hosts = func(ctx context.Context, in api.Invocation) { s.Local.MirrorHosts(ctx, s.API, in.Call, in.Events) }
	return nil
}

// Dial returns a client of a server, which Close closes.
func (s *Session) Dial(login client.Login) (*client.Client, error) {
	c, err := s.Pool.New(login)
	if err == nil {
		c.Policy = api.ClientPolicy{Python: &s.Local.Admitter.Interpreters}
		s.clients = append(s.clients, c)
	}
	return c, err
}

// Close ends the session's connections.
func (s *Session) Close() {
	for _, c := range s.clients {
		c.Close()
	}
}

// Background returns a server for work that must outlive this process. If the user is signed in
// to none, it is a private server on this machine, which is started if need be.
func (s *Session) Background(ctx context.Context) (*Server, error) {
	c, err := s.background(ctx)
	if err != nil {
		return nil, err
	}
	return &Server{Client: api.NewClient(c), Endpoint: c.Endpoint()}, nil
}

func (s *Session) background(ctx context.Context) (*client.Client, error) {
	if s.Remote != nil {
		return s.Remote, nil
	}
	var private *client.Client
	err := retry.Policy{Attempts: 3}.Do(ctx, func(int) error {
		notice, err := server.Private(s.Vars).Spawn(ctx, s.Vars, "api", "start", "--foreground", "--private")
		if err != nil {
			return err
		}
		if private, err = s.Dial(notice.Login); err != nil {
			return err
		}
		// A call puts off an idle server's exit, unless that has just begun.
		_, err = api.NewClient(private).Hosts(ctx, api.Call{}, api.None{}, nil)
		return retry.Again(err)
	})
	return private, err
}

// inProcess runs operations in this process, except those that the caller will not wait for.
type inProcess struct {
	*api.Service
	session *Session
}

func (p inProcess) Invoke(ctx context.Context, op *api.Operation, in api.Invocation) error {
	if !in.Call.Async || op.Effect != api.LongRunning {
		return p.Service.Invoke(ctx, op, in)
	}
	private, err := p.session.background(ctx)
	if err != nil {
		return err
	}
	return private.Invoke(ctx, op, in)
}

// UpdateSSHConfig tells this machine's OpenSSH of the clusters that a controller has made since the last command.
func (s *Session) UpdateSSHConfig(ctx context.Context, call api.Call, events event.Sink) {
	if s.Remote != nil {
		s.Local.MirrorHosts(ctx, s.API, call, events)
	} else {
		api.UpdateSSHConfig(ctx, s.Local, call, events)
	}
}

// CallerID is the ID by which operations know the user. On a server it is not the ID that they have on this machine.
func (s *Session) CallerID(ctx context.Context, call api.Call) (string, error) {
	if s.Remote == nil {
		return call.Caller.ID, nil
	}
	me, err := s.API.WhoAmI(ctx, call, api.None{}, nil)
	return me.ID, err
}
