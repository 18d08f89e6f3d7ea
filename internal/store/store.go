// Package store holds all of aloft's SQL, in a dialect that SQLite and PostgreSQL share.
package store

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"sync/atomic"

	"github.com/pressly/goose/v3"
)

//go:embed migrations/*.sql
var migrations embed.FS

// ErrNotFound means that there is no such record.
var ErrNotFound = errors.New("no such record")

// Store is the state of one user, or of a team's servers.
type Store struct {
	// reads is the same as db, except in a server on SQLite, where it is a pool that need not wait for the one writer.
	db, reads *sql.DB
	// writers holds a token for each write that is under way, or is waiting for a connection.
	writers chan struct{}
	// reserve is nil for PostgreSQL, whose disk is another machine's.
	reserve *reserve
	// keySource supplies the keys of sealed values.
	keySource keySource

	chunks chunkStorage
	// oldServersGone is set once no server of the first release uses the database.
	oldServersGone atomic.Bool

	mu   sync.Mutex
	keys *keyring
}

// Options says where the state is.
type Options struct {
	// Dir holds the SQLite database, unless URL names a PostgreSQL one.
	Dir, URL string
	// SecretKey seals secrets. For SQLite it defaults to one that is kept in Dir.
	SecretKey string
	// PreviousKey is the key that SecretKey is to replace. It stays in use until RotateKey has run.
	PreviousKey string
	// Concurrent is for a process that serves many callers at once.
	Concurrent bool
}

// Open opens the SQLite database in dir, creating or migrating it as needed.
func Open(ctx context.Context, dir string) (*Store, error) { return Connect(ctx, Options{Dir: dir}) }

// Connect opens a database, creating or migrating it as needed.
func Connect(ctx context.Context, o Options) (*Store, error) {
	open := openSQLite
	if o.URL != "" {
		open = openPostgres
	}
	s, err := open(ctx, o)
	if err != nil || o.PreviousKey == "" {
		return s, err
	}
	if _, err := s.refreshKeyring(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func migrationFiles() fs.FS {
	files, _ := fs.Sub(migrations, "migrations") // the name is valid
	return files
}

// Schema is the number of the latest migration. A program with a lower number cannot open what this one has written.
func Schema() int64 {
	known, _ := fs.ReadDir(migrationFiles(), ".")
	latest, _ := goose.NumericComponent(known[len(known)-1].Name()) // goose refuses a file that has no number
	return latest
}

// isCurrent reports whether the database has had every migration.
func (s *Store) isCurrent(ctx context.Context) (bool, error) {
	latest := Schema()
	var version int64
	// It fails on a database that was never migrated, which is version 0.
	_ = s.db.QueryRowContext(ctx, `SELECT MAX(version_id) FROM goose_db_version`).Scan(&version)
	if version > latest {
		return false, errors.New("a newer aloft has written it; upgrade this one")
	}
	return version == latest, nil
}

// migrate needs its caller to keep other processes out.
func (s *Store) migrate(ctx context.Context, dialect goose.Dialect) error {
	migrator, err := goose.NewProvider(dialect, s.db, migrationFiles())
	if err == nil {
		_, err = migrator.Up(ctx)
	}
	if err != nil {
		return fmt.Errorf("migrating: %w", err)
	}
	return nil
}

// Ping reports whether the database answers.
func (s *Store) Ping(ctx context.Context) error { return s.reads.PingContext(ctx) }

// Close closes the database.
func (s *Store) Close() error {
	err := errors.Join(s.reads.Close(), s.db.Close())
	if s.reserve != nil && s.reserve.used.Load() {
		s.reserve.fill() // before whatever filled the disk takes the room
	}
	return err
}
