package filesync

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/aloft-run/aloft/internal/testenv/seeded"
)

func TestAnyTreeArrivesAsItIs(t *testing.T) {
	tempDir := t.TempDir
	names := rapid.SampledFrom([]string{"a", "b", "a b", "new\nline", "-rf", "é", "\xff\xfe", "*", `\`, "...", strings.Repeat("n", 255)})
	seeded.Check(t, func(t *rapid.T) {
		dir := tempDir()
		source, destination := filepath.Join(dir, "source"), filepath.Join(dir, "made", "for", "it")
		must(t, os.Mkdir(source, 0o755))
		folders := []string{source}
		for range 2 { // the second round edits the tree of the first
			for range rapid.IntRange(0, 12).Draw(t, "entries") {
				path := filepath.Join(rapid.SampledFrom(folders).Draw(t, "folder"), names.Draw(t, "name"))
				if info, err := os.Lstat(path); err == nil && info.IsDir() || len(path) > 700 {
					continue
				}
				_ = os.Remove(path)
				mode := fs.FileMode(rapid.IntRange(0, 0o777).Draw(t, "mode"))
				switch rapid.IntRange(0, 2).Draw(t, "kind") {
				case 0:
					must(t, os.Mkdir(path, 0o700), os.Chmod(path, mode|0o700))
					folders = append(folders, path)
				case 1:
					must(t, os.Symlink(names.Draw(t, "target"), path))
				default:
					must(t, os.WriteFile(path, []byte(noise(rapid.SampledFrom([]int{0, 1, 5000, fullBlock + 1}).Draw(t, "size"))), 0o600),
						os.Chmod(path, mode|0o400))
				}
			}
			mustSync(t, Local(source), destination)
			wantSame(t, source, destination)
		}
	})
}

func TestOnlyChangesAreSent(t *testing.T) {
	files := map[string]string{}
	for i := range 2000 {
		files[fmt.Sprintf("d%d/f%d", i%20, i)] = noise(1000 + i)
	}
	source, destination := plant(t, t.TempDir(), files), t.TempDir()
	receipts := t.TempDir()
	if first := syncSettled(t, Local(source), destination, receipts); first.turns != 2 {
		t.Errorf("the first sync took %d round trips, want 2", first.turns)
	}
	syncSettled(t, Local(source), destination, receipts) // the files that were written last get their receipts
	idle := syncSettled(t, hookedSource{Source: Local(source), onOpen: func() { t.Error("a file was opened") }}, destination, receipts)
	if idle.turns != 1 || idle.sent > 40*len(files) {
		t.Errorf("with nothing changed: %d round trips and %d bytes", idle.turns, idle.sent)
	}

	edited := filepath.Join(source, "d0/f0")
	must(t, os.WriteFile(edited, []byte(strings.Repeat("x", 1000)), 0o644), os.Chmod(filepath.Join(source, "d1/f1"), 0o755))
	opened := 0
	syncSettled(t, hookedSource{Source: Local(source), onOpen: func() { opened++ }}, destination, receipts)
	wantSame(t, source, destination)
	if opened != 2 {
		t.Errorf("%d files were read, want the two that changed", opened)
	}
}

func TestCompressionAndProgress(t *testing.T) {
	const size = 8 << 20
	for name, c := range map[string]struct {
		contents string
		most     int
	}{
		"text":             {strings.Repeat("loss 0.1", size/8), size / 100},
		"noise":            {noise(size), size + size/1000},
		"text after noise": {noise(size/8) + strings.Repeat("loss 0.1", size/8-size/64), size / 3},
	} {
		tr := mustSync(t, Local(plant(t, t.TempDir(), map[string]string{"f": c.contents})), t.TempDir())
		if last := tr.events[len(tr.events)-1]; tr.sent > c.most || last.Done != size || last.Total != size || tr.events[0].Done >= size {
			t.Errorf("%s: sent %d bytes (at most %d), with progress %v", name, tr.sent, c.most, tr.events)
		}
	}
}

func TestALargeFileIsNotSentAgainWhole(t *testing.T) {
	old := noise(6 << 20)
	for name, edited := range map[string]string{
		"appended":    old + "more",
		"overwritten": old[:3<<20] + "edit" + old[3<<20+4:],
		"inserted":    "header" + old,
		"shortened":   old[:1<<20] + old[2<<20:],
	} {
		source, destination := plant(t, t.TempDir(), map[string]string{"f": edited}), plant(t, t.TempDir(), map[string]string{"f": old})
		must(t, os.Chtimes(filepath.Join(destination, "f"), time.Time{}, time.Unix(1, 0)))
		if tr := mustSync(t, Local(source), destination); tr.sent > 2*maxChunk {
			t.Errorf("%s: sent %d bytes", name, tr.sent)
		}
		wantSame(t, source, destination)
	}
}

func TestAJobRewritesTheOldVersionMeanwhile(t *testing.T) {
	old := noise(2 << 20)
	source, destination := plant(t, t.TempDir(), map[string]string{"f": old + "more"}), plant(t, t.TempDir(), map[string]string{"f": old})
	rewrite := sync.OnceFunc(func() { plant(t, destination, map[string]string{"f": strings.Repeat("x", len(old))}) })
	mustSync(t, hookedSource{Source: Local(source), onOpen: rewrite}, destination)
	wantSame(t, source, destination)
}

func TestFilesThatChangeOrVanishMeanwhile(t *testing.T) {
	t.Run("changed once", func(t *testing.T) {
		source, destination := plant(t, t.TempDir(), map[string]string{"f": noise(3 * fullBlock)}), t.TempDir()
		tr := mustSync(t, hookedSource{Source: Local(source), onRead: sync.OnceFunc(func() { plant(t, source, map[string]string{"f": "new"}) })},
			destination)
		wantSame(t, source, destination)
		if tr.said() != "" {
			t.Error(tr.said())
		}
	})
	t.Run("always growing", func(t *testing.T) {
		log := "x"
		source, destination := plant(t, t.TempDir(), map[string]string{"f": log}), t.TempDir()
		tr := mustSync(t, hookedSource{Source: Local(source), onRead: func() { log += "x"; plant(t, source, map[string]string{"f": log}) }},
			destination)
		if !strings.Contains(tr.said(), "kept changing") {
			t.Errorf("warnings: %q", tr.said())
		}
		mustSync(t, Local(source), destination)
		wantSame(t, source, destination)
	})
	t.Run("vanished", func(t *testing.T) {
		source := plant(t, t.TempDir(), map[string]string{"gone": "1", "kept": "2", "pipe": "3"})
		destination, worker := t.TempDir(), t.TempDir()
		tr := mustSync(t, hookedSource{Source: Local(source), onOpen: sync.OnceFunc(func() {
			must(t, os.Remove(source+"/gone"), os.Remove(source+"/pipe"), syscall.Mkfifo(source+"/pipe", 0o644))
		})}, destination)
		wantNames(t, destination, "kept")
		if !strings.Contains(tr.said(), "vanished") || !strings.Contains(tr.said(), "/gone") {
			t.Errorf("warnings: %q", tr.said())
		}
		if passedOn := mustSync(t, tr.Source, worker); passedOn.said() != "" {
			t.Error(passedOn.said())
		}
	})
}

func TestWhatJobsWroteStaysAndIsNotPassedOn(t *testing.T) {
	source := plant(t, t.TempDir(), map[string]string{"src/main.py": "code", "empty/": ""})
	head, worker := plant(t, t.TempDir(), map[string]string{"src/checkpoint": "weights"}), t.TempDir()
	mustSync(t, mustSync(t, Local(source), head).Source, worker)
	wantContents(t, head+"/src/checkpoint", "weights")
	wantSame(t, source, worker)
}

func TestSourcesThatAreLinksOrSingleFiles(t *testing.T) {
	source := plant(t, t.TempDir(), map[string]string{"real/f": "text", "folder": "->real", "file": "->real/f"})
	out := t.TempDir()
	mustSync(t, Project(source+"/folder"), out+"/a")
	wantSame(t, source+"/real", out+"/a")
	mustSync(t, mustSync(t, Project(source+"/file"), out+"/b/renamed").Source, out+"/c")
	wantContents(t, out+"/c", "text")
	wantNames(t, out, "a", "a/f", "b", "b/renamed", "c")

	for _, c := range [][3]string{{"/file", "/a", "a folder is there"}, {"/folder", "/c", "a file is there"}} {
		if err := new(transfer).run(Local(source+c[0]), out+c[1]).receiveErr; err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%s onto %s: %v", c[0], c[1], err)
		}
	}
}

func TestAnExistingRootKeepsItsMode(t *testing.T) {
	source, shared := plant(t, t.TempDir(), map[string]string{"f": ""}), t.TempDir()
	must(t, os.Chmod(source, 0o700), os.Chmod(shared, 0o777|fs.ModeSticky))
	mustSync(t, Local(source), shared)
	if info, _ := os.Stat(shared); info.Mode() != fs.ModeDir|fs.ModeSticky|0o777 {
		t.Errorf("the mode became %v", info.Mode())
	}
}

func TestLinksThatPointOutside(t *testing.T) {
	source := plant(t, t.TempDir(), map[string]string{"data": "->/mnt/data", "sub/up": "->../../x", "sub/fine": "->../data", "spare": "->sub"})
	destination := plant(t, t.TempDir(), map[string]string{"data/results": "precious", "spare/": ""})
	said := mustSync(t, Project(source), destination).said()
	for _, want := range []string{`"data" -> "/mnt/data"`, `"sub/up"`, "Kept a folder that is not empty", destination + "/data"} {
		if !strings.Contains(said, want) || strings.Contains(said, "fine") || strings.Contains(said, "spare") {
			t.Errorf("want %s in: %s", want, said)
		}
	}
	wantContents(t, destination+"/data/results", "precious")
	if target, err := os.Readlink(destination + "/spare"); target != "sub" {
		t.Errorf("an empty folder did not give way to a link: %v", err)
	}
}

func TestALargeSourceDrawsAWarning(t *testing.T) {
	source := plant(t, t.TempDir(), map[string]string{".git/pack": ""})
	for size, want := range map[int64]string{
		largeSource - 1: "",
		largeSource:     `256 MB, of which ".git" is 256 MB. To leave something out, list it in a .gitignore or .skyignore`,
	} {
		must(t, os.Truncate(source+"/.git/pack", size))
		if _, said := list(t, Project(source)); (said == "") != (want == "") || !strings.Contains(said, want) {
			t.Errorf("at %d bytes: %q", size, said)
		}
	}
}

func TestMirrorDeletesOnlyWhatItDelivered(t *testing.T) {
	destination := t.TempDir()
	mirror := func(files map[string]string) {
		tr := (&transfer{ledger: "meta/ledger"}).run(Local(plant(t, t.TempDir(), files)), destination)
		must(t, tr.receiveErr, tr.sendErr)
		if tr.said() != "" {
			t.Error(tr.said())
		}
	}
	mirror(map[string]string{"old/deep/f": "", "used/f": "", "turns/f": "", "stays": ""})
	plant(t, destination, map[string]string{"used/output": ""})
	mirror(map[string]string{"turns": "into a file", "stays": ""})
	wantNames(t, destination, "meta", "meta/ledger", "stays", "turns", "used", "used/output")
}
