package sshpool

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/openssh"
)

func withFiles(t *testing.T, own, sky string) *Provider {
	home := t.TempDir()
	p := &Provider{env: provider.Env{Config: &config.Config{}, Vars: environ.Vars{"HOME": home}, StateDir: filepath.Join(home, "state")}}
	for i, text := range []string{own, sky} {
		if err := os.MkdirAll(filepath.Dir(p.files()[i]), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(p.files()[i], []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return p
}

func TestPools(t *testing.T) {
	p := withFiles(t, "both: {hosts: [own]}", "\ufeffboth: {hosts: [hidden]}\r\n"+`
lab:
  user: ada
  identity_file: ~/key
  hosts:
    - gpu1
    - bea@gpu2
    - {ip: "2001:db8::1", user: cy, identity_file: keys/other}
    - {user: lost}
`)
	pools, err := p.pools()
	if err != nil {
		t.Fatal(err)
	}
	home := p.env.Vars.Home()
	want := []pool{{name: "both", hosts: []openssh.Target{{Address: "own"}}}, {
		name: "lab",
		hosts: []openssh.Target{
			{Address: "gpu1", User: "ada", IdentityFile: home + "/key"},
			{Address: "bea@gpu2", IdentityFile: home + "/key"},
			{Address: "2001:db8::1", User: "cy", IdentityFile: home + "/.sky/keys/other"},
		},
		remarks: []string{"The host at " + p.files()[1] + ":10:7 has no ip, and is left out."},
	}}
	if !reflect.DeepEqual(pools, want) {
		t.Errorf("got  %+v\nwant %+v", pools, want)
	}
}

func TestBadPools(t *testing.T) {
	for text, want := range map[string]string{
		"a: {hosts: [x]}\na: {hosts: [y]}":          ":2:1: the key \"a\" is also on line 1",
		"a: {host: [x]}":                            `did you mean "hosts"`,
		"a: {hosts: []}":                            "has no hosts",
		"a: [x]":                                    "a pool is a map",
		"a:":                                        "a pool is a map",
		"- a":                                       "a map",
		"a/b: {hosts: [x]}":                         "cannot name a pool",
		"a: {hosts: [x, x]}":                        "twice",
		"a: {hosts: [x, null]}":                     "empty",
		"a: {hosts: [[x]]}":                         "a list",
		"a: {hosts: ['x:2222']}":                    "has a port",
		"a: {hosts: [-oProxyCommand=x]}":            "not a name that ssh takes",
		"a: {user: 'a b', hosts: [x]}":              "not a name that ssh takes",
		"a: {hosts: [x]}\n---\nb: {hosts: [x]}":     "one document",
		"a: {hosts: [x], password: \"hunter2\\q\"}": "unknown escape",
	} {
		p := withFiles(t, "", text)
		if _, err := p.pools(); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
		if !p.Configured() {
			t.Errorf("%q: a broken file must count, or tasks would run on this machine instead", text)
		}
	}
	if withFiles(t, "", "# none yet\n").Configured() {
		t.Error("files with no pools count as configured")
	}
}
