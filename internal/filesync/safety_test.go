package filesync

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/aloft-run/aloft/internal/base/event"
)

type recording struct {
	io.Reader
	io.Writer
}

func TestLinksInTheDestinationLeadNowhere(t *testing.T) {
	outside := plant(t, t.TempDir(), map[string]string{"f": "untouched"})
	before := survey(t, outside)
	source := plant(t, t.TempDir(), map[string]string{"folder/f": "new", "file": "new"})
	destination := plant(t, t.TempDir(), map[string]string{"folder": "->" + outside, "file": "->" + outside + "/f"})
	if _, err := Inside(destination, "folder"); err == nil {
		t.Error("Inside accepted a link")
	}
	mustSync(t, Local(source), destination)
	wantSame(t, source, destination)

	// A job swaps a folder for a link after the comparison.
	source = plant(t, t.TempDir(), map[string]string{"late/f": "new", "z/": ""})
	swap := func() { must(t, os.Remove(destination+"/late"), os.Symlink(outside, destination+"/late")) }
	if tr := new(transfer).run(hookedSource{Source: Local(source), onOpen: swap}, destination); tr.receiveErr == nil {
		t.Error("the transfer succeeded, though its file has no place")
	}
	if after := survey(t, outside); !slices.Equal(before, after) {
		t.Errorf("outside the destination, %q became %q", before, after)
	}
}

// listingOf encodes a folder and then entries, each as a depth and a name, with one byte for the first wanted file.
func listingOf(entries ...func(*encoder)) []byte {
	var stream bytes.Buffer
	out := newEncoder(&stream)
	out.entry(Entry{Path: ".", Mode: fs.ModeDir | 0o755})
	for _, write := range entries {
		write(out)
	}
	_ = out.endTurn()
	out.begin(newData)
	out.bytes([]byte("x"))
	out.begin(fileDone)
	out.attributes(Entry{Mode: 0o644, Size: 1})
	_ = out.endTurn()
	return stream.Bytes()
}

func listed(k kind, depth int64, name string) func(*encoder) {
	return func(out *encoder) {
		out.begin(k)
		if k == listLink {
			out.bytes([]byte("../outside"))
		}
		out.number(depth)
		out.bytes([]byte(name))
		out.attributes(Entry{Mode: 0o755, Size: 1})
	}
}

func malformedStreams() [][]byte {
	return [][]byte{
		listingOf(listed(listFile, 1, "../outside/f")),
		listingOf(listed(listFile, 1, "/f")),
		listingOf(listed(listFile, 1, "")),
		listingOf(listed(listFile, 0, "f")),
		listingOf(listed(listFolder, 1, ".."), listed(listFile, 2, "f")),
		listingOf(listed(listLink, 1, "a"), listed(listFile, 2, "f")),
		listingOf(listed(listFolder, 1, "a"), listed(listFile, 2, "f"), listed(listLink, 1, "a")),
		{0x7f, 0xff, 0xff, 0xff},
		{0x80, 0, 0, 1, 0},
	}
}

// receiveRaw fails the test if anything beside the destination changes.
func receiveRaw(t *testing.T, stream []byte) error {
	dir := plant(t, t.TempDir(), map[string]string{"outside/f": "untouched", "destination/way": "->../outside"})
	before := survey(t, dir+"/outside")
	_, err := Mirror(t.Context(), recording{bytes.NewReader(stream), io.Discard}, dir+"/destination", Mirroring{}, nil)
	if beside, _ := os.ReadDir(dir); len(beside) != 2 || !slices.Equal(before, survey(t, dir+"/outside")) {
		t.Errorf("something was written outside the destination: %v", beside)
	}
	_ = filepath.WalkDir(dir, func(path string, e fs.DirEntry, _ error) error {
		if e.IsDir() {
			_ = os.Chmod(path, 0o700) // so that the test can clear up
		}
		return nil
	})
	return err
}

func TestMalformedStreamsAreRefused(t *testing.T) {
	must(t, receiveRaw(t, listingOf(listed(listFolder, 1, "way"), listed(listFile, 2, "f"))))
	for i, stream := range malformedStreams() {
		if receiveRaw(t, stream) == nil {
			t.Errorf("stream %d was accepted", i)
		}
	}
}

func FuzzReceive(f *testing.F) {
	f.Add(listingOf(listed(listLink, 1, "l"), listed(listFolder, 1, "way"), listed(listFile, 2, "f")))
	for _, stream := range malformedStreams() {
		f.Add(stream)
	}
	f.Fuzz(func(t *testing.T, stream []byte) { _ = receiveRaw(t, stream) })
}

// FuzzSend feeds the sender any answer: it may open only the file that it listed.
func FuzzSend(f *testing.F) {
	source := plant(f, f.TempDir(), map[string]string{"f": "text", "link": "->f"})
	for index := range byte(4) {
		f.Add([]byte{0, 0, 0, 4, byte(wantFile), 2 * index, byte(endOfTurn), byte(endOfTurn)})
	}
	f.Fuzz(func(t *testing.T, answer []byte) {
		_ = Send(t.Context(), recording{bytes.NewReader(answer), io.Discard}, onlyOpens{Local(source), t, "f"}, nil)
	})
}

type onlyOpens struct {
	Source
	t    *testing.T
	path string
}

func (s onlyOpens) Open(path string) (File, error) {
	if path != s.path {
		s.t.Errorf("opened %q", path)
	}
	return s.Source.Open(path)
}

func TestACutStreamLeavesTheOldFileAndNothingElse(t *testing.T) {
	source, destination := plant(t, t.TempDir(), map[string]string{"sub/f": noise(2 << 20)}),
		plant(t, t.TempDir(), map[string]string{"sub/f": "old"})
	if tr := (&transfer{tap: tap{cutAfter: 1 << 20}}).run(Local(source), destination); tr.sendErr == nil || tr.receiveErr == nil {
		t.Fatalf("errors: %v, %v", tr.sendErr, tr.receiveErr)
	}
	wantContents(t, destination+"/sub/f", "old")
	wantNames(t, destination, "sub", "sub/f")
}

func TestATransferLeavesALiveOneAlone(t *testing.T) {
	source, destination := plant(t, t.TempDir(), map[string]string{"sub/f": noise(8 * fullBlock)}), t.TempDir()
	reads := 0
	second := sync.OnceFunc(func() { mustSync(t, Local(source), destination) })
	mustSync(t, hookedSource{Source: Local(source), onRead: func() {
		if reads++; reads > 4 {
			second()
		}
	}}, destination)
	wantSame(t, source, destination)
}

type deepSource struct {
	Source
	name  string
	depth int
}

func (s deepSource) Walk(_ context.Context, _ event.Sink, visit func(Entry) error) error {
	for path, level := ".", 0; level <= s.depth; path, level = join(path, s.name), level+1 {
		if err := visit(Entry{Path: path, Mode: fs.ModeDir | 0o755}); err != nil {
			return err
		}
	}
	return nil
}

func TestLimits(t *testing.T) {
	mustSync(t, deepSource{name: "d", depth: MaxDepth}, t.TempDir())
	for _, source := range []deepSource{{name: "d", depth: MaxDepth + 1}, {name: strings.Repeat("d", 255), depth: 17}} {
		if err := new(transfer).run(source, t.TempDir()).sendErr; err == nil ||
			!strings.Contains(err.Error(), "over the limit of 4096 bytes or 200 levels") {
			t.Errorf("at depth %d: %v", source.depth, err)
		}
	}
	if err := (&listing{pathBytes: maxPathBytes}).add(Entry{Path: "f"}); err == nil {
		t.Error("a listing grew past its limit")
	}
}

func TestAMissingSourceMakesNothing(t *testing.T) {
	dir := t.TempDir()
	if err := new(transfer).run(Local(dir+"/absent"), dir+"/destination").sendErr; !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("error: %v", err)
	}
	wantNames(t, dir)
}
