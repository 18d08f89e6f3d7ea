package cluster

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/plan"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/task"
)

// choose asks every provider about every request, all at once.
func (m *Manager) choose(ctx context.Context, t *task.Task, files Files, reqs []provider.Request) Plan {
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
				asking.Go(func() { answers[i*len(m.Providers)+j] = m.ask(ctx, p, t, files, i, req) })
			}
		}
	}
	asking.Wait()
	for _, answer := range answers {
		result.Choices = append(result.Choices, answer.Choices...)
		result.Refusals = append(result.Refusals, answer.Refusals...)
	}
	result.Choices = m.soldOutLast(ctx, plan.Rank(result.Choices, t.Ordered))
	return result
}

func (m *Manager) ask(ctx context.Context, p provider.Provider, t *task.Task, files Files, candidate int, req provider.Request) Plan {
	traits := p.Traits()
	if err := m.eligible(p, t, files, req.Resources); err != nil {
		return Plan{Refusals: []provider.Refusal{{Place: provider.Place{Provider: traits.Name}, Reason: err.Error()}}}
	}
	var answer Plan
	offers, refusals := offersOf(ctx, p, req)
	offers, tooDear := plan.Affordable(offers, req.Resources.MaxHourlyCost)
	_, listed := p.(provider.PriceLister)
	notes := foreignConfigKeys(t, traits)
	for _, offer := range offers {
		_, unmounted, err := m.withAutoMounts(ctx, p, offer.Place, req)
		if err != nil {
			refusals = append(refusals, provider.Refusal{Place: offer.Place, Reason: err.Error(), Broken: true})
			continue
		} else if t.Autostop.WaitsForGPU() && gpusOf(offer).Count == 0 {
			refusals = append(refusals, provider.Refusal{Place: offer.Place, Reason: errNoGPUs.Error()})
			continue
		}
		offer.Notes = slices.Concat(offer.Notes, unmounted, notes)
		choice := plan.Choice{Offer: offer, Request: req, Candidate: candidate, OnClient: traits.OnClient, Listed: listed}
		choice.Request.NumNodes = max(req.NumNodes, offer.Hosts)
		choice.Request.Resources = withDevicesOf(offer, req.Resources)
		answer.Choices = append(answer.Choices, choice)
	}
	answer.Refusals = slices.Concat(refusals, tooDear)
	return answer
}

// Allowed reports whether allowed_clouds lets a provider be used.
func (m *Manager) Allowed(p provider.Provider) bool {
	if m.Env.Team && p.Traits().OnClient || m.isBeyondController(p) {
		return false
	}
	return m.Config.Allows(p.Traits().Name)
}

// WhyNotAllowed explains Allowed.
func (m *Manager) WhyNotAllowed(p provider.Provider) error {
	switch workspace := m.Config.ActiveWorkspace(); {
	case m.isBeyondController(p):
		return fmt.Errorf("the controller has an identity only on %s, where it runs", m.Title(m.ControllerOn))
	case m.Env.Team && p.Traits().OnClient:
		return errors.New("a team's server runs no task on its own host; `aloft api logout` lets you use your own machine")
	case slices.Contains(m.Config.Server.Workspaces[workspace].Disabled, p.Traits().Name):
		return fmt.Errorf("disabled in the workspace %s", workspace)
	}
	return errors.New("not in allowed_clouds")
}

// eligible returns why a provider should not even be asked.
func (m *Manager) eligible(p provider.Provider, t *task.Task, files Files, resources task.Resources) error {
	traits, named := p.Traits(), resources.Cloud != ""
	_, hasVolumes := p.(provider.VolumeManager)
	switch {
	case len(t.Volumes) > 0 && !hasVolumes:
		return fmt.Errorf("cannot honour %s; remove it or choose other infrastructure", task.SettingVolumes)
	case !m.Allowed(p):
		return m.WhyNotAllowed(p)
	case !named && !p.Configured():
		return errors.New("not set up; `aloft check` says what is missing")
	case !named && traits.OnClient:
		if err := m.checkLocalFallback(t, files, resources); err != nil {
			return fmt.Errorf("%w; to run here all the same, pass --infra %s", err, traits.Name)
		}
	}
	return m.checkConfig(traits)
}

// checkLocalFallback returns why the user's own machine must not be picked unasked.
func (m *Manager) checkLocalFallback(t *task.Task, files Files, resources task.Resources) error {
	for _, other := range m.Providers {
		if traits := other.Traits(); !traits.OnClient && m.Allowed(other) && other.Configured() {
			return fmt.Errorf("it is not used by default, as %s is set up", traits.Title)
		}
	}
	if slices.ContainsFunc(t.Resources, func(r task.Resources) bool { return r.Cloud != "" }) || resources.Region != "" {
		return errors.New("the task names other infrastructure")
	}
	return plan.FitForClient(t, func(name string) string { return readScript(t, files, name) })
}

// NoPlaceError says why each place cannot, or could not, run a task.
type NoPlaceError struct {
	// Attempted means that the places were tried, and not just ruled out.
	Attempted bool
	// Unasked means that every place was itself at fault, as one is whose credentials do not work.
	Unasked bool
	Reasons []string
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

// ErrorDetail implements errcode.Detailer.
func (e *NoPlaceError) ErrorDetail() errcode.Detail {
	if e.Unasked {
		return errcode.Detail{Kind: errcode.NoCloudAccess, Reasons: e.Reasons}
	}
	return errcode.Detail{Kind: errcode.ResourcesUnavailable, Reasons: e.Reasons}
}

// NoPlaceErrorFor is the error for a plan with no choices.
func (m *Manager) NoPlaceErrorFor(refusals []provider.Refusal) error {
	err := &NoPlaceError{Unasked: len(refusals) > 0 && !slices.ContainsFunc(refusals, func(r provider.Refusal) bool { return !r.Broken })}
	for _, exclusion := range plan.Summarise(refusals, m.Describe) {
		err.Reasons = append(err.Reasons, exclusion.Infra+": "+exclusion.Reason)
	}
	return err
}

// readScript returns the start of a file that a script names, if the task would put it in the workdir.
func readScript(t *task.Task, files Files, name string) string {
	name = path.Clean(strings.TrimPrefix(name, "~/sky_workdir/"))
	for _, mount := range t.FileMounts {
		if rest, ok := strings.CutPrefix(name+"/", path.Clean(mount.Destination)+"/"); ok {
			return files.Peek(path.Join(mount.Source, rest))
		}
	}
	if t.Workdir.Path == "" {
		return ""
	}
	return files.Peek(path.Join(t.Workdir.Path, name))
}
