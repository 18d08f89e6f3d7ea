package provider

import (
	"context"
	"net"
	"net/http"
	"time"

	"github.com/aloft-run/aloft/internal/base/calllog"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/outbound"
	"github.com/aloft-run/aloft/internal/config"
)

// Descriptor is how a provider describes itself to a program: what files may say of it, and how to make it.
type Descriptor struct {
	config.Provider
	New Factory
}

// ConfigRules returns what the providers add to config files and task files.
func ConfigRules(descriptors []Descriptor) (providers config.Providers) {
	for _, d := range descriptors {
		providers = append(providers, d.Provider)
	}
	return providers
}

// Factory makes a provider for one operation.
type Factory func(Env) Provider

// Env is all that a provider knows about its caller. Making a provider is
// cheap and touches neither disk nor network.
type Env struct {
	Config *config.Config
	Vars   environ.Vars
	// StateDir is aloft's own folder on this machine.
	StateDir string
	Agents   Agents
	// Team means that the credentials are a team server's and not the caller's, so none may go to a node.
	Team bool
	// Caller is the name of the user for whom the provider acts.
	Caller string
	// LoginSeed returns the secret from which the keys to cloud machines are derived.
	LoginSeed func(context.Context) ([]byte, error)
	// Dialer, if set, makes every connection to a cloud's API and to its machines.
	Dialer func(ctx context.Context, network, address string) (net.Conn, error)
}

// DialContext connects through Dialer, if there is one.
func (e Env) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if e.Dialer != nil {
		return e.Dialer(ctx, network, address)
	}
	dialer := net.Dialer{Timeout: 30 * time.Second}
	return dialer.DialContext(ctx, network, address)
}

// HTTPClient returns a client for a cloud's API. Each of its requests has a time limit.
func (e Env) HTTPClient() *http.Client {
	return &http.Client{Timeout: 150 * time.Second, Transport: calllog.Transport(&http.Transport{
		Proxy: outbound.Proxy(e.Vars), DialContext: e.DialContext, ForceAttemptHTTP2: true,
		TLSHandshakeTimeout: 15 * time.Second, IdleConnTimeout: 30 * time.Second, MaxIdleConnsPerHost: 16,
	})}
}

// Agents supplies the agent's binary.
type Agents interface {
	// Digest names the Linux agents by their contents, so it is the same in every build of aloft that has those agents.
	Digest(ctx context.Context) (string, error)
	// Linux returns the gzipped agent for a GOARCH: amd64 or arm64.
	Linux(ctx context.Context, arch string) ([]byte, error)
	// SHA256 returns the hash of what Linux returns, once that is unpacked, in hex.
	SHA256(ctx context.Context, arch string) (string, error)
	// MustCompile reports whether those three will first have to run the compiler.
	MustCompile() bool
	// Native returns the path of an agent that runs on this machine.
	Native() (string, error)
	// BuildDigest identifies this build of aloft, which is the Native agent.
	BuildDigest() (string, error)
}
