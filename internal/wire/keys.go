package wire

import (
	"crypto/ed25519"
	"crypto/rand"
	"errors"
	"fmt"

	"golang.org/x/crypto/ssh"
)

// PrivateKey is the seed of an Ed25519 key. It prints as a placeholder.
type PrivateKey []byte

// PublicKey is the public half of a PrivateKey.
type PublicKey []byte

// NewKey makes a random key.
func NewKey() PrivateKey {
	seed := make([]byte, ed25519.SeedSize)
	_, _ = rand.Read(seed) // never fails
	return seed
}

func (PrivateKey) String() string { return "<private key>" }

// Signer returns the key in the form that SSH signs with.
func (k PrivateKey) Signer() (ssh.Signer, error) {
	if len(k) != ed25519.SeedSize {
		return nil, errors.New("the cluster's key is damaged")
	}
	signer, err := ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(k))
	if err != nil {
		return nil, fmt.Errorf("loading the cluster's key: %w", err)
	}
	return signer, nil
}

// Public returns the public half in SSH's wire format, or nil for a damaged key.
func (k PrivateKey) Public() PublicKey {
	signer, err := k.Signer()
	if err != nil {
		return nil
	}
	return signer.PublicKey().Marshal()
}

// NodeKeys is the keys that all nodes of one cluster share.
type NodeKeys struct {
	// Host identifies the nodes to whoever connects.
	Host PrivateKey `json:"host"`
	// Peer lets nodes connect to each other. A client's key never leaves the client.
	Peer PrivateKey `json:"peer"`
}
