package blobs

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
)

func newKey(t *testing.T, secret string) *Key {
	key, err := NewKey(secret)
	if err != nil {
		t.Fatal(err)
	}
	return key
}

// cuts returns where the chunks of some data start, when the data is written in pieces of a size.
func cuts(t *testing.T, key *Key, data []byte, piece int) (offsets []int64) {
	var whole []byte
	splitter := key.NewSplitter(func(offset int64, chunk []byte) error {
		if isLast := len(whole)+len(chunk) == len(data); len(chunk) > maxChunk || len(chunk) < minChunk && !isLast {
			t.Errorf("the chunk at %d has %d bytes", offset, len(chunk))
		}
		offsets, whole = append(offsets, offset), append(whole, chunk...)
		return nil
	})
	for some := range slices.Chunk(data, piece) {
		if _, err := splitter.Write(some); err != nil {
			t.Fatal(err)
		}
	}
	if err := splitter.Close(); err != nil || !bytes.Equal(whole, data) {
		t.Fatalf("the chunks do not add up to the data (%v)", err)
	}
	return offsets
}

func TestCutsDependOnTheContentsAndTheKeyAlone(t *testing.T) {
	key, data := newKey(t, "one"), make([]byte, 8<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	want := cuts(t, key, data, len(data))
	for _, piece := range []int{37, minChunk - 1, minChunk, 1 << 20} {
		if got := cuts(t, newKey(t, "one"), data, piece); !slices.Equal(got, want) {
			t.Errorf("writes of %d bytes are cut at %v, and one write at %v", piece, got, want)
		}
	}
	if slices.Equal(cuts(t, newKey(t, "two"), data, len(data)), want) {
		t.Error("another key cuts at the same places")
	}
	cuts(t, key, bytes.Repeat([]byte("ab"), 3<<20), 4096)
}

func TestChunkIDsDependOnTheKeyAndTheOwner(t *testing.T) {
	one, two := newKey(t, "one"), newKey(t, "two")
	ids := []string{one.ChunkID("ann", []byte("x")), two.ChunkID("ann", []byte("x")), one.ChunkID("bob", []byte("x")),
		one.ChunkID("an", []byte("nx")), one.ChunkID("ann", []byte("y"))}
	if len(slices.Compact(slices.Sorted(slices.Values(ids)))) != len(ids) {
		t.Errorf("some IDs are the same: %q", ids)
	}
}

func TestAFolderListsOnlyItsOwnFiles(t *testing.T) {
	folder, id := Folder(t.TempDir()), strings.Repeat("ab", 32)
	for _, name := range []string{id + ".123", "notes.txt", "abcd"} {
		if err := os.WriteFile(folder.Path(name), nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if folder.Has(id) {
		t.Error("a temporary file counts as its chunk")
	}
	var listed []string
	err := errors.Join(folder.Put(id, []byte("x")), folder.Each(func(names []string) error {
		listed = append(listed, names...)
		return nil
	}))
	slices.Sort(listed)
	if err != nil || !slices.Equal(listed, []string{id, id + ".123"}) {
		t.Errorf("listed %q (%v)", listed, err)
	}
}
