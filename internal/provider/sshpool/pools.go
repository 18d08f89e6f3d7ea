package sshpool

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/yamlfile"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/openssh"
)

const fileName = "ssh_node_pools.yaml"

var (
	validPool = regexp.MustCompile(`^\w[-.\w]*$`)
	// validLogin keeps out what ssh would take for an option, or hand to a ProxyCommand's shell.
	validLogin = regexp.MustCompile(`^[\w:][-.\w:@%+]*$`)
	hasPort    = regexp.MustCompile(`^[^:]+:\d+$`)
)

// pool is one entry of ssh_node_pools.yaml.
type pool struct {
	name  string
	hosts []openssh.Target
	// remarks are about parts of the entry that have no effect.
	remarks []string
}

func (pl pool) region() string { return regionPrefix + pl.name }

func (p *Provider) ownFile() string { return filepath.Join(p.env.StateDir, fileName) }

// files are the lists of pools, highest rank first.
func (p *Provider) files() []string {
	return []string{p.ownFile(), filepath.Join(p.env.Vars.Home(), ".sky", fileName)}
}

// pools reads every pool. One in aloft's own file hides SkyPilot's of the same name.
func (p *Provider) pools() ([]pool, error) {
	var all []pool
	for _, path := range p.files() {
		text, err := yamlfile.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("reading the node pools: %w", err)
		}
		pools, err := p.parse(path, text)
		if err != nil {
			return nil, err
		}
		for _, pl := range pools {
			if !slices.ContainsFunc(all, func(higher pool) bool { return higher.name == pl.name }) {
				all = append(all, pl)
			}
		}
	}
	return all, nil
}

func (p *Provider) parse(path string, text []byte) ([]pool, error) {
	var report yamlfile.Report
	var pools []pool
	for i, document := range report.Parse(path, text) {
		if i > 0 {
			document.Errorf("all pools go in one document; remove the --- above this")
		}
		for _, entry := range document.Entries() {
			pools = append(pools, p.parsePool(entry, filepath.Dir(path)))
		}
	}
	return pools, report.Err()
}

func (p *Provider) parsePool(entry *yamlfile.Node, dir string) pool {
	pl := pool{name: entry.Name()}
	if !validPool.MatchString(pl.name) {
		entry.Key.Errorf("%s cannot name a pool; use letters, digits and - _ .", entry.Key.Show())
	}
	if !entry.Is(yamlfile.Map) {
		entry.Errorf("a pool is a map with a list of hosts, as in {hosts: [gpu1, gpu2]}")
		return pl
	}
	entry.Fields("hosts", "user", "identity_file", "password")
	hasPassword := entry.Get("password") != nil
	for _, host := range entry.Get("hosts").Items() {
		address := host
		if host.Is(yamlfile.Map) {
			host.Fields("ip", "user", "identity_file", "password")
			hasPassword = hasPassword || host.Get("password") != nil
			if address = host.Get("ip"); address == nil {
				pl.remarks = append(pl.remarks, fmt.Sprintf("The host at %s has no ip, and is left out.", host.Pos))
				continue
			}
		}
		target := openssh.Target{Address: loginPart(address)}
		if user := cmp.Or(host.Get("user"), entry.Get("user")); user != nil && !strings.Contains(target.Address, "@") {
			target.User = loginPart(user)
		}
		if key := p.env.Vars.ExpandHome(cmp.Or(host.Get("identity_file"), entry.Get("identity_file")).Text()); filepath.IsAbs(key) {
			target.IdentityFile = key
		} else if key != "" {
			target.IdentityFile = filepath.Join(dir, key)
		}
		if slices.ContainsFunc(pl.hosts, func(other openssh.Target) bool { return other.Address == target.Address }) {
			address.Errorf("%s is in the pool twice; keep one", address.Show())
		}
		pl.hosts = append(pl.hosts, target)
	}
	if len(pl.hosts) == 0 {
		entry.Errorf("the pool has no hosts; list them under hosts")
	}
	if hasPassword {
		pl.remarks = append(pl.remarks, "The pool's password is not used, as aloft needs no sudo; you can remove it.")
	}
	return pl
}

// loginPart reads a user or a host.
func loginPart(n *yamlfile.Node) string {
	word := n.Word()
	switch {
	case n.Is(yamlfile.Null):
		n.Errorf("this entry is empty")
	case !n.Is(yamlfile.Scalar):
	case hasPort.MatchString(word):
		n.Errorf("%s has a port; give the host an entry in ~/.ssh/config, with HostName and Port, and list that name here", n.Show())
	case !validLogin.MatchString(word):
		n.Errorf("%s is not a name that ssh takes; anything more belongs in ~/.ssh/config", n.Show())
	}
	return word
}

// importPools copies a file's pool of that name, or all its pools, into aloft's own file.
func (p *Provider) importPools(file provider.PoolFile, poolName string, events event.Sink) ([]pool, error) {
	pools, err := p.parse(file.Path, file.Text)
	if err != nil {
		return nil, err
	}
	if len(pools) == 0 {
		return nil, fmt.Errorf("%s has no node pools", file.Path)
	}
	// A copy of a file that is read anyway would hide later edits to it.
	if pools, err = p.choose(pools, poolName); err != nil || slices.Contains(p.files(), file.Path) {
		return pools, err
	}
	if err := p.save(pools); err != nil {
		return nil, fmt.Errorf("adding the pools to %s: %w", p.ownFile(), err)
	}
	events.Notef("Saved in %s.", p.ownFile())
	return pools, nil
}

// save keeps the file's other pools, and its comments.
func (p *Provider) save(pools []pool) error {
	type host struct {
		IP           string `yaml:"ip"`
		User         string `yaml:"user,omitempty"`
		IdentityFile string `yaml:"identity_file,omitempty"`
	}
	old, err := yamlfile.ReadFile(p.ownFile())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	var document yaml.Node
	if _, err := p.parse(p.ownFile(), old); err != nil {
		return err
	} else if err := yaml.Unmarshal(old, &document); err != nil {
		return err
	}
	if len(document.Content) == 0 || document.Content[0].Kind != yaml.MappingNode {
		document = yaml.Node{Kind: yaml.DocumentNode, Content: []*yaml.Node{{Kind: yaml.MappingNode}}}
	}
	root := document.Content[0]
	for _, pl := range pools {
		var hosts []host
		for _, target := range pl.hosts {
			hosts = append(hosts, host{target.Address, target.User, target.IdentityFile})
		}
		var entry yaml.Node
		if err := entry.Encode(map[string]map[string][]host{pl.name: {"hosts": hosts}}); err != nil {
			return err
		}
		at := 0
		for at < len(root.Content) && root.Content[at].Value != pl.name {
			at += 2
		}
		root.Content = slices.Replace(root.Content, at, min(at+2, len(root.Content)), entry.Content...)
	}

	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	if err := errors.Join(encoder.Encode(&document), os.MkdirAll(p.env.StateDir, 0o700)); err != nil {
		return err
	}
	if _, err := p.parse(p.ownFile(), text.Bytes()); err != nil { // a replaced pool may have held an anchor
		return err
	}
	return atomicfile.Write(p.ownFile(), text.Bytes(), 0o600)
}
