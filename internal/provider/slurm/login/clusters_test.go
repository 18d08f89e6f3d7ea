package login

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/base/environ"
)

func TestAConfigThatWindowsSavedReadsAsACleanOne(t *testing.T) {
	vars := environ.Vars{"HOME": t.TempDir()}
	if err := os.Mkdir(filepath.Dir(ConfigFile(vars)), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(ConfigFile(vars), []byte("\ufeffHost lab\r\n  User ada\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if names, err := Hosts(vars); !slices.Equal(names, []string{"lab"}) {
		t.Errorf("the clusters are %q: %v", names, err)
	}
	path, err := writeSSHConfig(vars, t.TempDir())
	if text, _ := os.ReadFile(path); !strings.Contains(string(text), "\nHost lab\n  User ada\n") {
		t.Errorf("ssh is given %q: %v", text, err)
	}
}
