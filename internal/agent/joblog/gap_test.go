package joblog

import (
	"os"
	"path/filepath"
	"testing"
)

func TestDroppedOutputLeavesAMark(t *testing.T) {
	path := filepath.Join(t.TempDir(), "run.log")
	log, err := Open(path, path+".cursors")
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	log.Once(0, "before")
	disk := log.file
	log.file = nil // every write fails
	log.Once(1, "lost")
	log.file = disk
	log.Once(2, "after")
	if text, _ := os.ReadFile(path); string(text) != "before\n"+Gap(5)+"after\n" {
		t.Errorf("the log holds %q", text)
	}
}
