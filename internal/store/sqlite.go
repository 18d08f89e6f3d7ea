package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/pressly/goose/v3"
	"modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"github.com/aloft-run/aloft/internal/base/diskspace"
	"github.com/aloft-run/aloft/internal/base/filelock"
	"github.com/aloft-run/aloft/internal/blobs"
)

const (
	busyTimeout   = 30 * time.Second
	sqliteReaders = 4
	// maxIdleWAL is the size to which the write-ahead log is cut when it starts over.
	maxIdleWAL = 8 << 20
)

func openSQLite(ctx context.Context, o Options) (*Store, error) {
	if err := os.MkdirAll(o.Dir, 0o700); err != nil {
		return nil, fmt.Errorf("making aloft's folder (ALOFT_HOME can name another): %w", err)
	}
	room := &reserve{dir: o.Dir, measure: diskspace.Free}
	room.prepare()
	s, err := openSQLiteLocking(ctx, o, "normal")
	if IsFull(err) && !o.Concurrent {
		// A process that keeps the database to itself needs no shared-memory file, and so can read it with no room at all.
		s, err = openSQLiteLocking(ctx, o, "exclusive")
	}
	if err == nil {
		s.reserve = room
	}
	return s, err
}

func openSQLiteLocking(ctx context.Context, o Options, mode string) (*Store, error) {
	path := filepath.Join(o.Dir, "state.db")
	options := url.Values{
		"_pragma": {
			fmt.Sprintf("busy_timeout(%d)", busyTimeout.Milliseconds()), "locking_mode(" + mode + ")", "synchronous(normal)",
			fmt.Sprintf("journal_size_limit(%d)", maxIdleWAL),
		},
		"_txlock": {"immediate"},
	}
	pool := func(size int) *sql.DB {
		db, _ := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: options.Encode()}).String()) // the driver is linked in
		db.SetMaxOpenConns(size)
		db.SetMaxIdleConns(size)
		return db
	}
	// One writer at a time is all that SQLite allows.
	s := &Store{db: pool(1), writers: make(chan struct{}, maxWriters), keySource: newKeySource(o)}
	s.reads, s.chunks = s.db, chunkFiles{s, blobs.Folder(filepath.Join(o.Dir, "blobs"))}
	if o.Concurrent {
		s.reads = pool(sqliteReaders)
	}
	if err := s.prepareSQLite(ctx, path); err != nil {
		_ = s.Close()
		return nil, WithRemedy(fmt.Errorf("opening %s: %w", path, err))
	}
	return s, nil
}

func (s *Store) prepareSQLite(ctx context.Context, path string) error {
	if _, err := os.Stat(path); err == nil {
		if current, err := s.isCurrent(ctx); current || err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, busyTimeout)
	defer cancel()
	lock, err := filelock.Acquire(ctx, path+".lock")
	if err != nil {
		return err
	}
	defer lock.Close()
	// SQLite gives its other files the mode of this one.
	if file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		_ = file.Close()
	}
	// auto_vacuum lets a new file shrink. It does nothing to a file that already has tables.
	if _, err := s.db.ExecContext(ctx, `PRAGMA auto_vacuum = incremental; PRAGMA journal_mode = wal`); err != nil {
		return err
	}
	return s.migrate(ctx, goose.DialectSQLite3)
}

// WithRemedy adds the remedy to an error that comes from SQLite's file.
func WithRemedy(err error) error {
	cause, ok := errors.AsType[*sqlite.Error](err)
	if !ok {
		return err
	}
	var remedy string
	switch cause.Code() & 0xff { // the rest is detail
	case codes.SQLITE_CORRUPT, codes.SQLITE_NOTADB:
		remedy = "; state.db is damaged, so move it aside and run `aloft status --discover`"
	case codes.SQLITE_FULL, codes.SQLITE_IOERR, codes.SQLITE_CANTOPEN:
		remedy = "; most likely the disk is full or read-only, so free some space and keep state.db as it is"
	}
	if strings.Contains(err.Error(), remedy) {
		return err
	}
	return fmt.Errorf("%w%s", err, remedy)
}
