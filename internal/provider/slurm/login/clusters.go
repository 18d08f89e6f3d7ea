// Package login reaches the login host of a Slurm cluster, as one user and over one connection.
package login

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/textfile"
)

// Local names the cluster on whose login host aloft itself runs, unless a Host block has that name.
const Local = "local"

var hostLine = regexp.MustCompile(`(?im)^[ \t]*Host[ \t=]+([^#\r\n]*)`)

// ConfigFile lists the user's clusters, in the syntax of ssh's configuration.
func ConfigFile(vars environ.Vars) string { return filepath.Join(vars.Home(), ".slurm", "config") }

func readConfig(vars environ.Vars) (string, error) {
	data, err := os.ReadFile(ConfigFile(vars))
	if err != nil {
		return "", err
	}
	text, err := textfile.Decode(data)
	if err != nil {
		return "", fmt.Errorf("%s: %w", ConfigFile(vars), err)
	}
	return text, nil
}

// Hosts returns the names of the Host blocks, in order. Patterns name no cluster.
func Hosts(vars environ.Vars) (names []string, _ error) {
	text, err := readConfig(vars)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("reading the list of Slurm clusters: %w", err)
	}
	for _, line := range hostLine.FindAllStringSubmatch(text, -1) {
		for name := range strings.FieldsSeq(line[1]) {
			if name = strings.Trim(name, `"`); !strings.ContainsAny(name, "*?!") && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names, nil
}

// IsLoginHost reports whether Slurm's commands are here and have a cluster to talk to. A workstation may have only the commands.
func IsLoginHost(vars environ.Vars) bool {
	sbatch := vars.LookPath("sbatch")
	if sbatch == "" {
		return false
	}
	files := []string{
		"/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf/slurm.conf", filepath.Join(sbatch, "../../etc/slurm.conf"),
	}
	return vars["SLURM_CONF"]+vars["SLURM_CONF_SERVER"] != "" || slices.ContainsFunc(files, func(path string) bool {
		_, err := os.Stat(path)
		return err == nil
	})
}

// writeSSHConfig puts the user's own ssh configuration behind ConfigFile, so that a ProxyJump can name one of their hosts.
// It leaves out the entries of aloft's and SkyPilot's clusters, since one of those may have the name of a Slurm cluster.
func writeSSHConfig(vars environ.Vars, stateDir string) (path string, _ error) {
	clusters, err := readConfig(vars)
	if err != nil {
		return "", err
	}
	whole := "# aloft writes this file from ~/.slurm/config and ~/.ssh/config.\n" + clusters + "\nHost *\n"
	own, _ := os.ReadFile(filepath.Join(vars.Home(), ".ssh", "config")) // there need be none
	for line := range strings.Lines(string(own)) {
		isGenerated := strings.Contains(line, filepath.Join(stateDir, "ssh")) || strings.Contains(line, ".sky/generated/ssh")
		if !isGenerated || !strings.HasPrefix(line, "Include") {
			whole += line
		}
	}
	whole += "\nHost *\nInclude /etc/ssh/ssh_config\n"
	path = filepath.Join(stateDir, "slurm_ssh_config")
	if old, _ := os.ReadFile(path); string(old) == whole {
		return path, nil
	}
	return path, errors.Join(os.MkdirAll(stateDir, 0o700), atomicfile.Write(path, []byte(whole), 0o600))
}
