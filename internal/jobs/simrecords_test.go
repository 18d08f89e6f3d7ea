package jobs_test

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/deadline"
	"github.com/aloft-run/aloft/internal/jobs"
	"github.com/aloft-run/aloft/internal/store"
)

// database is what a world keeps its records in: the real store, memory, or both.
type database interface {
	jobs.HoldRecords
	jobs.SightingRecords
	AddJobs(ctx context.Context, j store.ManagedJob, payload []byte, requestID string) error
	SubmittedJobs(ctx context.Context, submission string) ([]int, error)
	// Job may return a record that others share.
	Job(ctx context.Context, id int) (*store.ManagedJob, error)
	OpenJobs(ctx context.Context, serverOwner string) ([]store.OpenJob, error)
	ClaimJob(ctx context.Context, id int) (*store.ManagedJob, error)
	SaveJob(ctx context.Context, j *store.ManagedJob, epoch int) error
	CheckJob(ctx context.Context, id, epoch int) error
	CancelJob(ctx context.Context, id int, how store.Cancellation) error
	AppendLog(ctx context.Context, id store.LogID, chunk store.Chunk) error
	LogSize(ctx context.Context, id store.LogID) (int64, error)
}

// memory is a database that is far quicker than SQLite. A record is never changed once it is in there.
type memory struct {
	mu        sync.Mutex
	jobs      []*store.ManagedJob
	logs      map[store.LogID][]byte
	sightings map[string][]store.Sighting
}

func newMemory() *memory {
	return &memory{logs: map[store.LogID][]byte{}, sightings: map[string][]store.Sighting{}}
}

// clone goes by reflection, so that it needs no change when a record gets a field.
func clone(j *store.ManagedJob) *store.ManagedJob {
	unshare(reflect.ValueOf(&j).Elem())
	return j
}

func unshare(v reflect.Value) {
	switch kind := v.Kind(); {
	case kind == reflect.Pointer && v.IsNil(), kind == reflect.Slice && v.Len() == 0:
	case kind == reflect.Struct:
		for _, i := range sharedFields(v.Type()) {
			unshare(v.Field(i))
		}
	case kind == reflect.Pointer:
		own := reflect.New(v.Type().Elem())
		own.Elem().Set(v.Elem())
		v.Set(own)
		unshare(own.Elem())
	case kind == reflect.Slice:
		own := reflect.MakeSlice(v.Type(), v.Len(), v.Len())
		reflect.Copy(own, v)
		v.Set(own)
		for i := range v.Len() {
			unshare(v.Index(i))
		}
	case kind == reflect.Map, kind == reflect.Interface:
		panic("unshare cannot yet copy a " + v.Type().String())
	}
}

var knownSharedFields sync.Map

// sharedFields lists the fields of a struct that a plain copy leaves shared.
func sharedFields(t reflect.Type) (indexes []int) {
	if known, ok := knownSharedFields.Load(t); ok {
		return known.([]int)
	}
	for field := range t.Fields() {
		kind := field.Type.Kind()
		isShared := slices.Contains([]reflect.Kind{reflect.Pointer, reflect.Slice, reflect.Map, reflect.Interface}, kind)
		if field.IsExported() && (isShared || kind == reflect.Struct && len(sharedFields(field.Type)) > 0) {
			indexes = append(indexes, field.Index[0])
		}
	}
	knownSharedFields.Store(t, indexes)
	return indexes
}

func (m *memory) insert(j store.ManagedJob) {
	j.ID = len(m.jobs) + 1
	m.jobs = append(m.jobs, clone(&j))
}

func (m *memory) AddJobs(_ context.Context, j store.ManagedJob, _ []byte, _ string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for j.Rank = 0; j.Rank < j.NumJobs; j.Rank++ {
		m.insert(j)
	}
	return nil
}

func (m *memory) AddRun(_ context.Context, schedule *store.ManagedJob, run store.ManagedJob) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if now := m.jobs[schedule.ID-1]; now.Epoch != schedule.Epoch || now.Cancel != nil {
		return store.ErrStale
	}
	m.insert(run)
	schedule.Schedule.Runs = append(slices.Clip(schedule.Schedule.Runs), len(m.jobs))
	m.jobs[schedule.ID-1] = clone(schedule)
	return nil
}

func (m *memory) SubmittedJobs(_ context.Context, submission string) (ids []int, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, j := range m.jobs {
		if j.Submission == submission {
			ids = append(ids, j.ID)
		}
	}
	return ids, nil
}

func (m *memory) Job(_ context.Context, id int) (*store.ManagedJob, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if id > len(m.jobs) {
		return nil, store.ErrNotFound
	}
	return m.jobs[id-1], nil
}

func (m *memory) JobSummariesIn(_ context.Context, ranges store.IDRanges) (found []store.JobSummary, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, r := range ranges {
		for _, j := range m.jobs[r.First-1 : r.Last] {
			found = append(found, store.JobSummary{
				ID: j.ID, Name: j.Name, Status: j.Status(), IsSchedule: j.Schedule != nil, IsOpen: j.Done.IsZero(),
			})
		}
	}
	slices.Reverse(found)
	return found, nil
}

func (m *memory) OpenJobs(_ context.Context, serverOwner string) (open []store.OpenJob, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, j := range m.jobs {
		if j.Done.IsZero() && j.ServerOwner == serverOwner {
			open = append(open, store.OpenJob{ID: j.ID, Cancel: j.Cancel})
		}
	}
	slices.SortStableFunc(open, func(a, b store.OpenJob) int { return m.jobs[b.ID-1].Priority - m.jobs[a.ID-1].Priority })
	return open, nil
}

func (m *memory) ClaimJob(_ context.Context, id int) (*store.ManagedJob, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	j := *m.jobs[id-1]
	if !j.Done.IsZero() {
		return nil, store.ErrNotFound
	}
	j.Epoch++
	m.jobs[id-1] = &j
	return clone(&j), nil
}

func (m *memory) SaveJob(_ context.Context, j *store.ManagedJob, epoch int) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	before := m.jobs[j.ID-1]
	if before.Epoch != epoch {
		return store.ErrStale
	}
	j = clone(j)
	j.Cancel, m.jobs[j.ID-1] = before.Cancel, j
	return nil
}

func (m *memory) CheckJob(_ context.Context, id, epoch int) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.jobs[id-1].Epoch != epoch {
		return store.ErrStale
	}
	return nil
}

func (m *memory) CancelJob(_ context.Context, id int, how store.Cancellation) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if j := *m.jobs[id-1]; j.Done.IsZero() && j.Cancel == nil {
		j.Cancel, m.jobs[id-1] = &how, &j
	}
	return nil
}

// AppendLog leaves zeros in a gap, which no log that is checked may have.
func (m *memory) AppendLog(_ context.Context, id store.LogID, chunk store.Chunk) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	log := append(m.logs[id], make([]byte, max(0, int(chunk.End())-len(m.logs[id])))...) //nolint:gocritic // it is put back below
	copy(log[chunk.Offset:], chunk.Data)
	m.logs[id] = log
	return nil
}

func (m *memory) LogSize(_ context.Context, id store.LogID) (int64, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return int64(len(m.logs[id])), nil
}

func (m *memory) logOf(job *store.ManagedJob, task int) (text string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, a := range job.Tasks[task].Attempts {
		text += string(m.logs[store.LogID{Job: job.ID, Epoch: a.Epoch}])
	}
	return text
}

func (m *memory) AddSighting(_ context.Context, owner string, seen store.Sighting) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	seen.At, seen.Startup = seen.At.Truncate(time.Millisecond), seen.Startup.Truncate(time.Millisecond)
	slot := func(s store.Sighting) int64 { return s.At.UnixMilli() / deadline.TryEvery.Milliseconds() }
	isAlike := func(s store.Sighting) bool {
		return s.Key == seen.Key && s.Outcome == seen.Outcome && slot(s) == slot(seen)
	}
	m.sightings[owner] = append(slices.DeleteFunc(m.sightings[owner], isAlike), seen)
	slices.SortFunc(m.sightings[owner], func(a, b store.Sighting) int {
		return cmp.Or(a.At.Compare(b.At), cmp.Compare(a.Outcome, b.Outcome), cmp.Compare(a.Key, b.Key))
	})
	return nil
}

func (m *memory) Sightings(_ context.Context, owner string, since time.Time) ([]store.Sighting, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	isOlder := func(s store.Sighting) bool { return s.At.Before(since.Truncate(time.Millisecond)) }
	return slices.DeleteFunc(append([]store.Sighting(nil), m.sightings[owner]...), isOlder), nil
}
