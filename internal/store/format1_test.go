package store

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/pressly/goose/v3"

	"github.com/aloft-run/aloft/internal/base/errcode"
)

// addOldUpload writes a held snapshot of one blob, both of the same name, as the first release did.
func addOldUpload(ctx context.Context, s *Store, name string, data []byte) {
	must(s.exec(ctx, "adding", `INSERT INTO packs (id, owner_id, size, written_at) VALUES ($1, 'u', $2, 1)`, name, len(data)))
	for seq, block := range slices.Collect(slices.Chunk(data, oldBlockSize)) {
		must(s.exec(ctx, "adding", `INSERT INTO pack_blocks VALUES ($1, $2, $3)`, name, seq,
			must(s.Seal(fmt.Sprintf("block/%s/%d", name, seq), block))))
	}
	must(s.exec(ctx, "adding", `INSERT INTO snapshots (id, owner_id, source, used_at, listing) VALUES ($1, 'u', 'tree', 1, $2)`,
		name, must(s.Seal("snapshot/"+name, []byte("listing")))))
	must(s.exec(ctx, "adding", `INSERT INTO snapshot_packs VALUES ($1, $1)`, name))
	must(0, s.HoldSnapshot(ctx, name, "u", name))
}

// dyingStorage stands for a process that is killed just after it has saved a chunk.
type dyingStorage struct {
	chunkStorage
	die func()
}

func (d *dyingStorage) put(ctx context.Context, id string, sealed []byte) error {
	err := d.chunkStorage.put(ctx, id, sealed)
	d.die()
	return err
}

func testFirstFormatMoves(t *testing.T, d database) {
	s, ctx, data, log := d.connect(), t.Context(), noise(1, 6<<20+5), noise(2, 700_000)
	addOldUpload(ctx, s, "held", data)
	addOldUpload(ctx, s, "expired", noise(3, 1<<20))
	check(t, s.ReleaseSnapshots(ctx, "expired"))
	for at := 0; at < len(log); at += 50_000 {
		must(s.exec(ctx, "adding", insertLogChunk, 0, 0, at, at+50_000, must(s.Seal(LogID{}.purpose(), log[at:at+50_000]))))
	}
	for deaths := 0; ; deaths++ {
		d.expectBlob(s, "held", data)
		if string(must(s.UseSnapshot(ctx, "u", "held"))) != "listing" || !bytes.Equal(readLog(t, s, LogID{}).Data, log) || deaths > 50 {
			t.Fatalf("after %d deaths, the listing or the log differs, or the move makes no progress", deaths)
		}
		life, die := context.WithCancel(ctx)
		server := must(Connect(ctx, d.Options))
		server.chunks = &dyingStorage{chunkStorage: server.chunks, die: func() {
			die()
			_ = server.db.Close() // so that nothing is cleaned up
		}}
		err := server.Reclaim(life, time.Now())
		die()
		_ = server.Close()
		if err == nil {
			if deaths < 3 {
				t.Errorf("the move was interrupted only %d times", deaths)
			}
			break
		}
	}
	d.expectBlob(s, "held", data)
	left := d.count(s, "pack_blocks") + d.count(s, "snapshots WHERE LENGTH(listing) > 0") + d.count(s, "managed_job_logs WHERE pack_id = ''")
	if left > 0 || must(s.UploadedBytes(ctx, "u")) != int64(len(data)+len("listing")) || !bytes.Equal(readLog(t, s, LogID{}).Data, log) {
		t.Errorf("%d rows were not moved, and the uploads take %d bytes", left, must(s.UploadedBytes(ctx, "u")))
	}
}

func testAnOldServerIsWaitedFor(t *testing.T, d database) {
	s, ctx := d.connect(), t.Context()
	addOldUpload(ctx, s, "held", []byte("old"))
	check(t, s.WithLease(ctx, ServerLease("old"), oldServerPurpose, func(ctx context.Context) error {
		if _, err := s.NewBatch(ctx, "u", math.MaxInt64); !errcode.Is(err, errcode.Unavailable) {
			t.Errorf("an upload that the old server could not read: %v", err)
		}
		return errors.Join(appendAll(ctx, s, LogID{}, noise(1, 2*logBlobSize), 100_000), s.Reclaim(ctx, nextMonth()))
	}))
	if len(d.chunks(s)) > 0 {
		t.Error("bytes were moved from under the old server")
	}
	check(t, s.WithLease(ctx, ServerLease("new"), ServerPurpose, func(ctx context.Context) error { return s.Reclaim(ctx, nextMonth()) }))
	if d.count(s, "pack_blocks")+d.count(s, "managed_job_logs WHERE pack_id = ''") > 0 {
		t.Error("nothing moved once the old server had gone")
	}
}

func sqliteDatabase(t *testing.T, format string) database {
	dir := t.TempDir()
	if format == "first" {
		db := must(sql.Open("sqlite", filepath.Join(dir, "state.db")))
		must(must(goose.NewProvider(goose.DialectSQLite3, db, migrationFiles())).UpTo(t.Context(), 7))
		check(t, db.Close())
	}
	return database{Options{Dir: dir, Concurrent: true}, t}
}

// setFree puts a store on a disk that is low under 10 MiB.
func setFree(s *Store, free int64) {
	s.reserve.measure = func(string) (int64, int64, error) { return free, 100 << 20, nil }
}

func TestAMoveWaitsForRoomToFinish(t *testing.T) {
	d, ctx := sqliteDatabase(t, "first"), t.Context()
	s, data := d.connect(), noise(1, 2<<20)
	addOldUpload(ctx, s, "a", data)
	addOldUpload(ctx, s, "b", noise(2, 2<<20))
	must(s.exec(ctx, "adding", insertLogChunk, 0, 0, 0, len(data), must(s.Seal(LogID{}.purpose(), data))))
	check(t, s.copyOldBlob(ctx, oldBlob{"a", "u", 1 << 20})) // as an interrupted move leaves it
	setFree(s, 15<<20)                                       // which leaves nothing for the rewrite
	if err := s.Reclaim(ctx, time.Now()); err == nil || d.storedBytes(s) > 0 || must(s.HasSpaceToReclaim(ctx, time.Now(), -1)) {
		t.Errorf("a move that cannot finish holds %d bytes, or asks for a server (%v)", d.storedBytes(s), err)
	}
	setFree(s, 18<<20)
	for _, step := range []func(context.Context) error{s.moveToChunks, s.shrink} {
		if !must(s.HasSpaceToReclaim(ctx, time.Now(), -1)) {
			t.Error("a move that can go on asks for no server")
		}
		check(t, step(ctx))
	}
	d.expectBlob(s, "a", data)
	if size := must(os.Stat(filepath.Join(d.Dir, "state.db"))).Size(); size > 1<<20 || must(s.HasSpaceToReclaim(ctx, time.Now(), -1)) {
		t.Errorf("state.db has %d bytes after the move, or asks for a server", size)
	}
}

func testAFailedCopyIsRemoved(t *testing.T, d database) {
	s, ctx := d.connect(), t.Context()
	addOldUpload(ctx, s, "held", noise(1, 3<<20))
	must(s.exec(ctx, "damaging", `UPDATE pack_blocks SET data = 'x' WHERE seq = 11`))
	if err := s.Reclaim(ctx, time.Now()); err == nil || d.storedBytes(s) > 100 || d.count(s, "pack_blocks") != 12 {
		t.Errorf("the copy keeps %d bytes, and the upload %d blocks (%v)", d.storedBytes(s), d.count(s, "pack_blocks"), err)
	}
}

func TestShrinkingWaitsForNoReader(t *testing.T) {
	d, ctx := sqliteDatabase(t, "current"), t.Context()
	s := d.connect()
	addOldUpload(ctx, s, "held", noise(1, 2<<20))
	reader := must(s.reads.QueryContext(ctx, `SELECT seq FROM pack_blocks`))
	defer reader.Close()
	reader.Next()
	must(s.exec(ctx, "making a wait endless", `PRAGMA busy_timeout = 2000000000`))
	check(t, s.Reclaim(ctx, time.Now()), reader.Err())
}

func TestTheDatabaseFileShrinks(t *testing.T) {
	for _, format := range []string{"first", "current"} {
		d, ctx := sqliteDatabase(t, format), t.Context()
		s, path := d.connect(), filepath.Join(d.Dir, "state.db")
		for round := range 2 {
			addOldUpload(ctx, s, fmt.Sprint(round), noise(1, 10<<20))
			check(t, s.Reclaim(ctx, time.Now()))
			check(t, s.AddJobEvent(ctx, 1, "the next write cuts the write-ahead log"))
			if size, wal := must(os.Stat(path)).Size(), must(os.Stat(path+"-wal")).Size(); size > 1<<20 || wal > maxIdleWAL {
				t.Errorf("a file of the %s format has %d bytes, and its log %d, after round %d", format, size, wal, round)
			}
			var mode int
			check(t, s.db.QueryRowContext(ctx, `PRAGMA auto_vacuum`).Scan(&mode))
			if mode != 2 {
				t.Errorf("a file of the %s format would be rewritten each time: auto_vacuum is %d", format, mode)
			}
		}
	}
}
