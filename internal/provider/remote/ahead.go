package remote

import (
	"context"
	"errors"
	"io"
	"net"
	"time"

	"github.com/aloft-run/aloft/internal/wire"
)

// aheadLifetime is how long a shell that was opened ahead of its use is kept.
const aheadLifetime = time.Minute

var errExpired = errors.New("the shell that was opened ahead has been closed")

// Prepared is a machine that is given the agent before anyone asks to start it.
type Prepared struct {
	cancel context.CancelFunc
	// ready is closed once err, or else the rest, is set.
	ready   chan struct{}
	session *session
	expiry  *time.Timer
	err     error
}

// Prepare installs the agent in the background, and leaves a shell waiting to start it. It outlives ctx.
func (in *Installer) Prepare(ctx context.Context, m Machine) *Prepared {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), installTimeout)
	p := &Prepared{cancel: cancel, ready: make(chan struct{})}
	go func() {
		defer close(p.ready)
		if p.session, p.err = in.prepare(ctx, m); p.err != nil {
			cancel()
			return
		}
		p.expiry = time.AfterFunc(aheadLifetime, p.session.run.finish)
	}()
	return p
}

func (in *Installer) prepare(ctx context.Context, m Machine) (*session, error) {
	s, err := in.open(ctx, m)
	if err != nil {
		return nil, err
	}
	// An upload uses its shell up, so the next one is opened meanwhile. On a failure it ends with ctx.
	var next *stream
	s.onUpload = func() { next = begin(ctx, m.Shell, "read -r _ || exit\n"+m.Setup+"\n"+installScript) }
	uploaded, err := s.supply(ctx, nil)
	if err == nil && !uploaded {
		return s, nil
	}
	_ = s.run.Close()
	if err != nil {
		return nil, err
	}
	if _, err := io.WriteString(next, "\n"); err != nil {
		return nil, err
	}
	return in.greet(m, s.want, next)
}

// StartAgent can be called once. If it fails, Installer.StartAgent may still succeed, and otherwise says better why not.
func (p *Prepared) StartAgent(ctx context.Context, boot wire.Boot) (wire.Booted, error) {
	defer p.cancel()
	defer context.AfterFunc(ctx, p.cancel)()
	<-p.ready
	if p.err != nil {
		return wire.Booted{}, p.err
	}
	if !p.expiry.Stop() {
		return wire.Booted{}, errExpired
	}
	defer p.session.run.Close()
	return p.session.start(ctx, boot)
}

// DialAhead opens the shell of a Dial while the agent is not yet running. The function that it returns
// completes the Dial, and can be called once. If it fails, Dial may still succeed.
func DialAhead(ctx context.Context, shell Shell, dir string) func(context.Context) (net.Conn, error) {
	run := begin(context.WithoutCancel(ctx), shell, "read -r _ && "+relayScript(dir))
	expiry := time.AfterFunc(aheadLifetime, run.finish)
	return func(ctx context.Context) (net.Conn, error) {
		if !expiry.Stop() {
			return nil, errExpired
		}
		defer context.AfterFunc(ctx, func() { _ = run.Close() })()
		if _, err := io.WriteString(run, "\n"); err != nil {
			_ = run.Close()
			return nil, err
		}
		return &relayConn{run}, nil
	}
}
