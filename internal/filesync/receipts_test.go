package filesync

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/aloft-run/aloft/internal/testenv/seeded"
)

// writeAtOneTime writes folder/conf in place, and gives it the time that every such file has.
func writeAtOneTime(t failer, folder, contents string) {
	t.Helper()
	path := filepath.Join(folder, "conf")
	must(t, os.WriteFile(path, []byte(contents), 0o644), os.Chtimes(path, time.Time{}, time.Unix(1e9, 0)))
}

func inodeOf(t failer, path string) uint64 {
	t.Helper()
	var stat syscall.Stat_t
	must(t, syscall.Stat(path, &stat))
	return stat.Ino
}

func TestSizeAndTimeProveNothing(t *testing.T) {
	large := noise(3 * maxChunk)
	swapped := large[maxChunk:] + large[:maxChunk]
	for _, pair := range [][2]string{{"a", "b"}, {large, swapped}, {large + "a", large + "b"}} {
		a, b, head, worker, receipts := t.TempDir(), t.TempDir(), t.TempDir(), t.TempDir(), t.TempDir()
		syncAll := func(source, want string) {
			t.Helper()
			for range 2 { // the second leaves receipts for all
				syncSettled(t, syncSettled(t, Local(source), head, receipts).Source, worker, receipts)
				wantContents(t, head+"/conf", want)
				wantContents(t, worker+"/conf", want)
			}
		}
		writeAtOneTime(t, a, pair[0])
		writeAtOneTime(t, b, pair[1])
		syncAll(a, pair[0])
		syncAll(b, pair[1])
		writeAtOneTime(t, b, pair[0])
		syncAll(b, pair[0])
		for _, node := range []string{head, worker} {
			writeAtOneTime(t, node, pair[1])
			syncAll(b, pair[0])
		}
	}
}

func TestAnyOrderOfQuickEditsEndsAsTheSourceIs(t *testing.T) {
	tempDir := t.TempDir
	seeded.Check(t, func(t *rapid.T) {
		a, b, head, worker, receipts := tempDir(), tempDir(), tempDir(), tempDir(), tempDir()
		writeAtOneTime(t, a, "a")
		writeAtOneTime(t, b, "b")
		for range 6 {
			writeAtOneTime(t, rapid.SampledFrom([]string{a, b, head, worker}).Draw(t, "edited"), rapid.StringMatching("[a-c]").Draw(t, "text"))
			source := rapid.SampledFrom([]string{a, b}).Draw(t, "source")
			first := (&transfer{receipts: receipts}).run(Local(source), head)
			must(t, first.receiveErr, (&transfer{receipts: receipts}).run(first.Source, worker).receiveErr)
			wantSame(t, source, worker)
		}
	})
}

func TestAFileWithoutAReceiptIsComparedAndNotSent(t *testing.T) {
	source := plant(t, t.TempDir(), map[string]string{"small": noise(5000), "large": noise(2 << 20), "zeros": strings.Repeat("\x00", 2<<20)})
	destination := t.TempDir()
	mustSync(t, Local(source), destination)
	inodes := func() [3]uint64 {
		return [3]uint64{inodeOf(t, destination+"/small"), inodeOf(t, destination+"/large"), inodeOf(t, destination+"/zeros")}
	}
	before := inodes()
	if tr := mustSync(t, Local(source), destination); tr.sent > 5000 || inodes() != before {
		t.Errorf("sent %d bytes, and the inodes went from %v to %v", tr.sent, before, inodes())
	}
}

func TestAHeadPassesOnNothingThatItsWorkerHas(t *testing.T) {
	source, head, worker, receipts := plant(t, t.TempDir(), map[string]string{"a": "1", "d/b": "2"}), t.TempDir(), t.TempDir(), t.TempDir()
	for round := range 3 {
		opened := 0
		syncSettled(t, hookedSource{Source: syncSettled(t, Local(source), head, receipts).Source, onOpen: func() { opened++ }}, worker, receipts)
		if round == 2 && opened > 0 {
			t.Errorf("the head opened %d files", opened)
		}
	}
}
