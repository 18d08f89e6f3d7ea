package gitrepo

import (
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"strings"
)

// Identity is the host and path of a repository, which are the same by HTTPS and by SSH.
func Identity(address string) string {
	host, path, _ := strings.Cut(address, ":")
	if parsed, err := url.Parse(address); err == nil && parsed.Host != "" {
		host, path = parsed.Hostname(), parsed.Path
	}
	host = host[strings.LastIndex(host, "@")+1:]
	return strings.ToLower(host) + "/" + strings.TrimSuffix(strings.Trim(path, "/"), ".git")
}

// Origin returns the address from which the clone in a folder was made, which
// is empty if it has none. It needs no git, as a node may lack it.
func Origin(folder string) (address string, isClone bool) {
	config, err := os.ReadFile(filepath.Join(folder, ".git", "config"))
	if err != nil {
		info, err := os.Stat(filepath.Join(folder, ".git"))
		return "", err == nil && !info.IsDir() // a linked worktree or a submodule
	}
	inOrigin := false
	for line := range strings.Lines(string(config)) {
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, "[") {
			inOrigin = line == `[remote "origin"]`
		} else if key, value, _ := strings.Cut(line, "="); inOrigin && strings.TrimSpace(key) == "url" {
			return strings.Trim(strings.TrimSpace(value), `"`), true
		}
	}
	return "", true
}

func isHTTP(address string) bool {
	return strings.HasPrefix(address, "https://") || strings.HasPrefix(address, "http://")
}

// site is the scheme and authority of an HTTP address.
func site(address string) string {
	scheme, rest, _ := strings.Cut(address, "://")
	authority, _, _ := strings.Cut(rest, "/")
	return scheme + "://" + authority
}

// checkAddress refuses credentials, as the address is stored, shown and passed as an argument.
func checkAddress(address string) error {
	if isHTTP(address) && strings.Contains(site(address), "@") {
		return errors.New("the git URL holds credentials, which would end up in records and on the nodes; " +
			"take out the part up to the @, and set GIT_TOKEN to TOKEN or USER:TOKEN")
	}
	return nil
}
