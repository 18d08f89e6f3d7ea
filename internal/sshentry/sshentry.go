// Package sshentry makes clusters known to the user's OpenSSH: one generated
// file for each, which a single Include line in ~/.ssh/config reads.
package sshentry

import (
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/base/dotfile"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/shellquote"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// ProxyCommand is the hidden aloft command that ssh runs to reach a node.
	ProxyCommand = "ssh-proxy"

	configSuffix = ".conf"
	// unquotable is the characters that cannot be kept literal in ssh's config.
	unquotable = "\"\n\\$*?["
)

// Folder is where the entries are kept.
type Folder struct {
	// StateDir is aloft's folder, and Home the user's.
	StateDir, Home string
}

func (f Folder) path(name string) string { return filepath.Join(f.StateDir, "ssh", name) }

func (f Folder) userConfig() string { return filepath.Join(f.Home, ".ssh", "config") }

// Entry is one cluster.
type Entry struct {
	Cluster  string
	ID       string
	NumNodes int
	Key      wire.PrivateKey
	HostKey  wire.PublicKey
	// Vars are set for the proxy, which an editor may start without the user's shell.
	Vars environ.Vars
	// Reserved are names that already mean some machine.
	Reserved []string
}

// ErrNameInUse means that an entry was left empty, so as not to take a name from another host.
var ErrNameInUse = errors.New("ssh already knows another host by that name")

// wellKnown matches names that are more likely a host's than a cluster's such as llama3.1.
var wellKnown = regexp.MustCompile(`(?i)^localhost$|\.(com|org|net|edu|gov|io|co|ai|local|lan|internal)$`)

// stem names an entry's files. The ID tells it from an earlier cluster of that
// name, and from one whose name differs only in case.
func stem(cluster, id string) string { return cluster + "@" + id[:min(len(id), 8)] }

// Sync removes the entries of clusters that are not among those given, as name to ID, and
// returns the names of those that have none.
func (f Folder) Sync(clusters map[string]string) (missing []string) {
	wanted := make(map[string]string, len(clusters))
	for name, id := range clusters {
		wanted[stem(name, id)] = name
	}
	present := make(map[string]bool, len(clusters))
	files, _ := os.ReadDir(f.path(""))
	for _, file := range files {
		suffix := filepath.Ext(file.Name())
		name := strings.TrimSuffix(file.Name(), suffix)
		if _, ok := wanted[name]; ok {
			present[name] = present[name] || suffix == configSuffix
		} else if strings.Contains(name, "@") && !strings.HasPrefix(name, ".") {
			_ = os.Remove(f.path(file.Name())) // the next Sync tries again
		}
	}
	for name, cluster := range wanted {
		if !present[name] {
			missing = append(missing, cluster)
		}
	}
	return missing
}

// Write makes `ssh NAME` and `ssh NAME-workerN` work.
func (f Folder) Write(e Entry) error {
	if path, set := e.Vars["PATH"]; set { // one odd folder there is no reason to have no entry
		folders := slices.DeleteFunc(filepath.SplitList(path), func(folder string) bool {
			return !filepath.IsAbs(folder) || strings.ContainsAny(folder, unquotable)
		})
		e.Vars = e.Vars.With(environ.Vars{"PATH": strings.Join(folders, string(filepath.ListSeparator))})
	}
	if strings.ContainsAny(f.StateDir+strings.Join(e.Vars.List(), ""), unquotable) {
		return fmt.Errorf("ssh cannot be given the path %q, or one of %q", f.StateDir, e.Vars.List())
	}
	if err := os.MkdirAll(f.path(""), 0o700); err != nil {
		return err
	}
	base := f.path(stem(e.Cluster, e.ID))
	hosts := make([]string, e.NumNodes)
	for i := range hosts {
		hosts[i] = wire.HostName(e.Cluster, i)
	}
	taken := append(f.usersHosts(f.userConfig(), map[string]bool{}), e.Reserved...)
	if wellKnown.MatchString(e.Cluster) || slices.ContainsFunc(hosts, func(host string) bool { return slices.Contains(taken, host) }) {
		return errors.Join(ErrNameInUse, atomicfile.Write(base+configSuffix, nil, 0o600))
	}

	key, err := ssh.MarshalPrivateKey(ed25519.NewKeyFromSeed(e.Key), "")
	if err != nil {
		return fmt.Errorf("encoding the cluster's key: %w", err)
	}
	hostKey, err := ssh.ParsePublicKey(e.HostKey)
	if err != nil {
		return fmt.Errorf("encoding the cluster's host key: %w", err)
	}
	return errors.Join(
		atomicfile.Write(base+".key", pem.EncodeToMemory(key), 0o600),
		atomicfile.Write(base+".known_hosts", append([]byte("aloft "), ssh.MarshalAuthorizedKey(hostKey)...), 0o600),
		atomicfile.Write(base+configSuffix, []byte(f.render(e, hosts, base)), 0o600),
		dotfile.Prepend(f.userConfig(), `Include "`+f.path("*"+configSuffix)+`"`),
	)
}

// render sets every option that a wildcard block of the user's could break. For ssh, the first value wins.
func (f Folder) render(e Entry, hosts []string, base string) string {
	literal := strings.NewReplacer("%", "%%").Replace
	vars := e.Vars.With(environ.Vars{"ALOFT_HOME": f.StateDir})
	proxy := slices.Concat([]string{"env"}, vars.List(), []string{f.path("aloft"), ProxyCommand})
	return fmt.Sprintf(`# Written by aloft, which also removes it.
Host %s
  HostName %%h
  User aloft
  ProxyCommand %s %%n
  IdentityFile "%[3]s.key"
  IdentitiesOnly yes
  PubkeyAuthentication yes
  PreferredAuthentications publickey
  HostKeyAlias aloft
  HostKeyAlgorithms ssh-ed25519
  UserKnownHostsFile "%[3]s.known_hosts"
  StrictHostKeyChecking yes
  UpdateHostKeys no
  CheckHostIP no
  CanonicalizeHostname no
  Ciphers aes128-gcm@openssh.com,aes256-gcm@openssh.com
`, strings.Join(hosts, " "), literal(shellquote.Join(proxy...)), literal(base))
}

// usersHosts lists the names in the Host lines of one of the user's files, and of the files that it includes.
func (f Folder) usersHosts(file string, seen map[string]bool) []string {
	if seen[file] || filepath.Dir(file) == f.path("") {
		return nil
	}
	seen[file] = true
	text, _ := os.ReadFile(file)
	var hosts []string
	for line := range strings.Lines(string(text)) {
		words := configWord.FindAllString(line, -1)
		for i := 1; i < len(words); i++ {
			switch word := strings.Trim(words[i], `"`); strings.ToLower(words[0]) {
			case "host":
				hosts = append(hosts, word)
			case "include":
				if word = (environ.Vars{"HOME": f.Home}).ExpandHome(word); !filepath.IsAbs(word) {
					word = filepath.Join(f.Home, ".ssh", word)
				}
				included, _ := filepath.Glob(word) // ssh, too, passes over a pattern that matches nothing
				for _, path := range included {
					hosts = append(hosts, f.usersHosts(path, seen)...)
				}
			}
		}
	}
	return hosts
}

var configWord = regexp.MustCompile(`"[^"]*"|[^\s="]+`)

// SetProgram points every entry at the aloft that is running now.
func (f Folder) SetProgram(executable string) error {
	link := f.path("aloft")
	if target, _ := os.Readlink(link); target == executable || executable == link {
		return nil
	}
	if err := os.MkdirAll(f.path(""), 0o700); err != nil {
		return err
	}
	temp := fmt.Sprintf("%s.%d", link, os.Getpid())
	defer os.Remove(temp)
	if !strings.Contains(executable, "go-build") {
		return errors.Join(os.Symlink(executable, temp), os.Rename(temp, link))
	}
	// `go run` deletes its executable afterwards.
	if os.Link(executable, temp) == nil {
		return os.Rename(temp, link)
	}
	file, err := os.Open(executable)
	if err != nil {
		return err
	}
	defer file.Close()
	return atomicfile.Copy(link, file, 0o700)
}
