package sim

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/aloft-run/aloft/internal/wire"
)

const agentDigest = "simulated"

// agent is a model of a node's agent, which speaks the real protocol. A run script never ends, and serves HTTP on every port.
type agent struct {
	hostKey  wire.PrivateKey
	conns    []net.Conn
	cutUntil time.Time
	config   wire.ClusterConfig
	policy   wire.Policy
	// tokens has each job by the token of its submission.
	tokens map[string]wire.Job
}

func (a *agent) hangUp() {
	for _, conn := range a.conns {
		_ = conn.Close()
	}
	a.conns = nil
}

// session is one connection to a machine's agent.
type session struct {
	process *Process
	machine *machine
	conn    net.Conn
	mux     wire.Mux
}

func (p *Process) serveAgent(m *machine, hostKey wire.PrivateKey, conn net.Conn) {
	defer conn.Close()
	signer, _ := hostKey.Signer() // aloft has made the key
	config := &ssh.ServerConfig{NoClientAuth: true, ServerVersion: wire.Banner}
	config.KeyExchanges = []string{ssh.KeyExchangeCurve25519} // the quickest
	config.AddHostKey(signer)
	_, channels, requests, err := wire.Accept(conn, config)
	if err != nil {
		return
	}
	go ssh.DiscardRequests(requests)
	s := session{p, m, conn, wire.Mux{}}
	handle(s, wire.Hello, s.hello)
	handle(s, wire.Configure, func(config wire.ClusterConfig) (int, error) { m.config = config; return len(m.tokens), nil })
	handle(s, wire.SetPolicy, func(policy wire.Policy) (wire.PolicyResult, error) {
		m.policy = policy
		return wire.PolicyResult{}, nil
	})
	handle(s, wire.Submit, s.submit)
	handle(s, wire.FindJob, s.findJob)
	wire.Hold.HandleStream(s.mux, func(ctx context.Context, _ wire.None, stream io.ReadWriter) (wire.None, error) {
		_, err := stream.Write([]byte{0})
		<-ctx.Done()
		return wire.None{}, err
	})
	s.mux["direct-tcpip"] = s.forward
	s.mux.Serve(p.Life, channels)
}

// handle serves a method. A fault breaks the connection, so the caller cannot tell whether the call had its effect.
func handle[Req, Res any](s session, method wire.Method[Req, Res], effect func(Req) (Res, error)) {
	method.Handle(s.mux, func(ctx context.Context, req Req) (Res, error) {
		var refusal error
		result, err := call(ctx, s.process, string(method), s.machine.ID, func() (result Res, _ error) {
			if s.process.cloud.find(s.machine.ID) == nil {
				return result, errUnreachable
			}
			result, refusal = effect(req)
			return result, nil
		})
		if err != nil && ctx.Err() == nil {
			_ = s.conn.Close()
		}
		return result, refusal
	})
}

func (s session) hello(wire.HelloRequest) (wire.Health, error) {
	m := s.machine
	health := wire.Health{Digest: agentDigest, ClusterConfig: m.config, Policy: m.policy, LastJobID: len(m.tokens)}
	for _, member := range m.config.Nodes[min(1, len(m.config.Nodes)):] {
		worker := wire.WorkerHealth{Digest: agentDigest}
		if s.process.cloud.find(member.Instance) == nil {
			worker = wire.WorkerHealth{Error: member.Instance}
		}
		health.Workers = append(health.Workers, worker)
	}
	return health, nil
}

func (s session) submit(spec wire.JobSpec) (wire.Job, error) {
	m := s.machine
	if _, isKnown := m.tokens[spec.Token]; !isKnown {
		job := wire.Job{ID: len(m.tokens) + 1, Status: wire.Running}
		if spec.Run == "" {
			job.Status = wire.Succeeded
		}
		m.tokens[spec.Token], m.Scripts = job, append(m.Scripts, spec.Run)
	}
	return m.tokens[spec.Token], nil
}

func (s session) findJob(req wire.FindJobRequest) (wire.JobLog, error) {
	for _, job := range s.machine.tokens {
		if job.ID == req.ID {
			return wire.JobLog{Job: job}, nil
		}
	}
	return wire.JobLog{}, wire.Errorf(wire.NoSuchJob, "there is no job %d", req.ID)
}

// forward answers one HTTP request with the machine's first script.
func (s session) forward(_ context.Context, offered ssh.NewChannel) {
	var scripts []string
	s.process.cloud.do(func() { scripts = s.machine.Scripts })
	if len(scripts) == 0 {
		_ = offered.Reject(ssh.ConnectionFailed, "connection refused")
		return
	}
	channel, requests, err := offered.Accept()
	if err != nil {
		return
	}
	defer channel.Close()
	go ssh.DiscardRequests(requests)
	if _, err := http.ReadRequest(bufio.NewReader(channel)); err == nil {
		_, _ = io.WriteString(channel, "HTTP/1.0 200 OK\r\n\r\n"+scripts[0])
	}
}
