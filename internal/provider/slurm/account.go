package slurm

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/provider/slurm/commands"
	"github.com/aloft-run/aloft/internal/provider/slurm/login"
)

const (
	// queueEvery is how often Slurm is asked about the jobs that wait or are watched, and othersEvery about everyone else's.
	queueEvery  = 15 * time.Second
	othersEvery = time.Minute
	// surveyLasts is how long the partitions and nodes are trusted to stay as they are.
	surveyLasts = 5 * time.Minute
	// refusalLasts is how long a request that Slurm has refused for good is not offered again.
	refusalLasts = 5 * time.Minute
	// changesAtOnce bounds the runs of sbatch and scancel.
	changesAtOnce = 4
)

// accounts is what the providers of one process share.
type accounts struct{ all sync.Map }

// shared is one account's connection, and the latest that its cluster has said.
type shared struct {
	link             *login.Link
	ownJobs, pending *spaced[[]commands.Job]
	changes          chan struct{}
	// surveys has a *spaced[*survey] for each workdir setting, and bells a *spaced[bell] for each folder.
	surveys, bells sync.Map
	// refusals has a refusal for each placement that cannot work.
	refusals sync.Map
	// identities has an entry for each place that the login has been seen to lead to.
	identities sync.Map
}

// account is a user of one cluster.
type account struct {
	login.Account
	login.Host
	*shared
}

func (p *Provider) account(who login.Account) account {
	type key struct {
		login.Account
		home string
	}
	known, ok := p.accounts.all.Load(key{who, p.env.Vars.Home()})
	if !ok {
		known, _ = p.accounts.all.LoadOrStore(key{who, p.env.Vars.Home()}, &shared{
			link: login.NewLink(who), ownJobs: newSpaced[[]commands.Job](), pending: newSpaced[[]commands.Job](),
			changes: make(chan struct{}, changesAtOnce),
		})
	}
	return account{who, login.Host{Link: known.(*shared).link, Env: p.env}, known.(*shared)}
}

var username = regexp.MustCompile(`^[a-zA-Z_][\w.@-]*$`)

// callersAccount is the account in which the caller's new clusters are made.
func (p *Provider) callersAccount(cluster string) (account, error) {
	who, settings := login.Account{Cluster: cluster}, p.settings().For(cluster)
	switch {
	case !p.env.Team:
	case settings.SubmitAsUser == nil:
		return account{}, fmt.Errorf("this server cannot submit as %s, and Slurm would charge everyone's jobs to one account; "+
			"an admin can set slurm.submit_as_user to true, which needs sudo on the login host, or to false to accept that", p.env.Caller)
	case *settings.SubmitAsUser:
		local, _, _ := strings.Cut(p.env.Caller, "@")
		if who.Person = cmp.Or(settings.Usernames[p.env.Caller], local); !username.MatchString(who.Person) || who.Person == "root" {
			return account{}, fmt.Errorf("this server cannot submit as %q; an admin can name your account in slurm.username_map", who.Person)
		}
	}
	return p.account(who), nil
}

// jobs lists the account's own jobs, as they were no earlier than since.
func (a account) jobs(ctx context.Context, since time.Time) ([]commands.Job, error) {
	return a.ownJobs.get(ctx, since, func() ([]commands.Job, error) { return a.list(ctx, commands.OwnJobsScript) })
}

// everyonesPending lists the jobs that wait on the cluster, as far as the site lets the account see them.
func (a account) everyonesPending(ctx context.Context) ([]commands.Job, error) {
	return a.pending.get(ctx, ago(othersEvery), func() ([]commands.Job, error) { return a.list(ctx, commands.PendingJobsScript) })
}

func (a account) list(ctx context.Context, script string) ([]commands.Job, error) {
	output, err := a.Run(ctx, script, nil)
	if err != nil {
		return nil, fmt.Errorf("listing Slurm's jobs: %w", err)
	}
	return commands.ParseJobs(output), nil
}

// change runs a script that submits or cancels. Once that has begun it is waited for, so that whoever cleans up comes after it.
func (a account) change(ctx context.Context, script string, input []byte) (string, error) {
	if err := wake.Acquire(ctx, a.changes); err != nil {
		return "", err
	}
	defer func() { <-a.changes }()
	return a.Run(context.WithoutCancel(ctx), script, input)
}

// bell is a file that each of aloft's batch jobs writes to as it starts and ends. Reading it costs Slurm nothing.
type bell struct {
	text string
	rung time.Time
}

// staleBefore returns the time before which a list of jobs is too old for one who waits for a change.
func (a account) staleBefore(ctx context.Context, folder string) time.Time {
	const every, untilSlurmKnows = time.Second, 2 * time.Second
	known, _ := a.bells.LoadOrStore(folder, newSpaced[bell]())
	watch := known.(*spaced[bell])
	latest, _ := watch.get(ctx, ago(every), func() (bell, error) { // without the bell, a change is only seen later
		files, err := a.ReadFolder(ctx, folder)
		if text := string(files[bellFile]); err == nil && text != watch.value.text {
			return bell{text, time.Now()}, nil
		}
		return watch.value, nil
	})
	if heard := latest.rung.Add(untilSlurmKnows); time.Until(heard) > 0 {
		return ago(every)
	} else if time.Since(heard) < queueEvery {
		return heard
	}
	return ago(queueEvery)
}

type refusal struct {
	reason string
	at     time.Time
}

// refuse keeps a placement from being offered, so that a managed job fails with Slurm's reason and does not try forever.
func (a account) refuse(pl placement, reason error) {
	a.refusals.Range(func(key, old any) bool {
		if time.Since(old.(refusal).at) > refusalLasts {
			a.refusals.Delete(key)
		}
		return true
	})
	a.refusals.Store(string(pl.encode()), refusal{reason.Error(), time.Now()})
}

// refusalOf is empty unless refuse has lately been called.
func (a account) refusalOf(pl placement) string {
	if known, ok := a.refusals.Load(string(pl.encode())); ok && time.Since(known.(refusal).at) < refusalLasts {
		return known.(refusal).reason
	}
	return ""
}
