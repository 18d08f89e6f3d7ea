package store

import (
	"context"
	"fmt"
	"slices"
)

// Secret returns the secret of that name. If there is none, it stores initial as that secret.
func (s *Store) Secret(ctx context.Context, name string, initial []byte) ([]byte, error) {
	sealed, err := s.SealText("secret/"+name, initial)
	if err != nil {
		return nil, err
	}
	_, err = s.exec(ctx, "saving the "+name, `INSERT INTO secrets (name, value) VALUES ($1, $2) ON CONFLICT (name) DO NOTHING`, name, sealed)
	if err != nil {
		return nil, err
	}
	if sealed, err = one(ctx, s, "reading the "+name, column[string], `SELECT value FROM secrets WHERE name = $1`, name); err != nil {
		return nil, err
	}
	secret, err := s.UnsealText("secret/"+name, sealed)
	if err != nil {
		return nil, fmt.Errorf("reading the %s: %w", name, err)
	}
	return secret, nil
}

// keyCheck names an empty secret. The key that opens it is the one with which the database's servers seal.
const keyCheck = "database's secrets"

// CheckKey fails unless this process has every key that the database's secrets are sealed with.
func (s *Store) CheckKey(ctx context.Context) error {
	if _, err := s.Secret(ctx, keyCheck, nil); err != nil {
		return err
	}
	keys, err := s.keyring()
	if err != nil {
		return err
	}
	retiring, err := s.retiringKeys(ctx)
	if slices.ContainsFunc(retiring, func(name string) bool { return !keys.has(name) }) {
		return fmt.Errorf("the rotation of the secret key has not finished; set %s to the previous key, and run `aloft api rotate-key` again",
			PreviousKeyVar)
	}
	return err
}
