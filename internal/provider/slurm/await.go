package slurm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/slurm/commands"
)

const (
	// A new job is looked for in its folder, which costs Slurm nothing. After firstLook Slurm is asked about it every second,
	// until its scheduler has given a reason or has had schedulerTakes to do so.
	firstLook      = 1200 * time.Millisecond
	schedulerTakes = 5 * time.Second
	// startTimeout allows for nodes that must boot, and for pulling an image.
	startTimeout = 90 * time.Minute
)

// waiter follows one job until its nodes are ready.
type waiter struct {
	*launch
	id    string
	began time.Time
	// job is as Slurm last listed it. started is when it was first seen to have left the queue.
	job      commands.Job
	started  time.Time
	isQueued bool
	said     string
}

func (l *launch) await(ctx context.Context, id int) ([]provider.Node, error) {
	w := &waiter{launch: l, id: strconv.Itoa(id), began: time.Now(), job: commands.Job{ID: id, State: "PENDING"}}
	for {
		if !w.isQueued || !w.started.IsZero() {
			found, err := w.read(ctx)
			if nodes, ready := (state{found, w.job}).nodes(); err == nil && ready && !found.isEnding() {
				return nodes, w.checkNodes(nodes)
			}
		}
		if time.Since(w.began) >= firstLook {
			if err := w.ask(ctx); err != nil {
				return nil, err
			}
		}
		if err := wake.After(ctx, w.pause()); err != nil {
			return nil, err
		}
	}
}

// pause is short while the nodes are expected at any moment.
func (w *waiter) pause() time.Duration {
	since := w.started
	if since.IsZero() && w.isQueued {
		return time.Second
	} else if since.IsZero() {
		since = w.began
	}
	return min(max(time.Since(since)/25, 20*time.Millisecond), 2*time.Second)
}

// ask takes the latest word of Slurm's, and returns an error if waiting is over.
func (w *waiter) ask(ctx context.Context) error {
	since := w.staleBefore(ctx)
	if !w.isQueued && w.started.IsZero() {
		since = ago(time.Second)
	}
	if since.Before(w.began) {
		since = w.began
	}
	jobs, err := w.jobs(ctx, since)
	if err == nil {
		w.job = w.findJob(jobs, w.id)
	}
	switch waited := time.Since(w.began); {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case !w.job.IsLive():
		return w.explainEnd(ctx)
	case w.job.CanNeverStart():
		refusal := fmt.Errorf("the job could never start (%s)%s",
			w.job.Reason, cmp.Or(adviceFor(w.job.Reason), "; change the task's resources or slurm.sbatch_options"))
		w.refuse(w.placement, refusal)
		return refusal
	case !w.job.IsPending():
		return w.noteStart()
	case err == nil && w.job.Reason == "None" && waited < schedulerTakes:
		return nil
	case w.patience >= 0 && waited >= w.patience:
		return errors.Join(err, fmt.Errorf("the job was still pending (%s) after %s; name the partition in infra, "+
			"or raise slurm.provision_timeout, to wait longer", w.job.Reason, w.patience))
	case err != nil: // the job keeps its place meanwhile
		w.say("Slurm could not be asked: " + err.Error())
	default:
		w.say(w.describePlace(ctx, jobs))
	}
	if !w.isQueued && w.spec.Queued != nil {
		w.spec.Queued()
	}
	w.isQueued = true
	return nil
}

func (w *waiter) noteStart() error {
	if w.started.IsZero() {
		w.started = time.Now()
	}
	switch since := time.Since(w.started); {
	case since > startTimeout:
		return fmt.Errorf("the nodes of job %s were not ready %s after it started", w.id, startTimeout)
	case w.job.State == "CONFIGURING":
		w.say("Slurm is preparing the nodes")
	case w.image != "":
		w.say("starting " + w.image + " with " + w.placement.Runtime + ", which may have to pull it")
	case w.isQueued:
		w.say("starting")
	}
	return nil
}

func (w *waiter) say(text string) {
	if text != w.said {
		w.said = text
		w.events.Progressf("%s", text)
	}
}

// describePlace gives Slurm's reason, how many jobs are ahead, and Slurm's estimate of the start.
func (w *waiter) describePlace(ctx context.Context, own []commands.Job) string {
	words := []string{"pending (" + w.job.Reason + ")"}
	if everyones, err := w.everyonesPending(ctx); err == nil {
		words = append(words, fmt.Sprintf("%d ahead", countAhead(w.job, w.ref.Zone, own, everyones)))
	}
	if left := time.Until(w.job.Start); left > 20*time.Hour {
		words = append(words, "expected to start "+w.job.Start.Format("Jan 2 at 15:04 MST"))
	} else if left > 0 {
		words = append(words, "expected to start at "+w.job.Start.Format("15:04 MST"))
	}
	return strings.Join(words, ", ")
}

// countAhead trusts the list of the user's own jobs over that of everyone's, which is older.
func countAhead(job commands.Job, partition string, own, everyones []commands.Job) (ahead int) {
	counted := map[int]bool{}
	for _, other := range slices.Concat(own, everyones) {
		if !counted[other.ID] && other.IsAhead(job, partition) {
			ahead++
		}
		counted[other.ID] = true
	}
	return ahead
}

// explainEnd is the error for a job that has ended before its nodes were ready.
func (w *waiter) explainEnd(ctx context.Context) error {
	found, err := w.read(ctx)
	if err != nil {
		return fmt.Errorf("job %s has ended, and its output could not be read: %w", w.id, err)
	}
	s := state{found, w.job}
	failure := errors.New(s.cause())
	if output := s.lastOutput(); output != "" {
		failure = fmt.Errorf("%w: %s", failure, output)
	} else if _, hasOutput := found[outputFile]; !hasOutput && w.job.State == "FAILED" {
		failure = fmt.Errorf("%w, and wrote nothing in %s; set slurm.cluster_configs.%s.workdir to a folder that the nodes share",
			failure, w.Workdir, w.ref.Region)
	}
	if s.text(reasonFile) == "container" {
		w.refuse(w.placement, failure)
	}
	return failure
}

// checkNodes trims the nodes' devices to the number that was asked for. A job that has a node to itself is given all of its GPUs.
func (w *waiter) checkNodes(nodes []provider.Node) error {
	count := int(w.spec.Offer.Accelerator.Count)
	for i := range nodes {
		n := &nodes[i]
		if n.IP == "" {
			return fmt.Errorf("%s has no IPv4 address that the other nodes could reach", n.ID)
		} else if len(n.Devices) < count {
			return fmt.Errorf("the job was told of %d of its %d GPUs on %s; Slurm's gres.conf must list their files", len(n.Devices), count, n.ID)
		}
		n.Devices = n.Devices[:count]
	}
	return nil
}
