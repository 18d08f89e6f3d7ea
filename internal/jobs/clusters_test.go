package jobs

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
)

// reaper is a provider that only terminates.
type reaper struct {
	provider.Provider
	err        error
	terminated []string
}

func (*reaper) Traits() provider.Traits { return provider.Traits{Name: "reaper"} }

func (r *reaper) Terminate(_ context.Context, ref provider.Ref, _ event.Sink) error {
	if r.err == nil {
		r.terminated = append(r.terminated, ref.Name)
	}
	return r.err
}

// oneManager is Submissions that has the same manager, or the same error, for every task.
type oneManager struct {
	Submissions
	manager *cluster.Manager
	err     error
}

func (s oneManager) Manager(context.Context, *store.ManagedJob, int) (*cluster.Manager, error) {
	return s.manager, s.err
}

func TestRemoveSucceedsOnlyOnceTheTasksOwnClusterIsGone(t *testing.T) {
	unreadable, stuck := &RefusedError{store.JobFailedController, errors.New("damaged")}, errors.New("stuck")
	for name, test := range map[string]struct {
		// The one cluster on record is named train-7, unless this says.
		cluster, managedBy          string
		placed                      bool
		submission, provider, fence error
		want                        error
		terminated                  string
	}{
		"its own":                                 {managedBy: "job 7", terminated: "train-7"},
		"its own, under another name":             {cluster: "job-7-0-abc", managedBy: "job 7", terminated: "job-7-0-abc"},
		"a user's of the same name":               {},
		"another job's":                           {managedBy: "job 70"},
		"the provider fails":                      {managedBy: "job 7", provider: stuck, want: stuck},
		"another controller has the job":          {managedBy: "job 7", fence: store.ErrStale, want: store.ErrStale},
		"unreadable, and never launched":          {submission: unreadable},
		"unreadable, after an interrupted launch": {managedBy: "job 7", submission: unreadable, want: unreadable},
		"unreadable, once placed":                 {placed: true, submission: unreadable, want: unreadable},
	} {
		t.Run(name, func(t *testing.T) {
			state, err := store.Open(t.Context(), t.TempDir())
			if err != nil {
				t.Fatal(err)
			}
			defer state.Close()
			record := &store.Cluster{Name: cmp.Or(test.cluster, "train-7"), ID: "1", ManagedBy: test.managedBy}
			record.Offer.Provider = "reaper"
			if err := state.AddCluster(t.Context(), record, store.Keys{}); err != nil {
				t.Fatal(err)
			}
			cloud := &reaper{err: test.provider}
			manager := &cluster.Manager{Store: state, Providers: []provider.Provider{cloud}, Config: &config.Config{}}
			o := AttemptSpec{
				Job:   &store.ManagedJob{ID: 7, Submission: "abc", Tasks: []store.JobTask{{Name: "train"}}},
				Fence: func(context.Context) error { return test.fence },
			}
			if test.placed {
				o.Attempt.Placement = &store.Placement{}
			}
			err = Clusters{Store: state, Submissions: oneManager{manager: manager, err: test.submission}}.Remove(t.Context(), o, nil)
			if got := strings.Join(cloud.terminated, " "); !errors.Is(err, test.want) || got != test.terminated {
				t.Errorf("it terminated %q, and returned %v", got, err)
			}
			if _, err := state.Cluster(t.Context(), record.Name); errors.Is(err, store.ErrNotFound) != (test.terminated != "") {
				t.Errorf("looking for the record gives %v", err)
			}
		})
	}
}

func (s oneManager) Authorise(context.Context, *store.ManagedJob, int) error {
	return refused(errors.New("its owner is disabled"))
}

func TestAJobThatMayNoLongerRunLeavesNoCluster(t *testing.T) {
	state, err := store.Open(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer state.Close()
	left := &store.Cluster{Name: "train-7", ID: "1", ManagedBy: "job 7", StatusReason: "waiting in its provider's queue"}
	left.Offer.Provider = "reaper"
	if err := state.AddCluster(t.Context(), left, store.Keys{}); err != nil {
		t.Fatal(err)
	}
	cloud := &reaper{}
	manager := &cluster.Manager{Store: state, Providers: []provider.Provider{cloud}, Config: &config.Config{}}
	attempt := AttemptSpec{Job: &store.ManagedJob{ID: 7, Tasks: []store.JobTask{{Name: "train"}}}}
	queued, err := Clusters{Store: state, Submissions: oneManager{manager: manager}}.TakeUp(t.Context(), attempt, nil)
	if queued != nil || err != nil || len(cloud.terminated) != 1 {
		t.Errorf("it terminated %q, and returned %v, %v", cloud.terminated, queued, err)
	}
}
