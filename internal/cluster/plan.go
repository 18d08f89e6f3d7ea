package cluster

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/event"
	"github.com/aloft-run/aloft/internal/plan"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wake"
)

// Plan is what a launch would do.
type Plan struct {
	Name string
	// Existing is the cluster that the task would run on. If it is nil, Choices
	// are the ways to make one, best first.
	Existing *store.Cluster
	Choices  []plan.Choice
	Refusals []provider.Refusal
}

// Plan works out where a task would run, and creates nothing.
func (m *Manager) Plan(ctx context.Context, name string, t *task.Task, files Files, events event.Sink) (Plan, error) {
	if err := m.checkSupport(t); err != nil {
		return Plan{}, err
	}
	reqs, err := requests(t, files)
	if err != nil {
		return Plan{}, err
	}
	if name == "" {
		if name, err = m.freshName(ctx); err != nil {
			return Plan{}, err
		}
	} else if err := checkName(name); err != nil {
		return Plan{}, err
	}

	c, err := m.liveRecord(ctx, name, t, events)
	switch {
	case err == nil && c.EverUp:
		_, err = m.reusable(c, t)
		return Plan{Name: name, Existing: c}, err
	case err != nil && !isNotFound(err):
		return Plan{}, err
	}
	p := m.choose(ctx, t, reqs)
	p.Name = name
	return p, nil
}

// liveRecord returns a cluster's record, refreshed where a stale one would mislead a launch.
func (m *Manager) liveRecord(ctx context.Context, name string, t *task.Task, events event.Sink) (*store.Cluster, error) {
	c, err := m.Get(ctx, name)
	if err != nil || !c.EverUp {
		return c, err
	}
	if _, mismatch := fitting(c, t, launchFit); mismatch == nil && c.Request.Autostop == nil {
		return c, nil
	}
	deadline := time.Now().Add(5*time.Minute + hookTime(c.Request.Hooks))
	for told := false; ; told = true {
		if c, err = m.Refresh(ctx, c, events); err != nil || c.Status != store.Autostopping {
			return c, err
		}
		if time.Now().After(deadline) {
			return nil, fmt.Errorf("%s is still removing itself (%s); run `aloft down %[1]s`", name, c.StatusReason)
		}
		if !told {
			events.Notef("%s is removing itself; waiting for that to finish.", name)
		}
		if err := wake.After(ctx, time.Second); err != nil {
			return nil, err
		}
	}
}

// requests turns each candidate of a task into a request.
func requests(t *task.Task, files Files) ([]provider.Request, error) {
	var mounts []provider.Mount
	for _, mount := range t.FileMounts {
		if path.IsAbs(mount.Destination) {
			isFile, err := files.IsFile(mount.Source)
			if err != nil {
				return nil, fmt.Errorf("file_mounts: %s: %w", mount.Destination, err)
			}
			mounts = append(mounts, provider.Mount{Path: path.Clean(mount.Destination), IsFile: isFile})
		}
	}
	reqs := make([]provider.Request, len(t.Resources))
	for i, resources := range t.Resources {
		reqs[i] = provider.Request{Resources: resources, NumNodes: t.NumNodes, Mounts: mounts, Hooks: t.Hooks, Autostop: autostopOf(t, nil)}
	}
	return reqs, nil
}

// choose asks every provider about every request, all at once.
func (m *Manager) choose(ctx context.Context, t *task.Task, reqs []provider.Request) Plan {
	answers := make([]Plan, len(reqs)*len(m.Providers))
	var result Plan
	var asking sync.WaitGroup
	for i, req := range reqs {
		if cloud := req.Resources.Cloud; cloud != "" {
			if _, err := m.Provider(cloud); err != nil {
				result.Refusals = append(result.Refusals, provider.Refusal{Place: provider.Place{Provider: cloud}, Reason: err.Error()})
			}
		}
		for j, p := range m.Providers {
			if cloud := req.Resources.Cloud; cloud == "" || cloud == p.Traits().Name {
				asking.Go(func() { answers[i*len(m.Providers)+j] = m.ask(ctx, p, t, i, req) })
			}
		}
	}
	asking.Wait()
	for _, answer := range answers {
		result.Choices = append(result.Choices, answer.Choices...)
		for _, refusal := range answer.Refusals {
			if !slices.Contains(result.Refusals, refusal) {
				result.Refusals = append(result.Refusals, refusal)
			}
		}
	}
	result.Choices = plan.Rank(result.Choices, t.Ordered)
	return result
}

func (m *Manager) ask(ctx context.Context, p provider.Provider, t *task.Task, candidate int, req provider.Request) Plan {
	traits := p.Traits()
	if err := m.eligible(p, t, req.Resources); err != nil {
		return Plan{Refusals: []provider.Refusal{{Place: provider.Place{Provider: traits.Name}, Reason: err.Error()}}}
	}
	var answer Plan
	offers, refusals := p.Offers(ctx, req)
	for _, offer := range offers {
		if limit := req.Resources.MaxHourlyCost; limit > 0 && offer.HourlyCost > limit {
			reason := fmt.Sprintf("it costs $%.2f an hour, and max_hourly_cost is %s", offer.HourlyCost, task.FormatNumber(limit))
			refusals = append(refusals, provider.Refusal{Place: offer.Place, Reason: reason})
			continue
		}
		choice := plan.Choice{Offer: offer, Request: req, Candidate: candidate, OnClient: traits.OnClient}
		choice.Request.NumNodes = max(req.NumNodes, offer.Hosts)
		answer.Choices = append(answer.Choices, choice)
	}
	answer.Refusals = refusals
	return answer
}

// Allowed reports whether allowed_clouds lets a provider be used.
func (m *Manager) Allowed(p provider.Provider) bool {
	return m.Config.AllowedClouds == nil || slices.Contains(m.Config.AllowedClouds, p.Traits().Name)
}

// eligible returns why a provider should not even be asked.
func (m *Manager) eligible(p provider.Provider, t *task.Task, resources task.Resources) error {
	traits, named := p.Traits(), resources.Cloud != ""
	switch {
	case !m.Allowed(p):
		return errors.New("it is not in allowed_clouds")
	case !named && !p.Configured():
		return fmt.Errorf("it is not set up; `aloft check %s` says how", traits.Name)
	case !named && traits.OnClient:
		if err := m.lastResort(t, resources); err != nil {
			return fmt.Errorf("%w; to run here all the same, pass --infra %s", err, traits.Name)
		}
	}
	return m.checkConfig(traits)
}

// lastResort returns why the user's own machine must not be picked unasked.
func (m *Manager) lastResort(t *task.Task, resources task.Resources) error {
	for _, other := range m.Providers {
		if traits := other.Traits(); !traits.OnClient && m.Allowed(other) && other.Configured() {
			return fmt.Errorf("it is not picked unasked while %s is configured", traits.Title)
		}
	}
	if slices.ContainsFunc(t.Resources, func(r task.Resources) bool { return r.Cloud != "" }) || resources.Region != "" {
		return errors.New("the task names other infrastructure")
	}
	return plan.FitForClient(t)
}

// NoPlaceError says why each place cannot, or could not, run a task.
type NoPlaceError struct {
	// Attempted means that the places were tried, and not just ruled out.
	Attempted bool
	Reasons   []string
}

func (e *NoPlaceError) Error() string {
	headline := "no infrastructure can run this task:"
	if e.Attempted {
		headline = "the launch failed everywhere it was tried, and left nothing behind:"
	}
	lines := []string{headline}
	for _, reason := range e.Reasons {
		lines = append(lines, "  "+strings.ReplaceAll(reason, "\n", "\n    "))
	}
	return strings.Join(lines, "\n")
}

// RuledOut is the error for a plan with no choices.
func (m *Manager) RuledOut(refusals []provider.Refusal) error {
	err := &NoPlaceError{}
	for _, refusal := range refusals {
		err.Reasons = append(err.Reasons, m.Describe(refusal.Place)+": "+refusal.Reason)
	}
	return err
}
