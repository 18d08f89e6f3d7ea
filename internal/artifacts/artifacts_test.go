package artifacts_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/aloft-run/aloft/internal/agent/collect"
	"github.com/aloft-run/aloft/internal/artifacts"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/snapshot"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/wire"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// newTree writes files into a new folder. Contents that start with "→" make a link.
func newTree(t *testing.T, files map[string]string) string {
	root := t.TempDir()
	for name, contents := range files {
		path := filepath.Join(root, name)
		check(os.MkdirAll(filepath.Dir(path), 0o755))
		if target, isLink := strings.CutPrefix(contents, "→"); isLink {
			check(os.Symlink(target, path))
		} else {
			check(os.WriteFile(path, []byte(contents), 0o644))
		}
	}
	return root
}

// describe lists a folder's files and links, in the form NAME=CONTENTS.
func describe(root string) string {
	var all []string
	check(filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		name := must(filepath.Rel(root, path))
		if target, notLink := os.Readlink(path); notLink == nil {
			all = append(all, name+"→"+target)
		} else if err == nil && !entry.IsDir() {
			all = append(all, fmt.Sprintf("%s=%.8s", name, must(os.ReadFile(path))))
		}
		return err
	}))
	return strings.Join(all, " ")
}

func noise(size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(data) // never fails
	return string(data)
}

// node is the agent's side, on a home folder. Its stream breaks after cutAfter bytes, unless that is 0.
func node(t *testing.T, home string, cutAfter int64) artifacts.Node {
	return func(req wire.ArtifactsRequest, read func(io.Reader) error) (wire.ArtifactsResult, error) {
		var archive bytes.Buffer
		folders := map[wire.ArtifactBase]string{wire.InWorkdir: home + "/sky_workdir", wire.InHome: home, wire.InRoot: home + "/root"}
		result := must(collect.Write(t.Context(), &archive, req, folders))
		if cutAfter > 0 {
			return result, read(io.MultiReader(io.LimitReader(&archive, cutAfter), iotest.ErrReader(errors.New("cut"))))
		}
		return result, read(&archive)
	}
}

type bench struct {
	*testing.T
	state *store.Store
}

func newBench(t *testing.T, o store.Options) bench {
	state := must(store.Connect(t.Context(), o))
	t.Cleanup(func() { _ = state.Close() })
	return bench{t, state}
}

// keep adds a job, lets add gather its artifacts, and records it as done.
func (b bench) keep(limits artifacts.Limits, patterns string, add func(*artifacts.Collection)) *store.ManagedJob {
	ctx, submission := b.Context(), fmt.Sprint(rand.Int())
	record := store.ManagedJob{Submission: submission, NumJobs: 1, OwnerID: "ada", Tasks: make([]store.JobTask, 1)}
	check(b.state.AddJobs(ctx, record, []byte("{}"), ""))
	job := must(b.state.Job(ctx, must(b.state.SubmittedJobs(ctx, submission))[0]))
	c := must(artifacts.NewCollection(ctx, b.state, job, wire.ArtifactsRequest{Patterns: strings.Fields(patterns)}, limits))
	defer c.Close(ctx)
	add(c)
	job.Tasks[0].Artifacts, job.Done = must(c.Save(ctx, 0)), time.Now()
	check(b.state.SaveJob(ctx, job, job.Epoch))
	return job
}

func (b bench) from(homes ...string) func(*artifacts.Collection) {
	return func(c *artifacts.Collection) {
		for index, home := range homes {
			check(c.AddNode(b.Context(), index, node(b.T, home, 0)))
		}
	}
}

func (b bench) fetch(job *store.ManagedJob, path string) string {
	var archive bytes.Buffer
	check(must(artifacts.Select(must(artifacts.List(b.Context(), b.state, job)), path)).WriteArchive(&archive))
	folder := b.TempDir()
	must(artifacts.Extract(&archive, artifacts.Destination{Folder: folder}, nil))
	return folder
}

var roomy = artifacts.Limits{PerTask: 1 << 30}

func TestWhatIsNamedComesBack(t *testing.T) {
	b := newBench(t, store.Options{Dir: t.TempDir()})
	head := newTree(t, map[string]string{
		"sky_workdir/out/a.json": "a", "sky_workdir/out/empty": "", "sky_workdir/out/latest": "→a.json", "sky_workdir/code.py": "no",
		"sky_workdir/runs/1/m.pt": "one", "sky_workdir/runs/2/deep/m.pt": "two", "sky_workdir/runs/2/skip.txt": "no",
		"sky_workdir/odd[1]": "odd", "sky_workdir/best": "→runs/1", "logs/l": "home", "root/tmp/t": "tmp", "sky_workdir/out/\xff": "raw",
	})
	check(syscall.Mkfifo(head+"/sky_workdir/out/pipe", 0o600))
	worker := newTree(t, map[string]string{"sky_workdir/shard": "w"})
	job := b.keep(roomy, "out ~/sky_workdir/out/a.json runs/**/*.pt odd[1] best ~/logs /tmp/t shard absent", b.from(head, worker))
	if kept := job.Tasks[0].Artifacts; kept.Files != 11 || !slices.Equal(kept.LeftOut, []string{"the job wrote nothing at absent"}) {
		t.Errorf("kept %+v", kept)
	}
	for path, want := range map[string]string{
		"": "_worker1/shard=w best/m.pt=one home/logs/l=home odd[1]=odd out/a.json=a out/empty= out/latest→a.json out/\xff=raw " +
			"runs/1/m.pt=one runs/2/deep/m.pt=two tmp/t=tmp",
		"out/a.json": "a.json=a", "runs/2": "2/deep/m.pt=two", "runs/2/.": "deep/m.pt=two", "runs/**/m.pt": "1/m.pt=one 2/deep/m.pt=two",
		"~/logs": "logs/l=home", "/tmp/t": "t=tmp", "odd[1]": "odd[1]=odd", "ou": "", "../out": "",
	} {
		if got := describe(b.fetch(job, path)); got != want {
			t.Errorf("%q gives %q, want %q", path, got, want)
		}
	}
}

func TestAVariablesValueInAPatternStandsForItself(t *testing.T) {
	b := newBench(t, store.Options{Dir: t.TempDir()})
	for _, value := range []string{"[64,64]", "{a:1,b:2}", "[", `a\b`, "2*3"} {
		files := map[string]string{"sky_workdir/runs/6/other.pt": "no"}
		for _, name := range []string{"runs/$V/a.pt", "m-$V-1.json", "$V.txt"} {
			files["sky_workdir/"+strings.ReplaceAll(name, "$V", value)] = "x"
		}
		written := task.Task{Envs: map[string]string{"V": value}, Artifacts: []string{"runs/$V/*.pt", "m-${V}-*.json", "$V.txt"}}
		job := b.keep(roomy, strings.Join(written.ArtifactPatterns(), " "), b.from(newTree(t, files)))
		if kept := job.Tasks[0].Artifacts; kept.Files != 3 || kept.LeftOut != nil {
			t.Errorf("%s: kept %+v", value, kept)
		}
	}
}

func TestAFetchFollowsTheLinksThatWouldBreak(t *testing.T) {
	b := newBench(t, store.Options{Dir: t.TempDir()})
	job := b.keep(roomy, ".", b.from(newTree(t, map[string]string{
		"sky_workdir/ck/9/m.pt": "nine", "sky_workdir/ck/9/same": "→m.pt", "sky_workdir/ck/latest": "→9", "sky_workdir/ck/best": "→latest/m.pt",
		"sky_workdir/ck/loop": "→loop", "sky_workdir/ck/far": "→/etc/hostname", "sky_workdir/export/m.pt": "→../ck/9/m.pt",
	})))
	for path, want := range map[string]string{
		"ck/best": "best=nine", "ck/b*": "best=nine", "ck/latest": "latest/m.pt=nine latest/same→m.pt", "ck/latest/.": "m.pt=nine same→m.pt",
		"ck/latest/m.pt": "m.pt=nine", "export": "export/m.pt=nine",
	} {
		if got := describe(b.fetch(job, path)); got != want {
			t.Errorf("%q gives %q, want %q", path, got, want)
		}
	}
	for _, path := range []string{"ck/loop", "ck/far"} {
		if _, err := artifacts.Select(must(artifacts.List(t.Context(), b.state, job)), path); !errcode.Is(err, errcode.NotFound) {
			t.Errorf("%s: got %v", path, err)
		}
	}
}

func TestLimitsCostTheLargestFilesAndSaySo(t *testing.T) {
	b := newBench(t, store.Options{Dir: t.TempDir()})
	limits := artifacts.Limits{PerTask: 5000, PerUser: 7000, Key: "the.key"}
	head := newTree(t, map[string]string{"sky_workdir/a-big": noise(4990), "sky_workdir/mid": noise(3000), "sky_workdir/z": "metrics"})
	worker := newTree(t, map[string]string{"sky_workdir/shard": noise(2001), "sky_workdir/note": "n"})
	first := b.keep(limits, ".", b.from(head, worker)).Tasks[0].Artifacts
	want := []string{
		`4.9 KiB left out, past the limit of 4.9 KiB for a task (the.key): "a-big"`,
		`2.0 KiB left out, past the limit of 4.9 KiB for a task (the.key): "_worker1/shard"`,
	}
	if first.Bytes != 3008 || !slices.Equal(first.LeftOut, want) {
		t.Errorf("kept %+v", first)
	}
	second := b.keep(limits, "a-big z", b.from(head)).Tasks[0].Artifacts
	if second.Files != 1 || len(second.LeftOut) != 1 || !strings.Contains(second.LeftOut[0], "for all of one user's jobs") {
		t.Errorf("kept %+v", second)
	}

	b.keep(artifacts.Limits{PerTask: 10}, "mid", func(c *artifacts.Collection) {
		err := c.AddNode(t.Context(), 0, func(req wire.ArtifactsRequest, read func(io.Reader) error) (wire.ArtifactsResult, error) {
			req.MaxBytes = 1 << 20
			return node(t, head, 0)(req, read)
		})
		if err == nil {
			t.Error("a node that ignored the limit was believed")
		}
	})
}

func TestABrokenCopyKeepsWholeFilesAndCanBeRepeated(t *testing.T) {
	b := newBench(t, store.Options{Dir: t.TempDir()})
	large := noise(snapshot.LargeFile + 1)
	home := newTree(t, map[string]string{"sky_workdir/a-large": large, "sky_workdir/z": "small"})
	cut := func(c *artifacts.Collection) {
		if c.AddNode(t.Context(), 0, node(t, home, 3<<20)) == nil {
			t.Fatal("the cut went unnoticed")
		}
	}
	if got := describe(b.fetch(b.keep(roomy, ".", cut), "")); got != "z=small" {
		t.Errorf("after a cut there is %q", got)
	}
	job := b.keep(roomy, ".", func(c *artifacts.Collection) {
		cut(c)
		b.from(home)(c)
	})
	fetched := string(must(os.ReadFile(b.fetch(job, "") + "/a-large")))
	if kept := job.Tasks[0].Artifacts; kept.Files != 2 || kept.LeftOut != nil || fetched != large {
		t.Errorf("after a repeat there is %+v", kept)
	}
}

func TestArtifactsExpireWithTheLogsAndGiveTheirSpaceBack(t *testing.T) {
	for name, options := range map[string]func(*testing.T) store.Options{
		"SQLite": func(t *testing.T) store.Options { return store.Options{Dir: t.TempDir()} },
		"PostgreSQL": func(t *testing.T) store.Options {
			return store.Options{Dir: t.TempDir(), URL: testenv.Postgres(t)(t), SecretKey: strings.Repeat("k", 32)}
		},
	} {
		t.Run(name, func(t *testing.T) {
			o, ctx := options(t), t.Context()
			b := newBench(t, o)
			home := newTree(t, map[string]string{"sky_workdir/same": "plain text " + noise(1<<20)})
			old := b.keep(roomy, "same", b.from(home))
			old.Done = time.Now().Add(-48 * time.Hour)
			check(b.state.SaveJob(ctx, old, old.Epoch))
			recent := b.keep(roomy, "same", b.from(home))
			chunks := filepath.Join(o.Dir, "blobs")
			if used := must(b.state.UploadedBytes(ctx, "ada")); used != 0 {
				t.Errorf("artifacts take %d bytes of their owner's room for uploads", used)
			}

			expire := func(retention time.Duration) {
				if !must(b.state.HasSpaceToReclaim(ctx, time.Now(), retention)) {
					t.Error("no server would be started to free the space")
				}
				check(b.state.PruneJobLogs(ctx, time.Now().Add(-retention)))
				check(b.state.Reclaim(ctx, time.Now()))
			}
			check(b.state.Reclaim(ctx, time.Now().Add(365*24*time.Hour))) // far past the life of an upload
			expire(24 * time.Hour)
			if _, err := artifacts.List(ctx, b.state, old); !errcode.Is(err, errcode.NotFound) {
				t.Errorf("listing expired artifacts: %v", err)
			}
			if got := describe(b.fetch(recent, "")); got != "same=plain te" {
				t.Errorf("the job that shared their chunks has %q", got)
			}
			if o.URL == "" && strings.Contains(describe(chunks), "plain") {
				t.Error("a chunk is not encrypted")
			}
			expire(0)
			if used := must(b.state.UploadedBytes(ctx, "artifacts/ada")); used != 0 || o.URL == "" && describe(chunks) != "" {
				t.Errorf("%d bytes are left", used)
			}
		})
	}
}

// archiveOf takes entries of the form NAME, NAME/, NAME→TARGET and NAME⇒TARGET, which is a hard link.
func archiveOf(entries ...string) io.Reader {
	var data bytes.Buffer
	w := tar.NewWriter(&data)
	for _, entry := range entries {
		header := &tar.Header{Name: entry, Typeflag: tar.TypeReg, Mode: 0o4755, Size: 3}
		if name, target, ok := strings.Cut(entry, "→"); ok {
			header = &tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: target}
		} else if name, target, ok := strings.Cut(entry, "⇒"); ok {
			header = &tar.Header{Name: name, Typeflag: tar.TypeLink, Linkname: target}
		} else if strings.HasSuffix(entry, "/") {
			header = &tar.Header{Name: entry, Typeflag: tar.TypeDir}
		}
		check(w.WriteHeader(header))
		must(w.Write([]byte("new")[:header.Size]))
	}
	check(w.Close())
	return &data
}

func TestNoArchiveWritesOutsideItsDestination(t *testing.T) {
	for _, to := range []artifacts.Destination{{Folder: "top/dest"}, {Folder: "top", Inside: "dest"}, {Folder: "top", Rename: "dest"}} {
		for _, entries := range []string{
			"../victim", "a/../../victim", "ROOT/top/victim", "up→.. up/victim", "abs→ROOT/top abs/victim", "hard⇒../victim hard",
			"here→. there→here/.. there/victim", "d/ d/up→.. d/up/../victim", "old-file", "old-folder/victim", "old-folder/ old-folder/victim",
			"x/old-file", "x/old-folder/victim", "x→victim x",
		} {
			root := newTree(t, map[string]string{"top/victim": "safe", "top/dest/old-file": "→../victim", "top/dest/old-folder": "→.."})
			at := to
			at.Folder = filepath.Join(root, to.Folder)
			_, _ = artifacts.Extract(archiveOf(strings.Fields(strings.ReplaceAll(entries, "ROOT", root))...), at, nil) // it may refuse, or skip
			check(os.RemoveAll(root + "/top/dest"))
			if got := describe(root); got != "top/victim=safe" {
				t.Errorf("%s into %+v leaves %q", entries, to, got)
			}
		}
	}
}

func TestAFetchThatIsCutLeavesNoHalfFile(t *testing.T) {
	folder := newTree(t, map[string]string{"model": "old"})
	if _, err := artifacts.Extract(io.LimitReader(archiveOf("model"), 513), artifacts.Destination{Folder: folder}, nil); err == nil {
		t.Error("the cut went unnoticed")
	}
	if got := describe(folder); got != "model=old" {
		t.Errorf("it left %q", got)
	}
}

func TestNoLinkLeadsOutByWayOfAnother(t *testing.T) {
	folder := t.TempDir()
	must(artifacts.Extract(archiveOf("d/", "d/top→..", "out→d/top/.."), artifacts.Destination{Folder: folder}, nil))
	if got := describe(folder); got != "d/top→.." {
		t.Errorf("it left %q", got)
	}
}
