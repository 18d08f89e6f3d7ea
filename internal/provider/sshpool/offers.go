package sshpool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/parallel"
	"github.com/aloft-run/aloft/internal/hardware/claims"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/sshnode"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

// Offers implements provider.Provider.
func (p *Provider) Offers(ctx context.Context, req provider.Request) (offers []provider.Offer, refusals []provider.Refusal) {
	place := provider.Place{Provider: name, Region: req.Resources.Region}
	if err := p.honours(req); err != nil {
		return nil, []provider.Refusal{{Place: place, Reason: err.Error()}}
	}
	pools, err := p.chosen(strings.TrimPrefix(place.Region, regionPrefix))
	if err != nil {
		return nil, []provider.Refusal{{Place: place, Reason: err.Error(), Broken: place.Region == ""}}
	}
	want := req.Resources
	surveys := parallel.Map(pools, func(pl pool) []hostReply {
		enough := func(so []hostReply) bool { return len(fitHosts(so, want, nil).free) >= req.NumNodes }
		return p.survey(ctx, pl.region(), pl.hosts, surveyFor(want), enough)
	})
	for i, pl := range pools {
		place.Region = pl.region()
		offer, err := offerOf(surveys[i], req)
		if err != nil {
			broken := !slices.ContainsFunc(surveys[i], func(s hostReply) bool { return s.err == nil })
			refusals = append(refusals, provider.Refusal{Place: place, Reason: err.Error(), Broken: broken})
			continue
		}
		offer.Place, offer.Notes = place, append(offer.Notes, pl.remarks...)
		offers = append(offers, offer)
	}
	return offers, refusals
}

func (p *Provider) honours(req provider.Request) error {
	if req.Resources.Image.Container != "" {
		if _, err := sshnode.RunOptions(p.env.Config); err != nil {
			return err
		}
	}
	return req.CheckSupported(task.SettingContainerImage, task.SettingPorts, task.SettingAcceleratorByMemory)
}

func surveyFor(want task.Resources) wire.SurveyRequest {
	return wire.SurveyRequest{Hardware: true, Docker: want.Image.Container != ""}
}

// hostFit sorts hosts by whether they can take a node.
type hostFit struct {
	// free can take one now, and are least used first. busy could once their GPUs are given up.
	free, busy []hostReply
	// reasons has a line for each host that is not free.
	reasons []string
}

// fitHosts passes over the machines that are taken, given by their Survey.ID.
func fitHosts(replies []hostReply, want task.Resources, taken []string) (v hostFit) {
	seen := map[string]string{}
	for _, s := range replies {
		if s.err != nil {
			v.reasons = append(v.reasons, s.err.Error())
			continue
		}
		if slices.Contains(taken, s.ID) {
			continue
		}
		offer, err := provider.OfferOn(s.Machine, s.target.Address, want, 1)
		switch {
		case err != nil:
		case s.DockerProblem != "":
			err = s.withHost(errors.New("image_id needs docker, but " + s.DockerProblem))
		case seen[s.ID] != "":
			err = s.withHost(errors.New("it is the same machine as " + seen[s.ID]))
		default:
			seen[s.ID] = s.target.Address
			gpus := s.Machine.Matching(cmp.Or(want.Accelerator.Name, offer.Accelerator.Name))
			if _, err = claims.Pick(gpus, int(offer.Accelerator.Count), s.Claims); err == nil {
				v.free = append(v.free, s)
				continue
			}
			v.busy, err = append(v.busy, s), s.withHost(fmt.Errorf("too few %s GPUs: %w", offer.Accelerator.Name, err))
		}
		v.reasons = append(v.reasons, err.Error())
	}
	slices.SortStableFunc(v.free, func(a, b hostReply) int { return cmp.Compare(len(a.Claims), len(b.Claims)) })
	return v
}

// shortOf says that only have hosts can take a node, and why the others cannot.
func (v hostFit) shortOf(need, have int) error {
	const most = 8
	reasons := v.reasons
	if len(reasons) > most {
		reasons = append(reasons[:most:most], fmt.Sprintf("and %d more; `aloft check ssh` lists them", len(reasons)-most))
	}
	headline := fmt.Sprintf("each of %d nodes needs a host of its own, and the pool has %d for them", need, have)
	if need == 1 {
		headline = "no host can take the node"
	}
	return errors.New(strings.Join(append([]string{headline}, reasons...), "\n"))
}

// offerOf counts busy hosts too, so that --retry-until-up can wait for them.
func offerOf(replies []hostReply, req provider.Request) (provider.Offer, error) {
	v := fitHosts(replies, req.Resources, nil)
	hosts := slices.Concat(v.free, v.busy)
	if len(hosts) < req.NumNodes {
		return provider.Offer{}, v.shortOf(req.NumNodes, len(hosts))
	}
	if req.Resources.Accelerator.Count == 0 && req.Resources.AcceleratorByMemory.Count > 0 {
		return offerOfOneType(replies, hosts, req)
	}
	var offer provider.Offer
	var notes []string
	for i, s := range hosts[:req.NumNodes] {
		on, _ := provider.OfferOn(s.Machine, "", req.Resources, 1) // fitHosts has seen it fit
		if i == 0 {
			offer = on
		}
		offer.CPUs, offer.MemoryGB = min(offer.CPUs, on.CPUs), min(offer.MemoryGB, on.MemoryGB)
		if !s.Reboots {
			notes = append(notes, s.target.Address+": "+noReboot+".")
		}
	}
	if len(v.free) < req.NumNodes {
		notes = append(notes, "Other clusters hold the GPUs just now; --retry-until-up waits for them.")
	}
	for _, s := range replies {
		if s.err != nil {
			notes = append(notes, "Leaving out "+s.err.Error()+".")
		}
	}
	if req.Resources.DiskGB > 0 {
		notes = append(notes, "disk_size makes no disk here: the nodes use their hosts'.")
	}
	offer.Notes = notes
	return offer, nil
}

// offerOfOneType resolves a request by memory to the first type of GPU that enough hosts have, as a cluster has only one.
func offerOfOneType(replies, fitting []hostReply, req provider.Request) (offer provider.Offer, err error) {
	for _, s := range fitting {
		on, _ := provider.OfferOn(s.Machine, "", req.Resources, 1) // fitHosts has seen it fit
		named := req
		named.Resources.Accelerator = on.Accelerator
		if offer, err = offerOf(replies, named); err == nil {
			break
		}
	}
	return offer, err
}
