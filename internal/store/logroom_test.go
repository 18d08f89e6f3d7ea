package store

import "testing"

func testLogsOfManyAttempts(t *testing.T, d database) {
	s, ctx := d.connect(), t.Context()
	const attempts, size = 6, 256 << 20
	for epoch := range attempts {
		// Only the offsets are large.
		must(s.exec(ctx, "faking a log", insertLogChunk, 1, epoch, 0, size/2, []byte{}))
		must(s.exec(ctx, "faking a log", insertLogChunk, 1, epoch, size/2, size, []byte{}))
	}
	check(t, s.AppendLog(ctx, LogID{1, attempts}, Chunk{Data: []byte("next")}))
	for epoch := range attempts {
		start := must(one(ctx, s, "reading", column[int64], `SELECT MIN(start_at) FROM managed_job_logs WHERE epoch = $1`, epoch))
		if trimmed := start > 0; trimmed != (epoch < 2) {
			t.Errorf("the log of attempt %d starts at %d", epoch, start)
		}
	}
}

func TestALowDiskTrimsAsMuchAsIsAdded(t *testing.T) {
	const stored, piece = 3 << 20, 8000
	s, ctx, data := sqliteDatabase(t, "current").connect(), t.Context(), noise(1, stored+1<<20)
	check(t, appendAll(ctx, s, LogID{}, data[:stored], 64<<10), s.Reclaim(ctx, nextMonth()))
	setFree(s, 9<<20)
	for at := stored; at+piece <= len(data); at += piece {
		check(t, s.AppendLog(ctx, LogID{}, Chunk{Offset: int64(at), Data: data[at : at+piece]}))
		trimmed := must(one(ctx, s, "reading", column[int], `SELECT MIN(start_at) FROM managed_job_logs`))
		if added := at + piece - stored; trimmed > added+logBlobSize || trimmed < added-2*logBlobSize {
			t.Fatalf("%d bytes were trimmed for %d added", trimmed, added)
		}
	}
}
