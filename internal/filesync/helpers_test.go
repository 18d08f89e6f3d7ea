package filesync

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/aloft-run/aloft/internal/base/event"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type failer interface {
	Helper()
	Fatalf(string, ...any)
}

func must(t failer, errs ...error) {
	t.Helper()
	for _, err := range errs {
		if err != nil {
			t.Fatalf("%v", err)
		}
	}
}

// plant makes a tree. A name that ends in a slash is a folder, and contents that start with -> a link.
func plant(t failer, root string, files map[string]string) string {
	t.Helper()
	for name, contents := range files {
		path := filepath.Join(root, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		if target, isLink := strings.CutPrefix(contents, "->"); isLink {
			must(t, os.Symlink(target, path))
		} else if strings.HasSuffix(name, "/") {
			must(t, os.MkdirAll(path, 0o755))
		} else {
			must(t, os.WriteFile(path, []byte(contents), 0o644))
		}
	}
	return root
}

// survey describes all that is below root, using none of the package's own code.
func survey(t failer, root string) []string {
	t.Helper()
	var lines []string
	must(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == root {
			return err
		}
		var contents []byte
		target, _ := os.Readlink(path)
		if info.Mode().IsRegular() {
			contents, err = os.ReadFile(path)
		}
		lines = append(lines, fmt.Sprintf("%q %v %d %q %.6x",
			path[len(root)+1:], info.Mode(), info.ModTime().UnixNano(), target, sha256.Sum256(contents)))
		return err
	}))
	return lines
}

func wantSame(t failer, source, destination string) {
	t.Helper()
	if want, got := survey(t, source), survey(t, destination); !slices.Equal(want, got) {
		t.Fatalf("the destination has\n%s\nand the source\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func wantContents(t failer, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Fatalf("%s holds %.60q (%v), want %.60q", path, got, err, want)
	}
}

func wantNames(t failer, folder string, want ...string) {
	t.Helper()
	var got []string
	must(t, filepath.WalkDir(folder, func(path string, _ fs.DirEntry, err error) error {
		if path != folder {
			got = append(got, path[len(folder)+1:])
		}
		return err
	}))
	if !slices.Equal(got, want) {
		t.Fatalf("%s holds %q, want %q", folder, got, want)
	}
}

func noise(size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size), byte(size >> 8)}).Read(data)
	return string(data)
}

// tap is the sender's end of a stream.
type tap struct {
	net.Conn
	sent, turns int
	reading     bool
	cutAfter    int
}

func (c *tap) Write(p []byte) (int, error) {
	if c.reading, c.sent = false, c.sent+len(p); c.cutAfter > 0 && c.sent > c.cutAfter {
		return 0, io.ErrClosedPipe
	}
	return c.Conn.Write(p)
}

func (c *tap) Read(p []byte) (int, error) {
	if !c.reading {
		c.reading, c.turns = true, c.turns+1
	}
	return c.Conn.Read(p)
}

// transfer is one run of Send and Mirror.
type transfer struct {
	tap
	ledger, receipts string

	Received
	events              []event.Event
	sendErr, receiveErr error
}

func (tr *transfer) run(source Source, destination string) *transfer {
	near, far := net.Pipe()
	tr.Conn = near
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer far.Close()
		tr.Received, tr.receiveErr = Mirror(context.Background(), far, destination, Mirroring{Ledger: tr.ledger, Receipts: tr.receipts}, nil)
	}()
	tr.sendErr = Send(context.Background(), &tr.tap, source, func(e event.Event) { tr.events = append(tr.events, e) })
	_ = near.Close()
	<-done
	return tr
}

func (tr *transfer) said() string {
	lines := slices.Clone(tr.Warnings)
	for _, e := range tr.events {
		if e.Kind == event.Warning {
			lines = append(lines, e.Text)
		}
	}
	return strings.Join(lines, "\n")
}

func mustSync(t failer, source Source, destination string) *transfer {
	t.Helper()
	tr := new(transfer).run(source, destination)
	must(t, tr.receiveErr, tr.sendErr)
	return tr
}

// syncSettled is mustSync with receipts, once the latest writes are old enough to get one.
func syncSettled(t failer, source Source, destination, receipts string) *transfer {
	t.Helper()
	time.Sleep(2 * fineTick)
	tr := (&transfer{receipts: receipts}).run(source, destination)
	must(t, tr.receiveErr, tr.sendErr)
	return tr
}

// hookedSource calls back as a source's files are opened and read.
type hookedSource struct {
	Source
	onOpen, onRead func()
}

func (m hookedSource) Open(path string) (File, error) {
	if m.onOpen != nil {
		m.onOpen()
	}
	file, err := m.Source.Open(path)
	if err != nil || m.onRead == nil {
		return file, err
	}
	return hookedFile{file, m.onRead}, nil
}

type hookedFile struct {
	File
	onRead func()
}

func (f hookedFile) Read(p []byte) (int, error) {
	defer f.onRead()
	return f.File.Read(p)
}
