package slurm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/shellquote"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/remote"
	"github.com/aloft-run/aloft/internal/provider/sshnode"
)

// submitTakes is how long a folder that names no job may be that of a launch whose sbatch is still running.
const submitTakes = 2 * time.Minute

// launch is one call of Ensure.
type launch struct {
	allocation
	spec          provider.Spec
	placement     placement
	record        record
	image, tmpdir string
	// patience is how long the job may be pending. A negative time is no limit.
	patience time.Duration
	events   event.Sink
}

// Ensure implements provider.Provider. An allocation is replaced whole, as Slurm ends one that has lost a node.
func (p *Provider) Ensure(ctx context.Context, spec provider.Spec, events event.Sink) ([]provider.Node, error) {
	if err := checkLogin(spec); err != nil {
		return nil, err
	}
	al, err := p.allocation(spec.Ref)
	if err != nil {
		return nil, err
	}
	l := &launch{allocation: al, spec: spec, tmpdir: p.settings().For(spec.Ref.Region).Tmpdir, events: events}
	if err := json.Unmarshal(spec.Offer.Placement, &l.placement); err != nil {
		return nil, fmt.Errorf("the record of %s does not say how to submit it; run `aloft down %[1]s`, and launch again: %w", spec.Ref.Name, err)
	}
	l.image, _ = sshnode.Image(spec)
	l.record = record{spec.Ref, spec.Ref.Launch, time.Now(), spec.Request.NumNodes, spec.Request.Resources.Ports, spec.Record}
	l.patience, _ = p.QueueTimeout(spec.Offer, spec.Request)
	if spec.KeepsPlace {
		l.patience = -1
	}

	var nodes []provider.Node
	id, err := l.joinOrSubmit(ctx)
	if err == nil {
		nodes, err = l.await(ctx, id)
	}
	if errors.Is(err, provider.ErrNameTaken) {
		return nil, err
	}
	return nodes, provider.WithDefaultScope(provider.ThisZone, err)
}

// QueueTimeout implements provider.Queuer.
func (p *Provider) QueueTimeout(_ provider.Offer, req provider.Request) (time.Duration, bool) {
	if seconds := p.settings().ProvisionTimeout; seconds != nil {
		return time.Duration(*seconds) * time.Second, true
	} else if req.Resources.Zone != "" {
		return 24 * time.Hour, true
	}
	return 2 * time.Minute, true
}

// joinOrSubmit returns the ID of the allocation's job. A first launch that finds no folder need not ask Slurm before it submits.
func (l *launch) joinOrSubmit(ctx context.Context) (int, error) {
	if l.ref.Launch != "" {
		if id, err := l.submit(ctx); !errors.Is(err, errTaken) {
			return id, err
		}
	}
	s, err := l.look(ctx, time.Now())
	if err != nil {
		return 0, err
	}
	old, isWanted := s.record(), s.job.IsLive() && !s.isEnding()
	switch isSubmitting := s.text(jobFile) == "" && time.Since(old.Created) < submitTakes; {
	case l.ref.IsOtherLaunch(old.Launch) && (isWanted || isSubmitting):
		return 0, provider.ErrNameTaken
	case isWanted && s.files == nil:
		return 0, l.errNoFolder(s)
	case isWanted:
		return s.job.ID, l.update(ctx, s)
	case s.files != nil || s.job.ID != 0:
		err = l.remove(ctx, l.events)
	default:
		err = l.confirm(ctx)
	}
	if err != nil {
		return 0, err
	}
	id, err := l.submit(ctx)
	if errors.Is(err, errTaken) {
		return 0, provider.ErrNameTaken
	}
	return id, err
}

// update keeps the record of a job that is joined current. It also notes the job's ID, in case its launch was killed before that.
func (l *launch) update(ctx context.Context, s state) error {
	old := s.record()
	l.record.Launch, l.record.Created = old.Launch, old.Created
	text, _ := json.Marshal(l.record) // plain structs always encode
	if string(text) == s.text(recordFile) && s.text(jobFile) != "" {
		return nil
	}
	script := remote.SaveInput + fmt.Sprintf("cd %s && save_input .record %d && mv -f .record %s && { [ -s %s ] || echo %d >%[4]s; }",
		shellquote.Word(l.path()), len(text), recordFile, jobFile, s.job.ID)
	_, err := l.Run(ctx, script, text)
	return err
}

func (al allocation) errNoFolder(s state) error {
	return fmt.Errorf("its job %d is in Slurm's queue, but %s is gone; `aloft down %s` cancels the job", s.job.ID, al.path(), al.ref.Name)
}
