package rest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

// SSHKey is a public key that an account keeps, for new machines to be given.
type SSHKey struct {
	ID        Text   `json:"id"`
	Name      string `json:"name"`
	PublicKey string `json:"public_key"`
}

// Identity tells a key from the account's others. Some APIs give keys no id.
func (k SSHKey) Identity() string { return string(k.ID) + " " + k.Name }

// SSHKeys is an account's public keys. Each cluster adds its own, and takes it away again.
type SSHKeys struct {
	ListKeys  func(context.Context) ([]SSHKey, error)
	AddKey    func(context.Context, NewSSHKey) error
	RemoveKey func(context.Context, SSHKey) error
	// AddsFirst saves a listing, on a cloud that allows few and that refuses a second copy of a key.
	AddsFirst bool
	// Ensured, if set, spares failover from looking for the key again.
	Ensured *vm.Answers[SSHKey]
}

// NewSSHKey is a key to add, as most APIs take it.
type NewSSHKey struct {
	Name      string `json:"name"`
	PublicKey string `json:"public_key"`
}

// EnsureKey returns the account's copy of a cluster's key, which it adds if need be.
func (k SSHKeys) EnsureKey(ctx context.Context, order vm.Order) (SSHKey, error) {
	return k.Ensured.Make(order.Ref, "", "", func() (SSHKey, error) { return k.ensureKey(ctx, order) })
}

func (k SSHKeys) ensureKey(ctx context.Context, order vm.Order) (SSHKey, error) {
	wanted := NewSSHKey{Name: vm.Label(order.Ref), PublicKey: order.PublicKey}
	var failure error
	if k.AddsFirst {
		_ = k.AddKey(ctx, wanted) // if this fails, so does the second try below
	}
	for added := false; ; added = true {
		keys, err := k.ListKeys(ctx)
		if err != nil {
			return SSHKey{}, fmt.Errorf("listing SSH keys: %w", err)
		}
		own := slices.IndexFunc(keys, func(key SSHKey) bool { return sameKey(key.PublicKey, order.PublicKey) })
		switch {
		case order.SpareKeys && isNameHeld(keys, order):
			if own >= 0 { // the cloud allows two keys of one name
				err = k.RemoveKey(ctx, keys[own])
			}
			return SSHKey{}, cmp.Or(err, vm.ErrKeyNameHeld)
		case own >= 0:
			return keys[own], nil
		case added:
			return SSHKey{}, fmt.Errorf("adding an SSH key: %w", cmp.Or(failure, errors.New("it was accepted, but is not listed")))
		}
		// One of that name is from a cluster that was launched with other state.
		if err := k.removeNamed(ctx, keys, order.Ref); err != nil {
			return SSHKey{}, err
		}
		// The next list says whether this worked, even if its reply is lost.
		failure = k.AddKey(ctx, wanted)
	}
}

// isNameHeld reports whether the oldest key with a cluster's name is another than the cluster's.
func isNameHeld(keys []SSHKey, order vm.Order) bool {
	named := slices.DeleteFunc(slices.Clone(keys), func(key SSHKey) bool { return key.Name != vm.Label(order.Ref) })
	byAge := func(a, b SSHKey) int { return cmp.Compare(a.ID.Int(), b.ID.Int()) }
	return len(named) > 0 && !sameKey(slices.MinFunc(named, byAge).PublicKey, order.PublicKey)
}

// SweepKey removes a cluster's key, and any that hold its notes.
func (k SSHKeys) SweepKey(ctx context.Context, ref provider.Ref) error {
	k.Ensured.Forget()
	keys, err := k.ListKeys(ctx)
	if err != nil {
		return fmt.Errorf("listing SSH keys: %w", err)
	}
	return k.removeNamed(ctx, keys, ref)
}

func (k SSHKeys) removeNamed(ctx context.Context, keys []SSHKey, ref provider.Ref) error {
	for _, key := range keys {
		if key.Name == vm.Label(ref) || strings.HasPrefix(key.Name, NoteName(ref, "")) {
			if err := k.RemoveKey(ctx, key); err != nil {
				return fmt.Errorf("removing the SSH key %s: %w", key.Name, err)
			}
		}
	}
	return nil
}

// HasKey implements vm.KeyFinder.
func (k SSHKeys) HasKey(ctx context.Context, publicKey string) (bool, error) {
	keys, err := k.ListKeys(ctx)
	return slices.ContainsFunc(keys, func(key SSHKey) bool { return sameKey(key.PublicKey, publicKey) }), err
}

// sameKey compares type and body, as a cloud may add a comment.
func sameKey(a, b string) bool {
	x, y := strings.Fields(a), strings.Fields(b)
	return len(x) >= 2 && len(y) >= 2 && slices.Equal(x[:2], y[:2])
}
