package snapshot

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/filesync"
	"github.com/aloft-run/aloft/internal/store"
)

const (
	limit = 8 << 20
	// fewHeaders is more than the archive of a small tree takes without any contents.
	fewHeaders = 64 << 10
	// settleTime lets a file that was just written get a version.
	settleTime = 50 * time.Millisecond
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newStore(t *testing.T) *store.Store {
	state := must(store.Open(t.Context(), t.TempDir()))
	t.Cleanup(func() { _ = state.Close() })
	return state
}

type item struct {
	filesync.Entry
	contents string
}

func read(t *testing.T, source filesync.Source) (items []item, err error) {
	err = source.Walk(t.Context(), nil, func(e filesync.Entry) error {
		if !e.Mode.IsRegular() {
			e.Size = 0
			items = append(items, item{Entry: e})
			return nil
		}
		file := must(source.Open(e.Path))
		defer file.Close()
		contents, err := io.ReadAll(file)
		items = append(items, item{e, string(contents)})
		return err
	})
	return items, err
}

func TestSnapshotsAreTheTreeAsItWas(t *testing.T) {
	state, ctx, dir, random := newStore(t), t.Context(), t.TempDir(), rand.NewChaCha8([32]byte{})
	write := func(name string, size int) {
		contents := make([]byte, size)
		_, _ = random.Read(contents)
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o750), os.WriteFile(path, contents, 0o700)); err != nil {
			t.Fatal(err)
		}
	}
	upload := func() (id string, sent int) {
		time.Sleep(settleTime)
		base := must(FindBase(ctx, state, "ann", "tree"))
		base.MaxBytes = limit
		var archive bytes.Buffer
		if err := must(Prepare(ctx, filesync.Local(dir), base, nil)).Write(&archive, nil); err != nil {
			t.Fatal(err)
		}
		sent = archive.Len()
		id = must(Save(ctx, state, Destination{"ann", "tree", base.ID, limit}, &archive))
		if !reflect.DeepEqual(must(read(t, Open(state, "ann", id))), must(read(t, filesync.Local(dir)))) {
			t.Fatal("the snapshot differs from the tree")
		}
		return id, sent
	}
	for name, size := range map[string]int{
		"a/large": LargeFile + 7, "a/big": 3 << 20, "a.b": 256 << 10, "a/empty": 0, "-": 1, "a/\xff\n\\": 9, strings.Repeat("n", 200): 5,
	} {
		write(name, size)
	}
	if err := os.Symlink("/etc/passwd", filepath.Join(dir, "link")); err != nil {
		t.Fatal(err)
	}
	first, _ := upload()
	original := must(read(t, filesync.Local(dir)))
	if again, sent := upload(); again != first || sent > fewHeaders {
		t.Errorf("an unchanged tree sent %d bytes, and is the snapshot %s and not %s", sent, again, first)
	}
	write("a.b", 10)
	second, sent := upload()
	if sent > fewHeaders {
		t.Errorf("one small change sent %d bytes", sent)
	}
	if _, err := read(t, Open(state, "bob", first)); err == nil {
		t.Error("bob read ann's upload")
	}

	write("a/big", 10)
	upload()
	later := time.Now().AddDate(0, 1, 0)
	if err := errors.Join(state.HoldSnapshot(ctx, "job", "ann", first), state.Reclaim(ctx, later)); err != nil {
		t.Fatal(err)
	}
	if _, err := read(t, Open(state, "ann", second)); err == nil || !reflect.DeepEqual(must(read(t, Open(state, "ann", first))), original) {
		t.Error("pruning must remove all but what is held")
	}
	err := errors.Join(state.ReleaseSnapshots(ctx, "job"), state.Reclaim(ctx, later))
	if err != nil || must(state.UploadedBytes(ctx, "ann")) != 0 {
		t.Errorf("contents are left after the last release (%v)", err)
	}
}

// saveFile uploads a source of one file, and returns what the snapshot holds and the warnings.
func saveFile(t *testing.T, state *store.Store, source filesync.Source) (contents, said string) {
	t.Helper()
	time.Sleep(settleTime)
	base := must(FindBase(t.Context(), state, "ann", "file"))
	base.MaxBytes = limit
	var archive bytes.Buffer
	if err := must(Prepare(t.Context(), source, base, nil)).Write(&archive, func(e event.Event) { said += e.Text }); err != nil {
		t.Fatal(err)
	}
	id := must(Save(t.Context(), state, Destination{"ann", "file", base.ID, limit}, &archive))
	return must(read(t, Open(state, "ann", id)))[0].contents, said
}

func TestAnEditThatKeepsSizeAndTimeIsUploaded(t *testing.T) {
	state, path := newStore(t), filepath.Join(t.TempDir(), "conf")
	for _, want := range []string{"a", "b"} {
		if err := errors.Join(os.WriteFile(path, []byte(want), 0o600), os.Chtimes(path, time.Time{}, time.Unix(1e9, 0))); err != nil {
			t.Fatal(err)
		}
		if got, _ := saveFile(t, state, filesync.Local(path)); got != want {
			t.Errorf("the snapshot holds %q, want %q", got, want)
		}
	}
}

// rewritten calls rewrite between the description of a file and the reading of it.
type rewritten struct {
	filesync.Source
	rewrite func()
}

func (r rewritten) Open(path string) (filesync.File, error) {
	file, err := r.Source.Open(path)
	return rewrittenFile{file, sync.OnceFunc(r.rewrite)}, err
}

type rewrittenFile struct {
	filesync.File
	rewrite func()
}

func (f rewrittenFile) Read(p []byte) (int, error) {
	f.rewrite()
	return f.File.Read(p)
}

func TestAFileThatIsBeingRewrittenIsUploaded(t *testing.T) {
	for _, c := range []struct {
		rewrites int
		want     string
		warns    bool
	}{{1, "1234", false}, {100, "12", true}} {
		path, text, left := filepath.Join(t.TempDir(), "log"), "123456", c.rewrites+1
		shrink := func() {
			if left--; left >= 0 {
				text = text[:len(text)-1]
				must(0, os.WriteFile(path, []byte(text), 0o600))
			}
		}
		shrink()
		got, said := saveFile(t, newStore(t), rewritten{filesync.Local(path), shrink})
		if got != c.want || strings.Contains(said, "kept changing") != c.warns {
			t.Errorf("with %d rewrites, the snapshot holds %q, want %q; said %q", c.rewrites, got, c.want, said)
		}
	}
}

func TestBadArchivesAreRefusedAtTheirHeader(t *testing.T) {
	state, root := newStore(t), tar.Header{Name: "./", Typeflag: tar.TypeDir}
	for says, headers := range map[string][]tar.Header{
		"limit of 8 MiB":   {root, {Name: "a", Size: 1 << 40}},
		"leads out":        {root, {Name: "a/../../b"}},
		"lacks the folder": {root, {Name: "a", Typeflag: tar.TypeSymlink, Linkname: "/"}, {Name: "a/b"}},
		"twice":            {root, {Name: "a"}, {Name: "./a"}},
		"is not a file":    {root, {Name: "a", Typeflag: tar.TypeLink, Linkname: "b"}},
		"lacks its root":   {{Name: "a"}},
		"never had":        {root, {Name: "a"}, {Name: "a", PAXRecords: map[string]string{correctionRecord: "5"}}},
		"earlier upload":   {root, {Name: "a", PAXRecords: map[string]string{unchangedRecord: "5"}}},
	} {
		var archive bytes.Buffer
		w := tar.NewWriter(&archive)
		for _, header := range headers {
			if err := w.WriteHeader(&header); err != nil {
				t.Fatal(err)
			}
		}
		_, err := Save(t.Context(), state, Destination{"ann", "tree", "", limit}, &archive)
		if err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want %s", err, says)
		}
	}
}

// plainArchive is a tar archive of many small files and no versions, in which one file may have a byte more.
func plainArchive(files, longer int) io.Reader {
	var archive bytes.Buffer
	w, random := tar.NewWriter(&archive), rand.NewChaCha8([32]byte{})
	must(0, w.WriteHeader(&tar.Header{Name: "./", Typeflag: tar.TypeDir}))
	for i := range files {
		contents := make([]byte, 4000, 4001)
		_, _ = random.Read(contents)
		if i == longer {
			contents = append(contents, 'x')
		}
		must(0, w.WriteHeader(&tar.Header{Name: fmt.Sprintf("%05d", i), Size: int64(len(contents))}))
		must(w.Write(contents))
	}
	must(0, w.Close())
	return &archive
}

func TestSmallFilesShareChunks(t *testing.T) {
	const files = 5000
	dir, ctx := t.TempDir(), t.Context()
	state := must(store.Connect(ctx, store.Options{Dir: dir, SecretKey: strings.Repeat("k", 32)}))
	defer state.Close()
	to := Destination{"ann", "tree", "", 1 << 30}
	must(Save(ctx, state, to, plainArchive(files, -1)))
	before := must(state.UploadedBytes(ctx, "ann"))
	if chunks := len(must(os.ReadDir(filepath.Join(dir, "blobs")))); chunks > files/100 {
		t.Errorf("%d small files took %d chunks", files, chunks)
	}
	id := must(Save(ctx, state, to, plainArchive(files, 7)))
	if added := must(state.UploadedBytes(ctx, "ann")) - before; added > before/4 {
		t.Errorf("one more byte in %d added %d", before, added)
	}
	if items := must(read(t, Open(state, "ann", id))); len(items) != 1+files || len(items[1+7].contents) != 4001 {
		t.Error("the second snapshot is not the second archive")
	}
}

func TestALostChunkIsAnErrorUntilTheNextUpload(t *testing.T) {
	dir, ctx, path := t.TempDir(), t.Context(), filepath.Join(t.TempDir(), "file")
	state := must(store.Open(ctx, dir))
	defer state.Close()
	want := strings.Repeat("x", 5000)
	must(0, os.WriteFile(path, []byte(want), 0o600))
	saveFile(t, state, filesync.Local(path))
	id := must(FindBase(ctx, state, "ann", "file")).ID
	for _, chunk := range must(filepath.Glob(filepath.Join(dir, "blobs", "*"))) {
		if must(os.Stat(chunk)).Size() > int64(len(want)) { // and so is not the listing
			must(0, os.Remove(chunk))
		}
	}
	if _, err := read(t, Open(state, "ann", id)); err == nil || !strings.Contains(err.Error(), "lost some of its contents") {
		t.Errorf("reading without the chunk: %v", err)
	}
	if got, _ := saveFile(t, state, filesync.Local(path)); got != want {
		t.Errorf("the next upload holds %.20q", got)
	}
}
