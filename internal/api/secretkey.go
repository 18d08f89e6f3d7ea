package api

import (
	"context"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
)

// serversFollowWithin is longer than a dead server's lease lasts, so that only a live server can hold a rotation up.
const serversFollowWithin = 40 * time.Second

// KeyRotation is what RotateKey did.
type KeyRotation struct {
	// Encrypted counts the values and chunks that got the new key, and Unreadable those that no key opens.
	Encrypted  int `json:"encrypted"`
	Unreadable int `json:"unreadable"`
	// KeyFile is the server's file that has the new key. It is empty if the key is in a variable.
	KeyFile string `json:"key_file,omitempty"`
}

// RotateKey encrypts every secret and chunk with a new key.
func (s *Service) RotateKey(ctx context.Context, _ Call, _ None, events event.Sink) (KeyRotation, error) {
	state, err := s.Store(ctx)
	if err != nil {
		return KeyRotation{}, err
	}
	done, err := state.RotateKey(ctx, serversFollowWithin, events)
	return KeyRotation{done.Resealed, done.Unreadable, done.KeyFile}, err
}
