package nodedir

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/aloft-run/aloft/internal/wire"
)

func TestAnUpgradedNodeKeepsTheFoldersThatItMade(t *testing.T) {
	home, dir := t.TempDir(), Dir(t.TempDir())
	log := filepath.Join(logsName, "run.log")
	err := errors.Join(os.Mkdir(filepath.Join(home, logsName), 0o700), os.WriteFile(filepath.Join(home, log), nil, 0o600),
		os.WriteFile(dir.ClusterConfigFile(), []byte("{}"), 0o600))
	if err != nil {
		t.Fatal(err)
	}
	got, err := dir.separate(home, Identity{Boot: wire.Boot{Cluster: "a"}})
	if _, missing := os.Stat(filepath.Join(dir.Own(got), log)); got != home || errors.Join(err, missing, dir.Relink(got)) != nil {
		t.Errorf("the home became %s (%v), and its log: %v", got, err, missing)
	}
}
