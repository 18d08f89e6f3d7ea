package vm

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/aloft-run/aloft/internal/provider"
)

// Two state folders can launch one name at once. A launch that sees machines before it has asked for any gives way.
// On a cloud with labels both may ask, and the one that has the oldest head wins. On a cloud that keeps
// SSH keys, only the one whose key has the cluster's name gets as far as asking.

// ErrKeyNameHeld is what Prepare returns under Order.SpareKeys.
var ErrKeyNameHeld = errors.New("the account has another SSH key with the cluster's name")

// headOf returns the machine that stands at index 0 of sorted machines.
func headOf(machines []Machine) (Machine, bool) {
	if current := inUse(machines); len(current) > 0 && indexOf(current[0]) == 0 {
		return current[0], true
	}
	return Machine{}, false
}

// removeRivals returns provider.ErrNameTaken if another launch has won. If this one has, it deletes the
// other's machines, whose names it needs, and reports that there were some.
func (r *machineStarter) removeRivals(ctx context.Context, machines []Machine) (found bool, _ error) {
	ref := r.order.Ref
	head, hasHead := headOf(machines)
	switch {
	case ref.Launch == "":
		return false, nil
	case r.create == nil && len(inUse(machines)) > 0, ref.IsOtherLaunch(head.Launch):
		return false, provider.ErrNameTaken
	case !hasHead:
		return false, nil
	}
	for _, m := range machines {
		if m.State >= Deleting || !ref.IsOtherLaunch(m.Launch) {
			continue
		}
		found = true
		if indexOf(m) < len(r.slots) && r.p.facts().Idempotent {
			r.slots[indexOf(m)] = slot{batch: r.slots[indexOf(m)].batch} // the create may only have met the other's machine
		}
		if err := r.p.cloud.Delete(ctx, ref, m); err != nil {
			return true, fmt.Errorf("deleting the %s of another launch: %w", m.Name, err)
		}
	}
	return found, nil
}

// hasLost reports whether a launch failed because another has its name. A cloud may have said so only by refusing a create.
func (p *Provider) hasLost(ctx context.Context, ref provider.Ref, failure error) bool {
	if errors.Is(failure, provider.ErrNameTaken) {
		return true
	} else if ref.Launch == "" || !p.facts().ListsLabels {
		return false
	}
	machines, _ := p.list(ctx, ref) // without an answer, the failure stands
	head, _ := headOf(machines)
	return ref.IsOtherLaunch(head.Launch)
}

// isRivals reports whether a machine is another launch's. Where there are no labels, a launch that lost has made none.
func (p *Provider) isRivals(ref provider.Ref, m Machine) bool {
	_, lost := p.lost.Load(ref.Launch)
	return ref.IsOtherLaunch(m.Launch) || lost && m.Launch == ""
}

// rivalRemains reports whether another launch still uses what the cluster's machines share.
func (p *Provider) rivalRemains(ctx context.Context, ref provider.Ref) (bool, error) {
	if ref.Launch == "" {
		return false, nil
	}
	machines, err := p.list(ctx, ref)
	return slices.ContainsFunc(inUse(machines), func(m Machine) bool { return p.isRivals(ref, m) }), err
}
