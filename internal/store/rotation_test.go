package store

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/wire"
)

const oldKey, newKey = "the-old-key-of-32-characters-each", "the-new-key-of-32-characters-each"

func (d database) with(key, previous string) database {
	d.SecretKey, d.PreviousKey = key, previous
	return d
}

// addSealed writes one of each thing that is sealed, and returns a check that a store can read them all.
func addSealed(t *testing.T, s *Store, name string) func(*Store) error {
	ctx, secret, keys := t.Context(), []byte("secret of "+name), Keys{Client: wire.NewKey()}
	text, data := string(secret), slices.Concat(secret, noise(1, 100<<10))
	work := []byte(toJSON(struct {
		Caller []byte `json:"caller"`
	}{must(s.Seal(CallerPurpose, secret))}))
	cluster := &Cluster{Name: name, ID: name, CloudName: name, LastUse: text, CreationCommand: text, CreationYAML: text}
	job, replica := pendingJob(name, 1), Replica{Service: name, ID: 1}
	job.Name, job.Tasks[0].YAML, job.Values = "sealed:only-in-name", text, []JobValue{{Value: text}}
	check(t, s.CheckKey(ctx), s.AddCluster(ctx, cluster, keys), s.SaveBucket(ctx, Bucket{URI: name, LastUse: text}),
		s.AddRequest(ctx, Request{ID: name}, secret), s.AddJobs(ctx, job, work, ""), s.AddService(ctx, Service{Name: name}))
	must(s.Secret(ctx, name, secret))
	must(s.AddServiceVersion(ctx, name, work))
	must(s.exec(ctx, "adding", `INSERT INTO replicas VALUES ($1, 1, '', '', FALSE, '{}', '')`, name))
	log := LogID{Job: must(s.SubmittedJobs(ctx, name))[0], Epoch: 2}
	check(t, s.SaveLastLog(ctx, replica, secret), s.AppendLog(ctx, log, Chunk{Data: secret}))
	addOldUpload(ctx, s, name, secret)
	_, blob := database{t: t}.upload(s, "u", data)

	return func(s *Store) (err error) {
		defer func() {
			if failure := recover(); failure != nil {
				err = fmt.Errorf("reading %s: %v", name, failure)
			}
		}()
		callerOf := func(work []byte) []byte {
			var fields struct{ Caller []byte }
			must(0, json.Unmarshal(work, &fields))
			return must(s.Unseal(CallerPurpose, fields.Caller))
		}
		c, j := must(s.Cluster(ctx, name)), must(s.Job(ctx, log.Job))
		bucket := must(s.Buckets(ctx))
		for i, got := range [][]byte{
			[]byte(c.LastUse), []byte(c.CreationCommand), []byte(c.CreationYAML), []byte(j.Tasks[0].YAML), []byte(j.Values[0].Value),
			[]byte(bucket[slices.IndexFunc(bucket, func(b Bucket) bool { return b.URI == name })].LastUse),
			must(s.RequestPayload(ctx, name)), must(s.Secret(ctx, name, nil)), must(s.LastLog(ctx, replica)),
			callerOf(must(s.Submission(ctx, name))), callerOf(must(s.ServiceVersions(ctx, name, 0))[0].Spec),
			must(s.LogAfter(ctx, log, 0))[0].Data, must(s.readBlob(ctx, name)),
		} {
			if !bytes.Equal(got, secret) {
				return fmt.Errorf("value %d of %s is %q", i, name, got)
			}
		}
		if !reflect.DeepEqual(must(s.Keys(ctx, c)), keys) || !bytes.Equal(must(s.readBlob(ctx, blob)), data) ||
			string(must(s.UseSnapshot(ctx, "u", name))) != "listing" || j.Name != job.Name {
			return fmt.Errorf("the keys, the upload or the job of %s differ", name)
		}
		return nil
	}
}

// serve acts as a server does about keys, until the returned function is called.
func (d database) serve(name string) (s *Store, stop func()) {
	s = d.connect()
	check(d.t, s.CheckKey(d.t.Context()))
	ctx, cancel := context.WithCancel(d.t.Context())
	var running sync.WaitGroup
	leased := make(chan struct{})
	running.Go(func() {
		_ = s.WithLease(ctx, ServerLease(name), ServerPurpose, func(ctx context.Context) error {
			close(leased)
			return s.FollowKey(ctx, name)
		})
	})
	<-leased
	stop = func() { cancel(); running.Wait() }
	d.t.Cleanup(stop)
	return s, stop
}

func expectError(t *testing.T, err error, want string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func testRotatingBesideServers(t *testing.T, d database) {
	ctx := t.Context()
	old, stopOld := d.with(oldKey, "").serve("old")
	readBefore := addSealed(t, old, "before")
	_, err := old.RotateKey(ctx, 0, nil)
	expectError(t, err, "there is no new key")

	first, _ := d.with(newKey, oldKey).serve("first")
	_, err = first.RotateKey(ctx, 0, nil)
	expectError(t, err, "does not have the new key")
	readMeanwhile := addSealed(t, first, "meanwhile")
	check(t, readMeanwhile(old))
	stopOld()

	second, _ := d.with(newKey, oldKey).serve("second")
	caller, log := must(second.Seal(CallerPurpose, []byte("slow"))), LogID{Job: 9}
	writing, stopWriting := context.WithCancel(ctx)
	var writer sync.WaitGroup
	writer.Go(func() {
		for at := int64(0); writing.Err() == nil; at++ {
			_ = second.AppendLog(writing, log, Chunk{Offset: at, Data: []byte("x")})
			time.Sleep(20 * time.Millisecond)
		}
	})
	done := must(first.RotateKey(ctx, time.Minute, nil))
	stopWriting()
	writer.Wait()
	check(t, second.AddJobs(ctx, pendingJob("slow", 1), []byte(`{"caller":`+toJSON(caller)+`}`), ""))

	after := d.with(newKey, "").connect()
	check(t, after.CheckKey(ctx), readBefore(after), readMeanwhile(after), readBefore(second))
	var slow struct{ Caller []byte }
	check(t, json.Unmarshal(must(after.Submission(ctx, "slow")), &slow))
	must(after.Unseal(CallerPurpose, slow.Caller))
	if len(readLog(t, after, log).Data) == 0 || done.Unreadable > 0 {
		t.Errorf("the log is empty, or something was unreadable: %+v", done)
	}
	expectError(t, d.with(oldKey, "").connect().CheckKey(ctx), "another key")
}

// mortal is a context that ends once it has been asked about so many times, and so ends a rotation at any chosen step.
type mortal struct {
	context.Context //nolint:containedctx // it is one
	mu              sync.Mutex
	left            int
	die             func()
}

func (m *mortal) Done() <-chan struct{} {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.left--; m.left < 0 {
		m.die()
	}
	return m.Context.Done()
}

func testRotatingThroughCrashes(t *testing.T, d database) {
	ctx := t.Context()
	read := addSealed(t, d.with(oldKey, "").connect(), "a")
	var unfinished int
	for steps := 1; ; steps += 1 + steps/4 {
		life, die := context.WithCancel(ctx)
		server := must(Connect(ctx, d.with(newKey, oldKey).Options))
		check(t, server.CheckKey(ctx), read(server))
		_, err := server.RotateKey(&mortal{Context: life, left: steps, die: die}, 0, nil)
		die()
		check(t, server.Close())
		// A server with one key must either refuse to start, or be able to read everything.
		var starts []string
		for _, key := range []string{oldKey, newKey} {
			alone := must(Connect(ctx, d.with(key, "").Options))
			if alone.CheckKey(ctx) == nil {
				starts = append(starts, key)
				check(t, read(alone))
			}
			check(t, alone.Close())
		}
		if len(starts) == 0 {
			unfinished++
		}
		if err == nil {
			if unfinished < 3 || !slices.Equal(starts, []string{newKey}) {
				t.Errorf("after %d crashes in the middle, servers start with %q", unfinished, starts)
			}
			return
		}
	}
}

func TestTheKeyInAFileIsRotated(t *testing.T) {
	d, ctx := database{Options{Dir: t.TempDir(), Concurrent: true}, t}, t.Context()
	server, _ := d.serve("private")
	command := d.connect()
	read := addSealed(t, command, "a")
	must(server.exec(ctx, "damaging", `INSERT INTO secrets VALUES ('damaged', 'AAAA')`))
	done := must(d.connect().RotateKey(ctx, time.Minute, nil))
	keys := strings.Fields(string(must(os.ReadFile(filepath.Join(d.Dir, keyFile)))))
	if len(keys) != 2 || done.Unreadable != 1 {
		t.Fatalf("the file has %d keys after %+v", len(keys), done)
	}
	check(t, read(command), read(server), read(d.with(keys[0], "").connect()))
	if read(d.with(keys[1], "").connect()) == nil {
		t.Error("the previous key still opens everything")
	}

	// A server that was given the key could not read the next one from the file.
	d.with(keys[0], "").serve("given")
	_, err := command.RotateKey(ctx, 0, nil)
	expectError(t, err, "does not have the new key")
}

func TestAServerKeepsItsKeyWhileTheFileIsAway(t *testing.T) {
	d := database{Options{Dir: t.TempDir(), Concurrent: true}, t}
	server, path := d.connect(), filepath.Join(d.Dir, keyFile)
	read := addSealed(t, server, "a")
	check(t, os.Remove(path))
	expectError(t, server.FollowKey(t.Context(), "private"), "reading the secret key")
	check(t, read(server))
	command := d.connect()
	expectError(t, read(command), "reading the secret key")
	if _, err := os.Stat(path); err == nil {
		t.Error("a key was made that opens nothing")
	}

	must(command.Seal("anything", nil)) // this does make one
	expectError(t, server.FollowKey(t.Context(), "private"), "no longer has the secret key")
	check(t, read(server))
}

func TestEveryColumnOfBytesIsResealed(t *testing.T) {
	var missing error
	for _, name := range must(fs.Glob(migrations, "migrations/*")) {
		var table string
		for _, match := range regexp.MustCompile(`TABLE (\w+)|(\w+) +BYTEA`).FindAllStringSubmatch(string(must(migrations.ReadFile(name))), -1) {
			isListed := func(c sealedColumn) bool { return c.table == table && c.column == match[2] }
			if match[1] != "" {
				table = match[1]
			} else if table != "chunks" && !slices.ContainsFunc(sealedColumns(), isListed) {
				missing = errors.Join(missing, fmt.Errorf("sealedColumns lacks %s.%s", table, match[2]))
			}
		}
	}
	check(t, missing)
}
