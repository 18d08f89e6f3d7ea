// Package nodedir is the layout of the one folder that an agent needs.
package nodedir

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"

	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/wire"
)

// Dir is the absolute path of an agent's folder.
type Dir string

// Path joins names to the folder.
func (d Dir) Path(names ...string) string {
	return filepath.Join(append([]string{string(d)}, names...)...)
}

// Binary is the agent's executable.
func (d Dir) Binary() string { return d.Path("aloft-agent") }

// Bin holds the agent's wrappers, and is first on the PATH of jobs and terminals.
func (d Dir) Bin() string { return d.Path("aloft-bin") }

// Log is where the agent and its supervisor write their own messages.
func (d Dir) Log() string { return d.Path("agent.log") }

// IdentityFile holds the Identity. A folder without it is not a node.
func (d Dir) IdentityFile() string { return d.Path("identity.json") }

// Identity is what a node was booted with.
type Identity struct {
	wire.Boot
	// Clients are all the keys that were ever given as Boot.Client.
	Clients []wire.PublicKey `json:"clients"`
}

// Identity reads the node's identity.
func (d Dir) Identity() (Identity, error) {
	return atomicfile.ReadJSON[Identity](d.IdentityFile())
}

// Home returns the home folder of the node's jobs, creating it if need be.
func (d Dir) Home(identity Identity) (string, error) {
	own := os.Getenv("HOME")
	if identity.Home == "" && own != "/" && filepath.IsAbs(own) && isWritable(own) {
		if d.isVolume(own) {
			return d.separate(own, identity)
		}
		return own, nil
	}
	home := cmp.Or(identity.Home, d.Path("home"))
	if err := os.MkdirAll(home, 0o755); err != nil {
		return "", fmt.Errorf("making the home folder: %w", err)
	}
	// Standing in for a read-only home, it keeps what the image set up there.
	if settings, err := os.ReadFile(filepath.Join(own, ".bashrc")); err == nil && identity.Home == "" {
		if _, err := os.Stat(filepath.Join(home, ".bashrc")); err != nil {
			return home, atomicfile.Write(filepath.Join(home, ".bashrc"), settings, 0o644)
		}
	}
	return home, nil
}

func isWritable(dir string) bool {
	probe, err := os.MkdirTemp(dir, ".aloft-probe")
	return err == nil && os.Remove(probe) == nil
}

// ClusterConfigFile holds the latest wire.ClusterConfig.
func (d Dir) ClusterConfigFile() string { return d.Path("roster.json") }
