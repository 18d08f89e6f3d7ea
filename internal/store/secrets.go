package store

import (
	"context"
	"encoding/hex"
	"fmt"
)

// Secret returns the secret of that name. If there is none, initial becomes it.
func (s *Store) Secret(ctx context.Context, name string, initial []byte) ([]byte, error) {
	_, err := s.exec(ctx, "saving the "+name, `INSERT INTO secrets (name, value) VALUES ($1, $2) ON CONFLICT (name) DO NOTHING`, name, hex.EncodeToString(initial))
	if err != nil {
		return nil, err
	}
	var text string
	if err := s.db.QueryRowContext(ctx, `SELECT value FROM secrets WHERE name = $1`, name).Scan(&text); err != nil {
		return nil, fmt.Errorf("reading the %s: %w", name, err)
	}
	return hex.DecodeString(text)
}
