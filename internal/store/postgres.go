package store

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
)

const (
	postgresConnections = 16
	connectTimeout      = 15 * time.Second
	migrationTimeout    = 5 * time.Minute
	// migrationLock is an advisory lock: "aloft" in ASCII.
	migrationLock = 0x616c6f6674
)

func openPostgres(ctx context.Context, o Options) (*Store, error) {
	if o.SecretKey == "" {
		return nil, fmt.Errorf("PostgreSQL needs %s, the same on every server; make one with `openssl rand -hex 32`, and keep it", SecretKeyVar)
	}
	// SkyPilot's URLs may name a Python driver, as in postgresql+psycopg2://.
	settings, err := pgx.ParseConfig(regexp.MustCompile(`^(\w+)\+\w+://`).ReplaceAllString(o.URL, "$1://"))
	if err != nil { // which may quote the password
		return nil, errors.New("the database's URL is not valid; write postgresql://USER:PASSWORD@HOST:PORT/DATABASE")
	}
	if settings.ConnectTimeout == 0 {
		settings.ConnectTimeout = connectTimeout
	}
	db := stdlib.OpenDB(*settings)
	db.SetMaxOpenConns(postgresConnections)
	db.SetMaxIdleConns(postgresConnections)
	db.SetConnMaxIdleTime(time.Minute)
	s := &Store{writers: make(chan struct{}, maxWriters), db: db, reads: db, keySource: newKeySource(o)}
	s.chunks = chunkTable{s}
	if err := s.preparePostgres(ctx); err != nil {
		_ = s.Close()
		return nil, fmt.Errorf("opening the database %s on %s: %w", settings.Database, settings.Host, err)
	}
	return s, nil
}

func (s *Store) preparePostgres(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, migrationTimeout)
	defer cancel()
	// The lock lasts as long as the transaction, however that ends.
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if _, err := tx.ExecContext(ctx, `SELECT pg_advisory_xact_lock($1)`, int64(migrationLock)); err != nil {
		return err
	}
	if current, err := s.isCurrent(ctx); current || err != nil {
		return err
	}
	return s.migrate(ctx, goose.DialectPostgres)
}
