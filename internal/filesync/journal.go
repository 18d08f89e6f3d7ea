package filesync

import (
	"crypto/rand"
	"io"
	"strings"

	"golang.org/x/sys/unix"
)

// scratchPrefix starts the name of every file that a receiver makes for its own use.
const (
	scratchPrefix = ".aloft-sync-"
	journalSuffix = ".journal"
)

// journal lets a later transfer clear up after one that was killed. It is a file
// in the root that lists the folders in which the transfer may have a draft, and
// is locked for as long as the transfer lives.
type journal struct {
	// draftName is the name that each file has until it is whole.
	draftName string
	tree      *tree
	file      descriptor
	opened    bool
	latest    string
}

func newJournal(t *tree) *journal {
	return &journal{draftName: scratchPrefix + rand.Text()[:12], tree: t, file: -1}
}

// note comes before a draft is made in a folder. A transfer goes on without a
// journal if it must, as the root may be read-only while its folders are not.
func (j *journal) note(folder string) {
	if !j.opened {
		j.opened = true
		if j.file, _ = j.tree.top().create(j.draftName + journalSuffix); j.file >= 0 {
			_ = unix.Flock(int(j.file), unix.LOCK_EX)
		}
	}
	if j.file >= 0 && folder != j.latest {
		_, _ = j.file.Write([]byte(folder + "\x00"))
		j.latest = folder
	}
}

func (j *journal) close() {
	if j.file >= 0 {
		_ = j.tree.top().remove(j.draftName + journalSuffix)
		_ = j.file.Close()
	}
}

// sweep removes what dead transfers left. Whatever it cannot remove does no harm to this one.
func sweep(t *tree) {
	names, _ := t.top().names()
	for _, name := range names {
		draftName, ok := strings.CutSuffix(name, journalSuffix)
		if !ok || !strings.HasPrefix(name, scratchPrefix) {
			continue
		}
		file, err := t.top().open(name, unix.O_RDWR)
		if err != nil {
			continue
		}
		if unix.Flock(int(file), unix.LOCK_EX|unix.LOCK_NB) == nil {
			for _, path := range readPaths(file) {
				if folder, err := t.folder(path); err == nil {
					_ = folder.remove(draftName)
				}
			}
			_ = t.top().remove(name)
		}
		_ = file.Close()
	}
}

// readPaths reads paths that each end in a NUL, and drops one that was cut short.
func readPaths(file descriptor) []string {
	text, _ := io.ReadAll(io.LimitReader(file, 2*maxPathBytes))
	paths := strings.Split(string(text), "\x00")
	return paths[:len(paths)-1]
}
