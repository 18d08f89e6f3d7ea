package store

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/base64"
	"fmt"

	"github.com/aloft-run/aloft/internal/blobs"
)

// SecretKeyVar is the variable that holds the key of sealed values.
const SecretKeyVar = "ALOFT_SECRET_KEY"

const shortestKey = 32

// Seal encrypts a secret that is to be kept. It opens only for the same purpose,
// so naming its record there stops it from being moved to another.
func (s *Store) Seal(purpose string, secret []byte) ([]byte, error) {
	keys, err := s.derivedKeys()
	if err != nil {
		return nil, err
	}
	return keys.sealer.Seal(nil, nil, secret, []byte(purpose)), nil
}

// Unseal undoes Seal.
func (s *Store) Unseal(purpose string, sealed []byte) ([]byte, error) {
	keys, err := s.derivedKeys()
	if err != nil {
		return nil, err
	}
	secret, err := keys.sealer.Open(nil, nil, sealed, []byte(purpose))
	if err != nil {
		return nil, fmt.Errorf("it was encrypted with another key; restore %s, or secret.key in aloft's folder", SecretKeyVar)
	}
	return secret, nil
}

// SealText is Seal for a column of text.
func (s *Store) SealText(purpose string, secret []byte) (string, error) {
	sealed, err := s.Seal(purpose, secret)
	return base64.RawURLEncoding.EncodeToString(sealed), err
}

// UnsealText undoes SealText.
func (s *Store) UnsealText(purpose, text string) ([]byte, error) {
	sealed, _ := base64.RawURLEncoding.DecodeString(text) // what is damaged does not open
	return s.Unseal(purpose, sealed)
}

// derivedKeys come from the secret key.
type derivedKeys struct {
	sealer cipher.AEAD
	blobs  *blobs.Key
}

func (s *Store) derivedKeys() (*derivedKeys, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.keys != nil {
		return s.keys, nil
	}
	text, err := s.secretKey()
	if err != nil {
		return nil, fmt.Errorf("reading the secret key: %w", err)
	} else if len(text) < shortestKey {
		return nil, fmt.Errorf("the secret key has under %d characters; set %s to the output of `openssl rand -hex 32`",
			shortestKey, SecretKeyVar)
	}
	key, err := hkdf.Key(sha256.New, []byte(text), nil, "aloft store", 32)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	sealer, err := cipher.NewGCMWithRandomNonce(block)
	if err != nil {
		return nil, err
	}
	blobKey, err := blobs.NewKey(text)
	if err != nil {
		return nil, err
	}
	s.keys = &derivedKeys{sealer, blobKey}
	return s.keys, nil
}
