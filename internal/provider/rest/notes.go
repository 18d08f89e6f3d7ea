package rest

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

// NoteName is the name of an SSH key that holds a cluster's note. It has at most 64 characters, so the cluster's name is hashed.
func NoteName(ref provider.Ref, text string) string {
	return fmt.Sprintf("aloft_%.4x_%s", sha256.Sum256([]byte(ref.CloudName)), text)
}

// Notes implements vm.NoteStore, for a cloud whose NoteCall gives a key a NoteName.
func (k SSHKeys) Notes(ctx context.Context, ref provider.Ref) (notes []string, _ error) {
	keys, err := k.ListKeys(ctx)
	if err != nil {
		return nil, fmt.Errorf("listing SSH keys: %w", err)
	}
	for _, key := range keys {
		if note, ok := strings.CutPrefix(key.Name, NoteName(ref, "")); ok {
			notes = append(notes, note)
		}
	}
	return notes, nil
}

// KeyOf returns the account's copy of the key with which a machine was made.
func (k SSHKeys) KeyOf(ctx context.Context, writer vm.NoteWriter) (SSHKey, error) {
	keys, err := k.ListKeys(ctx)
	if err != nil {
		return SSHKey{}, fmt.Errorf("listing SSH keys: %w", err)
	}
	if i := slices.IndexFunc(keys, func(key SSHKey) bool { return sameKey(key.PublicKey, writer.PublicKey) }); i >= 0 {
		return keys[i], nil
	}
	return SSHKey{}, errors.New("the account no longer has the cluster's SSH key")
}
