package slurm

import (
	"context"
	"fmt"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/slurm/commands"
)

// completingTakes is how long a cancelled job is waited for. Slurm kills its processes well within that, and may then run a slow epilog.
const completingTakes = 2 * time.Minute

// Terminate implements provider.Provider. It leaves the nodes' home folders, which hold the user's outputs.
func (p *Provider) Terminate(ctx context.Context, ref provider.Ref, events event.Sink) error {
	al, err := p.allocation(ref)
	if err != nil {
		return err
	}
	found, err := al.read(ctx)
	if err != nil || ref.IsOtherLaunch(found.record().Launch) {
		return err
	}
	if err := al.remove(ctx, events); err != nil {
		return err
	}
	if _, ran := found.report(0); ran {
		events.Notef("The files of %s stay in %s-%s on %s.", ref.Name, al.homes(), found.text(jobFile), ref.Region)
	}
	return nil
}

// remove cancels the job by its name, as a launch that was killed may not have noted the ID, and then deletes the folder.
func (al allocation) remove(ctx context.Context, events event.Sink) error {
	if err := al.confirm(ctx); err != nil {
		return err
	}
	// Without its token, a job that is being submitted just now ends as it starts.
	cancel := assign("token", al.path("token"), "name", al.jobName()) + `rm -f "$token"; scancel --quiet --user="$(id -un)" --name="$name"`
	job := commands.Job{ID: -1}
	for began := time.Now(); job.ID != 0; {
		var cancelErr error
		if job.IsLive() {
			_, cancelErr = al.change(ctx, cancel, nil) // it also fails for a job that ends meanwhile
		}
		if err := wake.After(ctx, min(time.Since(began)/5, 5*time.Second)); err != nil {
			return err
		}
		jobs, err := al.jobs(ctx, time.Now())
		if err != nil {
			return err
		}
		job = al.findJob(jobs, "")
		switch isLate := time.Since(began) > completingTakes; {
		case job.IsLive() && cancelErr != nil:
			return fmt.Errorf("cancelling job %d: %w", job.ID, cancelErr)
		case job.IsLive() && isLate:
			return fmt.Errorf("job %d is still %s after it was cancelled", job.ID, job.State)
		case job.ID != 0 && isLate:
			events.Warnf("Slurm has ended job %d, and is still cleaning up after it.", job.ID)
			job = commands.Job{}
		}
	}
	// NFS keeps a folder for as long as a node has one of its files open, so the name is freed first.
	const remove = `gone=${run%/*}/.gone.$$; [ ! -e "$run" ] || mv -T "$run" "$gone" || exit; rm -rf "${run%/*}"/.gone.* 2>/dev/null || :`
	_, err := al.Run(ctx, assign("run", al.path())+remove, nil)
	return err
}
