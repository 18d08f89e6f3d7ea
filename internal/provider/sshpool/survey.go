package sshpool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/aloft-run/aloft/internal/provider/openssh"
	"github.com/aloft-run/aloft/internal/provider/sshnode"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// patience is how long a host that is not needed gets to answer, once others have.
	patience = 1500 * time.Millisecond
	// maxLogins bounds the ssh programs that one survey runs at once.
	maxLogins = 128
)

var errNoAnswer = errors.New("it did not answer in time, and was not needed")

// hostReply is what one host said, or why it said nothing.
type hostReply struct {
	target openssh.Target
	host   *sshnode.Host
	wire.Survey
	// err names the host.
	err error
}

func (s hostReply) node(cloudName string) (wire.HostedNode, bool) {
	if i := slices.IndexFunc(s.Nodes, func(n wire.HostedNode) bool { return n.Name == cloudName }); i >= 0 {
		return s.Nodes[i], true
	}
	return wire.HostedNode{}, false
}

func (s hostReply) claimedGPUs() (count int) {
	for _, claim := range s.Claims {
		count += len(claim.GPUs)
	}
	return count
}

func (s hostReply) withHost(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", s.target.Address, err)
}

// survey asks every host at once. When those that have answered are enough, it
// soon stops waiting for any that has not even let it log in. A nil enough waits for all.
func (p *Provider) survey(ctx context.Context, region string, targets []openssh.Target, req wire.SurveyRequest,
	enough func([]hostReply) bool) []hostReply {
	var (
		replies  = make([]hostReply, len(targets))
		loggedIn = make([]atomic.Bool, len(targets))
		abandon  = make([]context.CancelCauseFunc, len(targets))
		finished = make(chan int)
		logins   = make(chan struct{}, maxLogins)
	)
	for i, target := range targets {
		var asking context.Context
		asking, abandon[i] = context.WithCancelCause(ctx)
		defer abandon[i](nil)
		go func() {
			logins <- struct{}{}
			replies[i] = p.ask(asking, region, target, req, func() { loggedIn[i].Store(true) })
			<-logins
			finished <- i
		}()
	}

	var answered []hostReply
	var impatient <-chan time.Time
	giveUp := func(onlySilent bool) {
		for i, target := range targets {
			if _, silent := p.silent.Load(target.Address); !loggedIn[i].Load() && (silent || !onlySilent) {
				abandon[i](errNoAnswer)
			}
		}
	}
	for pending := len(targets); pending > 0; {
		select {
		case i := <-finished:
			pending--
			if replies[i].err != nil {
				continue
			}
			if answered = append(answered, replies[i]); impatient == nil && enough != nil && enough(answered) {
				impatient = time.After(patience)
				giveUp(true)
			}
		case <-impatient:
			giveUp(false)
		}
	}
	return replies
}

func (p *Provider) ask(ctx context.Context, region string, target openssh.Target, req wire.SurveyRequest, loggedIn func()) hostReply {
	s := hostReply{target: target}
	var err error
	if s.host, err = sshnode.New(ctx, target, p.env, p.installer); err == nil {
		s.Survey, err = s.host.Among(region, "").Survey(ctx, req, loggedIn)
	}
	if err == nil {
		p.silent.Delete(target.Address)
	} else {
		p.silent.Store(target.Address, true)
	}
	s.err = s.withHost(err)
	return s
}
