package store

import (
	"bytes"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func nextMonth() time.Time { return time.Now().AddDate(0, 1, 0) }

// upload saves a snapshot of one blob, whose listing is the word "listing".
func upload(ctx context.Context, s *Store, ownerID string, room int64, data []byte) (snapshotID, blobID string, err error) {
	batch := must(s.NewBatch(ctx, ownerID, room))
	defer batch.Close(ctx)
	if blobID, err = batch.addBlob(ctx, data); err != nil {
		return "", "", err
	}
	snapshotID, err = batch.AddSnapshot(ctx, Snapshot{Source: "tree", Listing: []byte("listing"), Blobs: []string{blobID}})
	return snapshotID, blobID, err
}

func (d database) upload(s *Store, ownerID string, data []byte) (snapshotID, blobID string) {
	snapshotID, blobID, err := upload(d.t.Context(), s, ownerID, math.MaxInt64, data)
	check(d.t, err)
	return snapshotID, blobID
}

// chunks returns every stored chunk, as a thief of the disk would see it.
func (d database) chunks(s *Store) (sealed [][]byte) {
	for _, path := range must(filepath.Glob(filepath.Join(d.Dir, "blobs", "*"))) {
		sealed = append(sealed, must(os.ReadFile(path)))
	}
	return append(sealed, must(collect(d.t.Context(), s, "reading", column[[]byte], `SELECT data FROM chunks`))...)
}

func (d database) storedBytes(s *Store) int { return len(slices.Concat(d.chunks(s)...)) }

func (d database) count(s *Store, from string) int {
	return must(one(d.t.Context(), s, "counting", column[int], `SELECT COUNT(*) FROM `+from))
}

func (d database) expectBlob(s *Store, id string, want []byte) {
	d.t.Helper()
	if got, err := s.readBlob(d.t.Context(), id); !bytes.Equal(got, want) {
		d.t.Errorf("a blob of %d bytes reads back differently, as %d bytes (%v)", len(want), len(got), err)
	}
}

func (d database) expectNothingStored(s *Store) {
	d.t.Helper()
	if stored, rows := d.storedBytes(s), d.count(s, "packs")+d.count(s, "pack_chunks")+d.count(s, "snapshot_packs"); stored+rows > 0 {
		d.t.Errorf("%d bytes and %d rows are left", stored, rows)
	}
}

func testSnapshots(t *testing.T, d database) {
	s, ctx, tomorrow := d.connect(), t.Context(), time.Now().AddDate(0, 0, 1)
	held, heldBlob := d.upload(s, "u", []byte("held"))
	replaced, _ := d.upload(s, "u", []byte("replaced"))
	must(s.exec(ctx, "ageing", `UPDATE snapshots SET used_at = used_at - 1`))
	latest, _ := d.upload(s, "u", []byte("latest"))
	check(t, s.HoldSnapshot(ctx, "job", "u", held), s.HoldSnapshot(ctx, "job", "u", held))
	if must(s.HasSpaceToReclaim(ctx, time.Now(), 0)) || !must(s.HasSpaceToReclaim(ctx, tomorrow, -1)) {
		t.Error("the replaced snapshot must expire, but not at once")
	}
	check(t, s.Reclaim(ctx, tomorrow))
	if _, err := s.UseSnapshot(ctx, "u", replaced); !errors.Is(err, ErrNotFound) || must(s.LatestSnapshot(ctx, "u", "tree")) != latest {
		t.Errorf("the latest snapshot must stay, and the replaced one go (%v)", err)
	}
	if must(s.UploadedBytes(ctx, "u")) != int64(len("held"+"latest"+"listing")) || must(s.HasSpaceToReclaim(ctx, tomorrow, 0)) {
		t.Error("the replaced snapshot still takes space")
	}
	if !errors.Is(s.HoldSnapshot(ctx, "job", "other", latest), ErrNotFound) {
		t.Error("another user held a snapshot")
	}
	check(t, s.Reclaim(ctx, nextMonth()))
	d.expectBlob(d.connect(), heldBlob, []byte("held"))
	check(t, s.ReleaseSnapshots(ctx, "job"), s.Reclaim(ctx, nextMonth()))
	d.expectNothingStored(s)
}

func testAnEditAddsLittle(t *testing.T, d database) {
	d.SecretKey = strings.Repeat("k", 32) // which decides the cuts
	s, data := d.connect(), noise(1, 24<<20)
	d.upload(s, "u", data)
	changed := slices.Clone(data)
	changed[9<<20]++
	for name, edited := range map[string][]byte{"a changed byte": changed, "an inserted byte": slices.Insert(data, 5, 'x')} {
		before := d.storedBytes(s)
		_, blob := d.upload(s, "u", edited)
		if added := d.storedBytes(s) - before; added == 0 || added > 5<<20 {
			t.Errorf("%s added %d bytes", name, added)
		}
		d.expectBlob(s, blob, edited)
	}
}

func testOwnersShareNothing(t *testing.T, d database) {
	s, secret := d.connect(), []byte("the unreleased model")
	d.upload(s, "ann", secret)
	before := d.storedBytes(s)
	if _, _, err := upload(t.Context(), s, "bob", 0, secret); !errors.Is(err, ErrOverQuota) {
		t.Errorf("bob's quota showed that ann has the same file: %v", err)
	}
	d.upload(s, "bob", secret)
	if d.storedBytes(s) != 2*before || bytes.Contains(slices.Concat(d.chunks(s)...), secret) {
		t.Error("a chunk is shared between owners, or is not encrypted")
	}
}

func testQuota(t *testing.T, d database) {
	s, data := d.connect(), noise(1, 6<<20)
	if _, _, err := upload(t.Context(), s, "u", 3<<20, data); !errors.Is(err, ErrOverQuota) {
		t.Errorf("past the quota: %v", err)
	}
	d.expectNothingStored(s)
	d.upload(s, "u", data)
	if _, _, err := upload(t.Context(), s, "u", 0, data); err != nil {
		t.Errorf("what is already stored needs no room: %v", err)
	}
}

func testUnfinishedUploads(t *testing.T, d database) {
	s, ctx := d.connect(), t.Context()
	slow, killed := must(s.NewBatch(ctx, "u", math.MaxInt64)), must(s.NewBatch(ctx, "u", math.MaxInt64))
	early, lost := must(slow.addBlob(ctx, []byte("early"))), must(killed.addBlob(ctx, []byte("lost")))
	must(s.exec(ctx, "ageing", `UPDATE packs SET written_at = 1`))
	late := must(slow.addBlob(ctx, []byte("late")))
	if !must(s.HasSpaceToReclaim(ctx, time.Now(), -1)) {
		t.Error("the killed upload asks for no server")
	}
	// A chunk that nothing refers to is what a crash leaves between dropping a blob and removing its chunks.
	check(t, s.chunks.put(ctx, strings.Repeat("0", 64), []byte("orphan")), d.connect().Reclaim(ctx, time.Now()))
	if len(d.chunks(s)) != 2 || must(s.HasSpaceToReclaim(ctx, time.Now(), -1)) {
		t.Errorf("%d chunks are left of the slow upload's 2, or it asks for a server", len(d.chunks(s)))
	}
	must(slow.AddSnapshot(ctx, Snapshot{Listing: []byte("l"), Blobs: []string{early, late}}))
	d.expectBlob(s, early, []byte("early"))
	if _, err := killed.AddSnapshot(ctx, Snapshot{Listing: []byte("l"), Blobs: []string{lost}}); !errors.Is(err, errBlobExpired) {
		t.Errorf("a snapshot of a blob that is gone: %v", err)
	}
}

// testUploadsBesideReclaiming has servers write a chunk again just as it becomes garbage, while another sweeps without a pause.
func testUploadsBesideReclaiming(t *testing.T, d database) {
	ctx, stop := context.WithCancel(t.Context())
	var sweeper, uploaders sync.WaitGroup
	sweeper.Go(func() {
		for s := d.connect(); ctx.Err() == nil; {
			if err := s.Reclaim(t.Context(), time.Now()); err != nil {
				t.Error(err)
				return
			}
		}
	})
	for range 2 {
		s := d.connect()
		uploaders.Go(func() {
			for range 100 {
				batch := must(s.NewBatch(ctx, "u", math.MaxInt64))
				d.expectBlob(s, must(batch.addBlob(ctx, []byte("same"))), []byte("same"))
				batch.Close(ctx)
			}
		})
	}
	uploaders.Wait()
	stop()
	sweeper.Wait()
}

// readLog returns a log from its first kept byte, and where that is.
func readLog(t *testing.T, s *Store, id LogID) (log Chunk) {
	for {
		chunks := must(s.LogAfter(t.Context(), id, log.End()))
		if len(chunks) == 0 {
			return log
		}
		for _, chunk := range chunks {
			if len(log.Data) == 0 {
				log.Offset = chunk.Offset
			}
			log.Data = append(log.Data, chunk.Data[log.End()-chunk.Offset:]...)
		}
	}
}

func appendAll(ctx context.Context, s *Store, id LogID, data []byte, piece int) (err error) {
	for at := 0; at < len(data) && err == nil; at += piece {
		err = s.AppendLog(ctx, id, Chunk{Offset: int64(at), Data: data[at:min(at+piece, len(data))]})
	}
	return err
}

func testLogsInBlobs(t *testing.T, d database) {
	s, ctx, id, data := d.connect(), t.Context(), LogID{Job: 1}, noise(1, 4*logBlobSize+50_000)
	check(t, s.AddJobs(ctx, ManagedJob{Submission: "s", NumJobs: 1, Tasks: []JobTask{{}}}, nil, ""),
		appendAll(ctx, s, LogID{Job: 2}, data[:2000], 20), s.Reclaim(ctx, time.Now()))
	if len(d.chunks(s)) > 0 {
		t.Error("a short log took a chunk")
	}
	check(t, appendAll(ctx, s, id, data, 2000), s.Reclaim(ctx, time.Now()))
	inRows := func() int { return d.count(s, `managed_job_logs WHERE job_id = 1 AND pack_id = ''`) * 2000 }
	if blobs := d.count(s, "packs"); blobs != 4 || inRows() == 0 || inRows() > 50_000 || !bytes.Equal(readLog(t, s, id).Data, data) {
		t.Errorf("the running job's log is in %d blobs and %d bytes of rows, or reads back differently", blobs, inRows())
	}
	must(s.exec(ctx, "ending the job", `UPDATE managed_jobs SET done_at = 1`))
	check(t, s.Reclaim(ctx, nextMonth()), s.TrimLog(ctx, id, 2*logBlobSize+2000))
	kept := readLog(t, s, id)
	if inRows() > 0 || kept.Offset == 0 || !bytes.Equal(kept.Data, data[kept.Offset:]) || d.storedBytes(s) > len(kept.Data)+1000 {
		t.Errorf("the trimmed log starts at %d, and takes %d bytes and %d in rows", kept.Offset, d.storedBytes(s), inRows())
	}
	if !must(s.HasSpaceToReclaim(ctx, time.Now(), 0)) || must(s.HasSpaceToReclaim(ctx, time.Now(), -1)) {
		t.Error("the log must expire unless it is kept for ever")
	}
	check(t, s.PruneJobLogs(ctx, time.Now()), s.Reclaim(ctx, time.Now()))
	d.expectNothingStored(s)
}

func testTwoWritersOfALog(t *testing.T, d database) {
	data := noise(1, 5*logBlobSize)
	var writers sync.WaitGroup
	for _, piece := range []int{7001, 30_000} {
		s := d.connect()
		writers.Go(func() { must(0, appendAll(t.Context(), s, LogID{}, data, piece)) })
	}
	writers.Wait()
	s := d.connect()
	check(t, s.Reclaim(t.Context(), nextMonth()))
	if !bytes.Equal(readLog(t, s, LogID{}).Data, data) {
		t.Error("the log reads back differently")
	}
}
