// Package store holds all of aloft's SQL.
package store

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/pressly/goose/v3"
	_ "modernc.org/sqlite" // the driver

	"github.com/aloft-run/aloft/internal/filelock"
)

//go:embed migrations/*.sql
var migrations embed.FS

const busyTimeout = 30 * time.Second

// ErrNotFound means that there is no such record.
var ErrNotFound = errors.New("no such record")

// Store is the state of one user, or one server.
type Store struct {
	db *sql.DB
}

// Open opens the SQLite database in dir, creating or migrating it as needed.
func Open(ctx context.Context, dir string) (*Store, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("making aloft's folder (ALOFT_HOME can name another): %w", err)
	}
	path := filepath.Join(dir, "state.db")
	options := url.Values{
		"_pragma": {fmt.Sprintf("busy_timeout(%d)", busyTimeout.Milliseconds()), "synchronous(normal)"},
		"_txlock": {"immediate"},
	}
	db, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: options.Encode()}).String())
	if err != nil {
		return nil, fmt.Errorf("opening %s: %w", path, err)
	}
	db.SetMaxOpenConns(1) // one writer at a time is all that SQLite allows
	s := &Store{db: db}
	if err := s.migrate(ctx, path); err != nil {
		_ = db.Close()
		return nil, fmt.Errorf("opening %s: %w", path, err)
	}
	return s, nil
}

func (s *Store) migrate(ctx context.Context, path string) error {
	files, _ := fs.Sub(migrations, "migrations") // the name is valid
	known, _ := fs.ReadDir(files, ".")
	var version int
	if _, err := os.Stat(path); err == nil {
		// It fails on a database that was never migrated, which is version 0.
		_ = s.db.QueryRowContext(ctx, `SELECT MAX(version_id) FROM goose_db_version`).Scan(&version)
	}
	switch {
	case version == len(known):
		return nil
	case version > len(known):
		return errors.New("a newer aloft has written it; upgrade this one")
	}

	ctx, cancel := context.WithTimeout(ctx, busyTimeout)
	defer cancel()
	lock, err := filelock.Acquire(ctx, path+".lock")
	if err != nil {
		return err
	}
	defer lock.Close()
	// It holds keys. SQLite gives its other files the mode of this one.
	if file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		_ = file.Close()
	}
	if _, err := s.db.ExecContext(ctx, `PRAGMA journal_mode = wal`); err != nil {
		return fmt.Errorf("%w; if the file is damaged, move it aside and run `aloft status --discover`", err)
	}
	migrator, err := goose.NewProvider(goose.DialectSQLite3, s.db, files)
	if err == nil {
		_, err = migrator.Up(ctx)
	}
	if err != nil {
		return fmt.Errorf("migrating: %w", err)
	}
	return nil
}

// Close closes the database.
func (s *Store) Close() error { return s.db.Close() }

func (s *Store) exec(ctx context.Context, doing, query string, args ...any) (rows int64, err error) {
	result, err := s.db.ExecContext(ctx, query, args...)
	if err == nil {
		rows, err = result.RowsAffected()
	}
	if err != nil {
		return 0, fmt.Errorf("%s: %w", doing, err)
	}
	return rows, nil
}

// collect runs a query and scans each of its rows.
func collect[T any](ctx context.Context, s *Store, doing string, scan func(*sql.Rows) (T, error), query string, args ...any) ([]T, error) {
	rows, err := s.db.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", doing, err)
	}
	defer rows.Close()
	var all []T
	for rows.Next() {
		one, err := scan(rows)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", doing, err)
		}
		all = append(all, one)
	}
	if err := rows.Err(); err != nil {
		return nil, fmt.Errorf("%s: %w", doing, err)
	}
	return all, nil
}
