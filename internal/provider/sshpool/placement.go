package sshpool

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/openssh"
)

// A cluster's placement lists the hosts that may have a node of it. A host is
// recorded before it is asked for one, and removed only once it has said that it
// has none. So a dead host holds up just the clusters that it matters to, and a
// cluster outlives any edit to its pool.

// member is one host in a placement.
type member struct {
	Target   openssh.Target `json:"target"`
	Instance string         `json:"instance"`
	// Direct is the agent's sshnode.Host.DirectAddress.
	Direct string `json:"direct,omitempty"`
}

type placement []member

func (pl placement) find(address string) (member, bool) {
	if i := slices.IndexFunc(pl, func(m member) bool { return m.Target.Address == address }); i >= 0 {
		return pl[i], true
	}
	return member{}, false
}

func (p *Provider) placementFile(ref provider.Ref) string {
	return filepath.Join(p.env.StateDir, "placements", fmt.Sprintf("%s.%x.json", ref.CloudName, ref.Region))
}

func (p *Provider) placement(ref provider.Ref) (placement, error) {
	members, err := atomicfile.ReadJSON[placement](p.placementFile(ref))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("reading which hosts the cluster is on: %w", err)
	}
	return members, nil
}

// recordHost adds a host to the placement, or replaces its entry.
func (p *Provider) recordHost(ref provider.Ref, m member) error {
	return p.replace(ref, m.Target.Address, m)
}

func (p *Provider) removeHost(ref provider.Ref, address string) error { return p.replace(ref, address) }

func (p *Provider) replace(ref provider.Ref, address string, with ...member) error {
	p.records.Lock()
	defer p.records.Unlock()
	members, err := p.placement(ref)
	if err != nil {
		return err
	}
	members = append(slices.DeleteFunc(members, func(m member) bool { return m.Target.Address == address }), with...)
	path := p.placementFile(ref)
	if len(members) == 0 {
		if err = os.Remove(path); errors.Is(err, fs.ErrNotExist) {
			return nil
		}
	} else if err = os.MkdirAll(filepath.Dir(path), 0o700); err == nil {
		err = atomicfile.WriteJSON(path, members)
	}
	if err != nil {
		return fmt.Errorf("recording which hosts the cluster is on: %w", err)
	}
	return nil
}
