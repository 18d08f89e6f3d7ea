package cluster

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/plan"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	maxName      = 128
	maxCloudName = 42
)

var (
	validName  = regexp.MustCompile(`^[a-zA-Z]([-_.a-zA-Z0-9]*[a-zA-Z0-9])?$`)
	notInLabel = regexp.MustCompile(`[^a-z0-9-]`)
)

// CheckName refuses what cannot name a cluster.
func CheckName(name string) error {
	return errcode.WithKind(errcode.InvalidClusterName, checkName(name))
}

func checkName(name string) error {
	switch {
	case !validName.MatchString(name) || len(name) > maxName:
		return fmt.Errorf("%q cannot name a cluster: start with a letter, end with a letter or digit, use only those and - _ . "+
			"between, and stay within %d characters", name, maxName)
	case IsController(name):
		return fmt.Errorf("%q is reserved for a controller; choose another name", name)
	}
	return nil
}

// checkOwnName is CheckName for a cluster that may be a controller's.
func checkOwnName(name, managedBy string) error {
	if managedBy == ManagedByController && IsController(name) {
		name = strings.TrimPrefix(name, "sky-")
	}
	return CheckName(name)
}

// freshName makes up a name that no cluster has.
func (m *Manager) freshName(ctx context.Context) (string, error) {
	user := strings.Trim(notInLabel.ReplaceAllString(strings.ToLower(m.Caller.Name), ""), "-")
	for {
		var random [2]byte
		_, _ = rand.Read(random[:]) // never fails
		name := strings.TrimRight(fmt.Sprintf("sky-%x-%.32s", random, user), "-")
		if _, err := m.Store.Cluster(ctx, name); errors.Is(err, store.ErrNotFound) {
			return name, nil
		} else if err != nil {
			return "", err
		}
	}
}

// cloudName returns the name of a new cluster on its provider. As a.b and A-b
// come to the same label, the second of them gains a hash, as a long name does.
func (m *Manager) cloudName(ctx context.Context, name string) (string, error) {
	return m.cloudNameWithin(ctx, maxCloudName, name)
}

// fitCloudName shortens the name of a cluster that is not on record, if the provider of one of its choices needs that.
// All places get the same name, as it is what failover cleans up by.
func (m *Manager) fitCloudName(ctx context.Context, c *store.Cluster, choices []plan.Choice) (err error) {
	for _, p := range m.Providers {
		traits := p.Traits()
		isTooLong := traits.LongestCloudName > 0 && len(c.CloudName) > traits.LongestCloudName
		if isTooLong && slices.ContainsFunc(choices, func(choice plan.Choice) bool { return choice.Offer.Provider == traits.Name }) {
			if c.CloudName, err = m.cloudNameWithin(ctx, traits.LongestCloudName, c.Name); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *Manager) cloudNameWithin(ctx context.Context, longest int, name string) (string, error) {
	for hashLength := 0; ; hashLength += 2 {
		candidate := cloudNameWithin(longest, name, m.Caller.ID, hashLength)
		if taken, err := m.Store.CloudNameTaken(ctx, candidate); !taken {
			return candidate, err
		}
	}
}

func cloudName(name, ownerID string) string { return cloudNameWithin(maxCloudName, name, ownerID, 0) }

func cloudNameWithin(longest int, name, ownerID string, hashLength int) string {
	label := func(s string) string { return notInLabel.ReplaceAllString(strings.ToLower(s), "-") }
	base, suffix := label(name), strings.TrimRight(fmt.Sprintf("-%.8s", label(ownerID)), "-")
	if len(base)+len(suffix) > longest {
		hashLength = max(hashLength, 2)
	}
	if hashLength > 0 {
		sum := sha256.Sum256([]byte(name))
		suffix = "-" + hex.EncodeToString(sum[:])[:hashLength] + suffix
	}
	return strings.TrimRight(base[:min(len(base), longest-len(suffix))], "-") + suffix
}

// checkHostNames refuses a new cluster that would share a host name, such as dev-worker1, with another.
func (m *Manager) checkHostNames(ctx context.Context, name string, numNodes int) error {
	others, err := m.Store.ClusterIDs(ctx)
	if err != nil {
		return err
	}
	for index := range numNodes {
		host := wire.HostName(name, index)
		_, taken := others[host]
		if index == 0 {
			other, _, err := m.locate(ctx, host)
			taken = err == nil && other.Name != name
		}
		if taken {
			return fmt.Errorf("%s would name two nodes of different clusters; choose another name than %s", host, name)
		}
	}
	return nil
}
