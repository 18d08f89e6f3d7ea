package auth

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strings"

	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/base/environ"
)

// Caller is who asks for an operation.
type Caller struct {
	ID   string `json:"id"`
	Name string `json:"name"`
}

// LocalCaller identifies the user of this machine. The ID is SkyPilot's, if it
// has one. Otherwise it comes from the user's and the machine's names, so that
// it is the same after aloft's folder is lost, and is then kept, as names change.
func LocalCaller(vars environ.Vars) Caller {
	name := cmp.Or(vars["SKYPILOT_USER"], vars["USER"], vars["LOGNAME"])
	if name == "" {
		name = "user"
		if account, err := user.Current(); err == nil {
			name = account.Username
		}
	}
	if id := vars["SKYPILOT_USER_ID"]; id != "" {
		return Caller{ID: id, Name: name}
	}
	own := filepath.Join(vars.StateDir(), "user_id")
	for _, path := range []string{own, filepath.Join(vars.Home(), ".sky", "user_hash")} {
		if text, _ := os.ReadFile(path); strings.TrimSpace(string(text)) != "" {
			return Caller{ID: strings.TrimSpace(string(text)), Name: name}
		}
	}
	host, _ := os.Hostname()
	id := fmt.Sprintf("%.4x", sha256.Sum256([]byte(name+"@"+host)))
	if os.MkdirAll(vars.StateDir(), 0o700) == nil {
		_ = atomicfile.Write(own, []byte(id+"\n"), 0o600) // it can be worked out again
	}
	return Caller{ID: id, Name: name}
}
