package slurm

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/wire"
)

// Inspect implements provider.Provider. A job that waits has nodes, each with a Problem.
func (p *Provider) Inspect(ctx context.Context, ref provider.Ref) (inventory provider.Inventory, _ error) {
	al, err := p.allocation(ref)
	if err != nil {
		return inventory, err
	}
	if ref.Launch != "" { // a name that has no folder is free, so a sweep's launches need not each ask Slurm
		if found, err := al.read(ctx); found == nil {
			return inventory, err
		}
	}
	s, err := al.look(ctx, time.Now())
	switch {
	case err != nil:
		return inventory, err
	case s.job.IsLive() && s.files == nil:
		return inventory, al.errNoFolder(s)
	case s.job.IsLive():
		inventory.Nodes, _ = s.nodes()
		return inventory, nil
	}
	if inventory.Ended = s.ending(); s.files != nil && inventory.Ended == nil {
		inventory.Causes = []string{s.cause()}
	}
	return inventory, al.confirm(ctx)
}

// FindLoss implements provider.LossWatcher.
func (p *Provider) FindLoss(ctx context.Context, ref provider.Ref, nodes []provider.Node) (*provider.Loss, error) {
	al, err := p.allocation(ref)
	if err != nil {
		return nil, err
	}
	s, err := al.look(ctx, time.Now())
	if err != nil || s.job.IsLive() && strconv.Itoa(s.job.ID) == jobOf(nodes) && !s.isEnding() {
		return nil, err
	}
	if err := al.confirm(ctx); err != nil {
		return nil, err
	}
	loss := &provider.Loss{Cause: s.cause(), HeadGone: !s.job.IsLive() && !s.job.IsCompleting()}
	if ending := s.ending(); ending != nil {
		loss.Outcome = ending.Outcome
	} else {
		_ = json.Unmarshal(s.files[wire.OutcomeFile], &loss.Outcome) // there is none unless a job had succeeded
	}
	return loss, nil
}

// AwaitLoss implements provider.LossWatcher. All who wait share one call of squeue.
func (p *Provider) AwaitLoss(ctx context.Context, ref provider.Ref, nodes []provider.Node) (*provider.Loss, error) {
	al, err := p.allocation(ref)
	for seenLive := time.Now(); err == nil; {
		jobs, listErr := al.jobs(ctx, al.staleBefore(ctx))
		if listErr != nil {
			return nil, listErr
		}
		switch job := al.findJob(jobs, jobOf(nodes)); {
		case job.IsLive():
			seenLive = time.Now()
		case job.IsCompleting() && time.Since(seenLive) < completingTakes: // it may still be saving its work
		default: // the list may be older than the job, so FindLoss decides
			if loss, err := p.FindLoss(ctx, ref, nodes); loss != nil || err != nil {
				return loss, err
			}
		}
		err = wake.After(ctx, time.Second)
	}
	return nil, err
}

// jobOf returns the ID of the job that nodes belong to.
func jobOf(nodes []provider.Node) string {
	if len(nodes) == 0 {
		return ""
	}
	id, _, _ := strings.Cut(nodes[0].Instance, ".")
	return id
}

// Endpoints implements provider.PortOpener. Nodes are on the cluster's own network, so there is nothing to open.
func (p *Provider) Endpoints(ctx context.Context, ref provider.Ref) (map[int]string, error) {
	al, err := p.allocation(ref)
	if err != nil {
		return nil, err
	}
	found, err := al.read(ctx)
	head, ok := found.report(0)
	if !ok {
		return nil, errors.Join(err, errors.New("the cluster's head was not found"))
	}
	endpoints := map[int]string{}
	for _, ports := range found.record().Ports {
		for port := max(ports.First, 1); port <= min(ports.Last, 65535); port++ {
			endpoints[port] = net.JoinHostPort(head.ip, strconv.Itoa(port))
		}
	}
	return endpoints, nil
}

// Discover implements provider.Discoverer.
func (p *Provider) Discover(ctx context.Context, ownerID string) (found []provider.Found, failures error) {
	clusters, err := p.chosen("")
	if err != nil {
		return nil, err
	}
	for _, cluster := range clusters {
		some, err := p.discoverOn(ctx, cluster, ownerID)
		found, failures = append(found, some...), errors.Join(failures, err)
	}
	return found, failures
}

func (p *Provider) discoverOn(ctx context.Context, cluster, ownerID string) (found []provider.Found, _ error) {
	site, err := p.survey(ctx, cluster, ago(surveyLasts))
	if err != nil {
		return nil, err
	}
	jobs, err := site.account.jobs(ctx, time.Now())
	for _, job := range jobs {
		cloudName, isOurs := strings.CutPrefix(job.Name, jobPrefix)
		if !isOurs || !job.IsLive() || strings.Contains(cloudName, "/") {
			continue
		}
		files, err := allocation{site.account, site.identity(), provider.Ref{CloudName: cloudName}}.read(ctx)
		if err != nil {
			return found, err
		}
		r := files.record()
		if r.Ref.CloudName != cloudName || ownerID != "" && r.Ref.OwnerID != ownerID {
			continue
		}
		r.Ref.Place = site.place(r.Ref.Zone) // its owner can write the record, and must not choose whom a server acts as
		nodes, _ := state{files, job}.nodes()
		found = append(found, provider.Found{Ref: r.Ref, Record: r.Core, Created: r.Created, Nodes: nodes})
	}
	return found, err
}
