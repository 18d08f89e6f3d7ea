package vm

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/catalog"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/sshnode"
	"github.com/aloft-run/aloft/internal/task"
)

// placement is an offer's Placement. It has what a later start needs, when the task and its config are not at hand.
type placement struct {
	Arch        string `json:"arch"`
	Generation  string `json:"generation,omitempty"`
	FastNetwork bool   `json:"fast_network,omitempty"`
	DisableECC  bool   `json:"disable_ecc,omitempty"`
}

// NodeSettings implements provider.NodeSettingsReporter.
func (p *Provider) NodeSettings(provider.Place) map[string]string {
	set, facts := map[string]string{}, p.facts()
	for key, isOn := range facts.Switches {
		if isOn {
			set[facts.Name+"."+key] = "true"
		}
	}
	if p.env.Config.DisableECC {
		set[eccKey] = "true"
	}
	return set
}

// Offers implements provider.Provider. It asks the price list and, as a rule, not the cloud.
func (p *Provider) Offers(ctx context.Context, req provider.Request) ([]provider.Offer, []provider.Refusal) {
	matches, err := p.match(ctx, req)
	if err != nil {
		return p.withReserved(ctx, req, nil, []provider.Refusal{
			{Place: provider.Place{Provider: p.facts().Name}, Reason: err.Error(), Broken: errors.Is(err, catalog.ErrUnavailable)},
		})
	}
	offers, refusals := p.offersOf(ctx, req, matches)
	return p.withReserved(ctx, req, offers, refusals)
}

func (p *Provider) offersOf(ctx context.Context, req provider.Request, matches catalog.Matches) ([]provider.Offer, []provider.Refusal) {
	facts := p.facts()
	notes := matches.Notes
	if facts.FixedDisk && req.Resources.DiskGB > 0 {
		notes = append(slices.Clip(notes), fmt.Sprintf("disk_size has no effect on %s, where the instance type decides the disk.", facts.Title))
	}
	if a := req.Autostop; a != nil && !a.Off && facts.SendsUserKey {
		notes = append(slices.Clip(notes), fmt.Sprintf("To end themselves when idle, the nodes are given your %s API key.", facts.Title))
	}
	var offers []provider.Offer
	var refusals []provider.Refusal
	for _, m := range matches.Machines {
		offer := provider.Offer{
			Place: provider.Place{Provider: facts.Name, Region: m.Region, Zone: m.Zone}, InstanceType: m.InstanceType,
			CPUs: m.CPUs, MemoryGB: m.MemoryGB, Accelerator: m.Accelerator, Spot: m.Spot, HourlyCost: m.Price,
			BilledStopped: facts.BilledStopped, Notes: slices.Clip(notes),
		}
		offer.Placement, _ = json.Marshal(placement{ // plain structs always encode
			Arch: m.Arch, Generation: m.Generation, FastNetwork: facts.FastNetwork || req.Resources.NetworkTier == "best",
			DisableECC: p.disablesECC(m.Accelerator),
		})
		if err := p.admit(req, &offer); err != nil {
			refusals = append(refusals, provider.Refusal{Place: offer.Place, Reason: err.Error()})
		} else if err := p.checkRegion(ctx, m.Region, req.Resources.Region); err != nil {
			refusals = append(refusals, provider.Refusal{Place: offer.Place, Reason: err.Error(), Broken: !errors.Is(err, errNotEnabled)})
		} else {
			offers = append(offers, offer)
		}
	}
	lacks := "it does not sell " + cmp.Or(req.Resources.InstanceType, req.Resources.Accelerator.String(),
		req.Resources.AcceleratorByMemory.String(), "such a machine") + " there"
	for _, region := range matches.Lacking {
		refusals = append(refusals, provider.Refusal{Place: provider.Place{Provider: facts.Name, Region: region}, Reason: lacks})
	}
	return offers, refusals
}

func (p *Provider) match(ctx context.Context, req provider.Request) (catalog.Matches, error) {
	if err := p.checkRequest(req); err != nil {
		return catalog.Matches{}, err
	}
	want := req.Resources
	if namer, ok := p.cloud.(ZoneNamer); ok && want.Zone != "" {
		var err error
		if want.Zone, err = namer.ZoneID(ctx, want.Zone); err != nil {
			return catalog.Matches{}, err
		}
	}
	if market, ok := p.cloud.(Market); ok {
		return market.Match(ctx, req)
	}
	return p.prices.Match(ctx, p.facts().Catalog, want)
}

// checkRequest returns why none of the cloud's machines would do.
func (p *Provider) checkRequest(req provider.Request) error {
	facts := p.facts()
	honoured := append([]task.Setting{task.SettingInstanceType, task.SettingContainerImage, task.SettingAcceleratorByMemory}, facts.Honours...)
	if _, stops := p.cloud.(Stopper); stops {
		honoured = append(honoured, task.SettingAutostop)
	}
	switch {
	case !p.Configured():
		return p.notSetUp()
	case !p.settings().May("compute"):
		return fmt.Errorf("%s.capabilities does not list compute", facts.Name)
	case facts.NoReboot && p.env.Config.DisableECC:
		return fmt.Errorf("cannot honour %s, as its machines cannot be rebooted; remove it", eccKey)
	case facts.OneNode && req.NumNodes > 1:
		return fmt.Errorf("cannot honour num_nodes: %d, as its machines cannot reach each other", req.NumNodes)
	case req.Autostop != nil && !req.Autostop.Off && p.canEndItself() != nil:
		return p.canEndItself()
	}
	if p.rentsContainers() {
		return cmp.Or(checkContainer(req), req.CheckSupported(honoured...))
	} else if req.Resources.Image.Container != "" {
		if _, err := sshnode.RunOptions(p.env.Config); err != nil {
			return err
		}
	}
	return req.CheckSupported(honoured...)
}

func (p *Provider) canEndItself() error {
	if _, ok := p.cloud.(AutostopPreparer); !ok {
		return errors.New("cannot honour autostop: its machines have no way to end themselves")
	} else if p.env.Team && p.facts().SendsUserKey {
		return errors.New("cannot honour autostop: the nodes would need this server's API key")
	}
	return nil
}

// admit checks what depends on the region or the type.
func (p *Provider) admit(req provider.Request, offer *provider.Offer) error {
	if _, ok := p.proxyCommand(offer.Region); !ok {
		return fmt.Errorf("%s.ssh_proxy_command does not list the region", p.facts().Name)
	}
	if image := req.Resources.Image.In(offer.Region); image == "" && len(req.Resources.Image.Machine) > 0 {
		return errors.New("image_id names no image for the region")
	} else if strings.HasPrefix(image, "skypilot:") {
		return fmt.Errorf(
			"cannot honour image_id: %s, which is one of SkyPilot's own images; remove it to get the vendor's, or name an image by its id", image)
	}
	if checker, ok := p.cloud.(OfferChecker); ok {
		if err := checker.CheckOffer(req, offer); err != nil {
			return err
		}
	}
	if len(req.Resources.Image.Machine) > 0 {
		offer.NoDriver = false
	} else if offer.NoDriver {
		offer.Notes = append(offer.Notes, fmt.Sprintf(
			"The default image has no GPU driver for %s: install one in setup, or name an image that has one in image_id.", offer.Accelerator.Name))
	}
	if a := req.Autostop; a != nil && !a.Off && !a.Down {
		if err := p.CanStop(*offer); err != nil {
			return provider.RefuseAutostop(err)
		}
	}
	return nil
}

// NoteNoDriver marks an offer whose default image has no driver for its accelerator. It has no effect if the task names an image.
func NoteNoDriver(offer *provider.Offer) { offer.NoDriver = true }

// ResolveOffer implements provider.PriceLister.
func (p *Provider) ResolveOffer(ctx context.Context, offer provider.Offer) (provider.Offer, error) {
	account, err := p.whoAmI(ctx)
	if err != nil {
		return offer, err
	}
	offer.Identity, offer.Scope = account.ID, account.Scope+offer.Scope
	offer.StoppedCost = p.stoppedCost(ctx, offer)
	if namer, ok := p.cloud.(ZoneNamer); ok {
		offer.Zone, err = namer.ZoneName(ctx, offer.Region, offer.Zone)
	} else if finder, ok := p.cloud.(ScopeFinder); ok {
		offer.Scope, err = finder.ScopeIn(ctx, offer.Region)
	}
	return offer, err
}
