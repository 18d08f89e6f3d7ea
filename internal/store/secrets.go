package store

import (
	"context"
	"fmt"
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

// CheckKey fails if the database's secrets were sealed with another key.
func (s *Store) CheckKey(ctx context.Context) error {
	_, err := s.Secret(ctx, "database's secrets", nil)
	return err
}
