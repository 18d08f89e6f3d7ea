package store

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
)

// Seal encrypts a secret that is to be kept. It opens only for the same purpose,
// so naming its record there stops it from being moved to another. A column that holds one must be listed in sealedColumns.
func (s *Store) Seal(purpose string, secret []byte) ([]byte, error) {
	keys, err := s.keyring()
	if err != nil {
		return nil, err
	}
	return keys.sealing.seal(purpose, secret), nil
}

// Unseal undoes Seal.
func (s *Store) Unseal(purpose string, sealed []byte) ([]byte, error) {
	keys, err := s.loadKeyring(false) // a new key would open nothing
	if err != nil {
		return nil, err
	}
	secret, key := keys.open(purpose, sealed)
	if key == nil && keys.inFile { // another process may have rotated the key
		if keys, err = s.reloadKeyring(); err != nil {
			return nil, err
		}
		secret, key = keys.open(purpose, sealed)
	}
	if key == nil {
		return nil, errAnotherKey
	}
	return secret, nil
}

// CallerPurpose seals the field "caller" within the JSON of a submission or of a service's spec.
const CallerPurpose = "origin"

// sealWork is Seal for such JSON, whose caller may have been sealed before a rotation.
func (s *Store) sealWork(purpose string, work []byte) ([]byte, error) {
	keys, err := s.keyring()
	if err != nil {
		return nil, err
	}
	return keys.sealing.seal(purpose, keys.resealCaller(work)), nil
}

func (k *keyring) resealCaller(work []byte) []byte {
	var fields struct {
		Caller []byte `json:"caller"`
	}
	if len(k.all) == 1 || json.Unmarshal(work, &fields) != nil {
		return work
	}
	caller, key := k.open(CallerPurpose, fields.Caller)
	if key == nil || key == k.sealing {
		return work
	}
	return bytes.Replace(work, []byte(toJSON(fields.Caller)), []byte(toJSON(k.sealing.seal(CallerPurpose, caller))), 1)
}

var errAnotherKey = fmt.Errorf("it was encrypted with another key; restore %s, or secret.key in aloft's folder", SecretKeyVar)

// SealText is Seal for a column of text.
func (s *Store) SealText(purpose string, secret []byte) (string, error) {
	sealed, err := s.Seal(purpose, secret)
	return encodeSealed(sealed), err
}

// UnsealText undoes SealText.
func (s *Store) UnsealText(purpose, text string) ([]byte, error) {
	return s.Unseal(purpose, decodeSealed(text))
}

func encodeSealed(sealed []byte) string { return base64.RawURLEncoding.EncodeToString(sealed) }

func decodeSealed(text string) []byte {
	sealed, _ := base64.RawURLEncoding.DecodeString(text) // what is damaged does not open
	return sealed
}
