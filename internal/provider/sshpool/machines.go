package sshpool

import (
	"context"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/wire"
)

// NodeNeed implements provider.MachineLister.
func (*Provider) NodeNeed(offer provider.Offer, req provider.Request) *provider.NodeNeed {
	want := req.Resources
	want.Accelerator = offer.Accelerator
	need := provider.NeedOfGPUs(offer, func(m provider.Machine) bool {
		host, ok := m.Details.(wire.Survey)
		_, err := provider.OfferOn(host.Machine, m.Name, want, 1)
		return ok && err == nil && (want.Image.Container == "" || host.DockerProblem == "")
	})
	if need != nil {
		need.Spread = true
	}
	return need
}

// ListMachines implements provider.MachineLister. It leaves out the hosts that do not answer.
func (p *Provider) ListMachines(ctx context.Context, place provider.Place) (machines []provider.Machine, _ error) {
	pools, err := p.chosen(strings.TrimPrefix(place.Region, regionPrefix))
	if err != nil {
		return nil, err
	}
	var seen []string
	anyHost := func([]hostReply) bool { return true }
	for _, s := range p.survey(ctx, place.Region, pools[0].hosts, wire.SurveyRequest{Hardware: true, Docker: true}, anyHost) {
		if s.err == nil && !slices.Contains(seen, s.ID) {
			machine := provider.MachineWithClaims(s.target.Address, s.Machine, s.Claims)
			machine.Details = s.Survey
			machines, seen = append(machines, machine), append(seen, s.ID)
		}
	}
	return machines, nil
}
