package store

import (
	"context"
	"errors"
	"os/exec"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/wire"
)

// database is an empty one, to which a test connects as often as it likes.
type database struct {
	Options
	t *testing.T
}

func (d database) connect() *Store {
	s := must(Connect(d.t.Context(), d.Options))
	d.t.Cleanup(func() { _ = s.Close() })
	return s
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func TestOnBothDatabases(t *testing.T) {
	run := func(t *testing.T, empty func(*testing.T) Options) {
		for name, test := range map[string]func(*testing.T, database){
			"records": testRecords, "leases": testLeases, "contention": testContention, "secrets": testSecrets,
			"accounts": testAccounts, "requests": testRequests, "volumes and costs": testVolumesAndCosts,
			"failures": testFailures, "shutting out": testShuttingOut, "logs of many attempts": testLogsOfManyAttempts,
			"snapshots": testSnapshots, "an edit": testAnEditAddsLittle, "owners": testOwnersShareNothing, "quota": testQuota,
			"unfinished uploads": testUnfinishedUploads, "uploads beside reclaiming": testUploadsBesideReclaiming,
			"logs in blobs": testLogsInBlobs, "two writers of a log": testTwoWritersOfALog,
			"runs of a schedule": testRunsOfASchedule, "retries": testRetries, "many ranges": testManyRanges, "readings": testReadings,
			"a job's token": testAJobsTokenBeginsWithItsJob, "rotating": testRotatingBesideServers,
			"rotating through crashes": testRotatingThroughCrashes,
			"the first format":         testFirstFormatMoves, "an old server": testAnOldServerIsWaitedFor, "a failed copy": testAFailedCopyIsRemoved,
		} {
			t.Run(name, func(t *testing.T) { test(t, database{empty(t), t}) })
		}
	}
	t.Run("SQLite", func(t *testing.T) {
		run(t, func(t *testing.T) Options { return Options{Dir: t.TempDir(), Concurrent: true} })
	})
	t.Run("PostgreSQL", func(t *testing.T) {
		newDatabase := testenv.Postgres(t)
		run(t, func(t *testing.T) Options { return Options{URL: newDatabase(t), SecretKey: strings.Repeat("k", 32)} })
	})
}

func testRecords(t *testing.T, d database) {
	s, ctx := d.connect(), t.Context()
	want := &Cluster{
		Name: "a", ID: "1", CloudName: "a-1", OwnerID: "o", Workspace: "w", Status: Up, EverUp: true, Launched: time.UnixMilli(5),
		Updated: time.UnixMilli(1 << 42),
		LastUse: `x'); --`, Offer: provider.Offer{Place: provider.Place{Provider: "p", Scope: "s"}, CPUs: 0.5},
		Request: provider.Request{NumNodes: 1, Autostop: &task.Autostop{Down: true}}, Nodes: []provider.Node{{ID: "n", Devices: []string{"0"}}},
	}
	// An update from a stale copy must not take the job counter back.
	check(t, s.AddCluster(ctx, want, Keys{}), s.RecordJob(ctx, want, 9, ""), s.UpdateCluster(ctx, want))
	want.LastJobID = 9
	if got := must(d.connect().Cluster(ctx, "a")); !reflect.DeepEqual(got, want) || !must(s.CloudNameTaken(ctx, "a-1")) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	check(t, s.AddEvent(ctx, want, event.Event{Time: time.Now(), Text: "a\x00\xff"}), s.PruneEvents(ctx), s.RemoveCluster(ctx, want))
	if history := must(s.Events(ctx, "a")); len(history) != 1 || history[0].Text != "a\ufffd\ufffd" || must(s.EventsOwner(ctx, "a")) != "o" {
		t.Errorf("the history is %+v", history)
	}
}

func testLeases(t *testing.T, d database) {
	mine, other := d.connect(), d.connect()
	take := func() error {
		return other.WithLease(t.Context(), "c", "down", func(context.Context) error { return nil })
	}
	change := func(column string, value any) {
		must(mine.db.ExecContext(t.Context(), `UPDATE leases SET `+column+` = $1`, value))
	}
	dead := exec.CommandContext(t.Context(), "true")
	check(t, dead.Run())

	for name, test := range map[string]struct {
		meanwhile func()
		free      bool
	}{
		"a live holder":                  {func() {}, false},
		"a dead holder":                  {func() { change("pid", dead.Process.Pid) }, true},
		"a holder on another machine":    {func() { change("pid", dead.Process.Pid); change("machine", "elsewhere") }, false},
		"a holder that stopped renewing": {func() { change("expires_at", 0) }, true},
	} {
		err := mine.WithLease(t.Context(), "c", "launch", func(context.Context) error {
			test.meanwhile()
			return take()
		})
		if held, ok := errors.AsType[*HeldError](err); test.free && err != nil || !test.free && (!ok || held.Purpose != "launch") {
			t.Errorf("with %s: %v", name, err)
		}
		if err := take(); err != nil {
			t.Errorf("after %s: %v", name, err)
		}
	}

	err := mine.WithLease(t.Context(), "c", "launch", func(ctx context.Context) error {
		change("expires_at", 0)
		check(t, take())
		<-ctx.Done()
		return context.Cause(ctx)
	})
	if !errors.Is(err, ErrLeaseLost) {
		t.Errorf("a holder that was replaced got %v", err)
	}
}

// testContention has several processes meet an empty database at once, and then fight for one lease.
func testContention(t *testing.T, d database) {
	var holders, turns atomic.Int32
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			s := d.connect()
			for range 25 {
				_ = s.WithLease(t.Context(), "c", "launch", func(context.Context) error {
					turns.Add(1)
					if holders.Add(1) > 1 {
						t.Error("two hold the lease")
					}
					time.Sleep(time.Millisecond)
					holders.Add(-1)
					return nil
				})
			}
		})
	}
	all.Wait()
	if turns.Load() == 0 {
		t.Error("nobody got the lease")
	}
}

func testSecrets(t *testing.T, d database) {
	s, ctx := d.connect(), t.Context()
	a, b, keys := &Cluster{Name: "a", ID: "1", CloudName: "a"}, &Cluster{Name: "b", ID: "2", CloudName: "b"}, Keys{Client: wire.NewKey()}
	check(t, s.CheckKey(ctx), s.AddCluster(ctx, a, keys), s.AddCluster(ctx, b, Keys{}))
	must(s.Secret(ctx, "seed", []byte("first")))
	if got := must(d.connect().Keys(ctx, a)); !reflect.DeepEqual(got, keys) ||
		string(must(s.Secret(ctx, "seed", []byte("second")))) != "first" {
		t.Error("a secret has changed")
	}
	must(s.db.ExecContext(ctx, `UPDATE clusters SET keys = (SELECT keys FROM clusters WHERE name = 'a')`))
	if _, err := s.Keys(ctx, b); err == nil {
		t.Error("one cluster's keys opened as another's")
	}
	d.SecretKey = strings.Repeat("x", 32)
	_, err := d.connect().Keys(ctx, a)
	if wrong := d.connect().CheckKey(ctx); err == nil || wrong == nil || !strings.Contains(wrong.Error(), SecretKeyVar) {
		t.Errorf("with another key: %v, and %v", err, wrong)
	}
}

func testAccounts(t *testing.T, d database) {
	s, ctx := d.connect(), t.Context()
	ann := User{ID: "1", Name: "ann", Role: "user", Created: time.UnixMilli(7)}
	check(t, s.AddUser(ctx, ann), s.AddUser(ctx, User{ID: "2", Name: "bot", Service: true}), s.BindSubject(ctx, "1", "sub"),
		s.SetWorkspace(ctx, "1", "w"))
	for _, err := range []error{
		s.AddUser(ctx, User{ID: "3", Name: "ann"}), s.BindSubject(ctx, "1", "other"), s.BindSubject(ctx, "2", "other"),
	} {
		if !errors.Is(err, ErrTaken) {
			t.Errorf("got %v", err)
		}
	}
	ann.Subject, ann.Workspace = "sub", "w"
	check(t, s.AddToken(ctx, Token{ID: "live", User: ann}, "h1"),
		s.AddToken(ctx, Token{ID: "old", User: ann, Expires: time.UnixMilli(1)}, "h2"),
		s.AddToken(ctx, Token{ID: "revoked", User: ann}, "h3"), s.RevokeToken(ctx, "revoked"), s.RecordTokenUse(ctx, "live"))
	if all := must(s.Tokens(ctx, "")); len(all) != 1 || !reflect.DeepEqual(all[0], must(s.Token(ctx, "h1"))) ||
		all[0].User != ann || len(must(s.Tokens(ctx, "2"))) != 0 {
		t.Errorf("the live tokens are %+v", all)
	}
	check(t, s.PruneTokens(ctx), s.SetUserAccess(ctx, "1", "viewer", true))
	if _, err := s.Token(ctx, "h1"); !errors.Is(err, ErrNotFound) || !must(s.User(ctx, "1")).Disabled {
		t.Error("ann was not shut out")
	}
	for i, name := range []string{"ann", "bot", "ann"} {
		check(t, s.AddAuditEntry(ctx, AuditEntry{Time: time.Unix(int64(i+1), 0), UserName: name}))
	}
	if latest := must(s.AuditTrail(ctx, "ann", time.Time{}, 5)); len(latest) != 2 ||
		must(s.AuditTrail(ctx, "", latest[0].Time, 1))[0].UserName != "bot" {
		t.Errorf("ann's trail is %+v", latest)
	}
}

func testRequests(t *testing.T, d database) {
	s, ctx := d.connect(), t.Context()
	request := Request{ID: "r", UserID: "u", Server: "one", Targets: []string{"c"}}
	check(t, s.AddRequest(ctx, request, []byte("order")), s.StartRequest(ctx, "r", "one"),
		s.AddRequestEvent(ctx, "r", event.Event{Text: "a"}), s.AddRequestEvent(ctx, "r", event.Event{Text: "b"}))
	if rest := must(s.RequestEvents(ctx, "r", 1)); len(rest) != 1 || rest[0].Text != "b" ||
		!errors.Is(s.AddRequest(ctx, request, nil), ErrTaken) {
		t.Errorf("the events after the first are %+v", rest)
	}
	moved := must(s.MoveRequests(ctx, must(s.BusyServers(ctx))[0], "two"))
	check(t, s.EndRequest(ctx, "r", "one", RequestFailed, nil), s.CancelRequest(ctx, "r", ""))
	if len(moved) != 1 || moved[0].Attempts != 1 || string(must(s.RequestPayload(ctx, "r"))) != "order" ||
		must(s.OpenRequests(ctx, "u")) != 1 {
		t.Errorf("a server ended a request that had been taken from it: %+v", moved)
	}
	if len(must(s.CancelledRequests(ctx, "two"))) != 1 || !errors.Is(s.StartRequest(ctx, "r", "two"), ErrNotFound) {
		t.Error("a cancelled request could start")
	}
	check(t, s.PruneRequests(ctx, time.Now().Add(time.Hour)), s.EndRequest(ctx, "r", "two", RequestCancelled, []byte("outcome")))
	if len(must(s.Requests(ctx, "u", false))) != 0 || len(must(s.Requests(ctx, "", true))) != 1 ||
		string(must(s.RequestPayload(ctx, "r"))) != "outcome" {
		t.Error("the request did not end")
	}
	check(t, s.PruneRequests(ctx, time.Now().Add(time.Hour)))
	if len(must(s.Requests(ctx, "", true)))+len(must(s.RequestEvents(ctx, "r", 0))) != 0 {
		t.Error("the request was not pruned")
	}
}

func testVolumesAndCosts(t *testing.T, d database) {
	s, ctx := d.connect(), t.Context()
	c, volume := &Cluster{Name: "a", ID: "1"}, Volume{OwnerID: "u", Created: time.Now()}
	volume.Name = "v"
	check(t, s.AddVolume(ctx, volume), s.RecordVolumeUse(ctx, "v"),
		s.StartUsage(ctx, c, time.UnixMilli(1000)), s.StartUsage(ctx, c, time.UnixMilli(2000)), s.EndUsage(ctx, c, time.UnixMilli(3000)))
	if spans := must(s.Usages(ctx, time.UnixMilli(1))); len(spans) != 1 || spans[0].Duration(time.Now()) != 2*time.Second ||
		must(s.Volume(ctx, "v")).LastUse.IsZero() {
		t.Errorf("the spans are %+v", spans)
	}
}
