// Package imports_test holds the packages to the rules of docs/architecture.md.
package imports_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

const module = "github.com/aloft-run/aloft/"

// layers maps each part to the other parts that it may import. A package under
// internal that is in no layer is a leaf helper, which anything may import.
var layers = map[string][]string{
	"config":     {},
	"task":       {"config"},
	"wire":       {},
	"filesync":   {},
	"agent":      {"wire", "filesync"},
	"node":       {"wire", "filesync"},
	"sshentry":   {"wire"},
	"provider":   {"task", "config", "wire"},
	"catalog":    {"task", "config"},
	"provider/*": {"provider", "provider/*", "catalog", "task", "config", "wire"},
	"bucket":     {"task", "config", "filesync"},
	"plan":       {"task", "provider"},
	"blobs":      {},
	"store":      {"blobs", "provider", "wire"},
	"auth":       {"task", "config", "provider", "store"},
	"cluster":    {"auth", "task", "config", "plan", "provider", "store", "node", "wire", "filesync", "bucket"},
	"upload":     {"auth", "cluster", "filesync", "snapshot", "store", "task"},
	"admission":  {"auth", "cluster", "config", "plan", "provider", "store", "task", "upload", "wire"},
	"managed":    {"cluster", "provider", "store", "wire"},
	"pools":      {"cluster", "store", "task"},
	"serve":      {"admission", "auth", "cluster", "managed", "node", "plan", "pools", "provider", "store", "task", "upload", "wire"},
	"api": {
		"admission", "auth", "cluster", "config", "controller", "jobs", "managed", "node", "plan", "provider", "serve", "snapshot", "sshentry",
		"store", "task", "upload", "wire", "filesync", "artifacts",
	},
	"controller": {"task", "config", "plan", "provider", "store", "node", "wire", "filesync", "cluster"},
	"scheduler":  {},
	"jobs": {
		"admission", "artifacts", "auth", "cluster", "config", "managed", "node", "plan", "pools", "provider", "scheduler", "store", "task",
		"upload", "wire",
	},
	"artifacts": {"filesync", "snapshot", "store", "wire"},
	"snapshot":  {"store", "filesync"},
	"server":    {"api", "auth", "config", "filesync", "jobs", "serve", "snapshot", "store", "upload", "wire"},
	"session":   {"admission", "api", "auth", "config", "controller", "server", "task", "upload"},
	"gateway":   {"api", "auth", "config", "controller", "provider", "server", "session", "task", "upload"},
	"cli":       {"api", "auth", "config", "controller", "gateway", "plan", "server", "session", "sshentry", "task", "trial", "upload"},
	"trial":     {"api", "bucket", "task"},
}

func layerOf(pkg string) string {
	name, below, _ := strings.Cut(strings.TrimPrefix(pkg, module+"internal/"), "/")
	if name == "provider" && below != "" {
		return "provider/*"
	}
	if _, ok := layers[name]; ok {
		return name
	}
	return "leaf"
}

func goList(t *testing.T, args ...string) []string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...)
	cmd.Dir = testenv.Root()
	result := testenv.Capture(t, cmd)
	if result.Code != 0 || result.Stdout == "" {
		t.Fatal(result.Output())
	}
	return strings.Split(strings.TrimSpace(result.Stdout), "\n")
}

func TestLayers(t *testing.T) {
	for _, line := range goList(t, "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./internal/...") {
		pkg, imports, _ := strings.Cut(line, " ")
		if strings.HasPrefix(pkg, module+"internal/testenv") || strings.HasSuffix(pkg, "/vmtest") || strings.HasSuffix(pkg, "/resttest") {
			continue
		}
		from := layerOf(pkg)
		for imported := range strings.FieldsSeq(imports) {
			to := layerOf(imported)
			switch {
			case strings.HasPrefix(imported, module+"internal/testenv"):
				t.Errorf("%s imports %s, which is for tests", pkg, imported)
			case strings.HasPrefix(imported, module) && to != "leaf" && to != from && !slices.Contains(layers[from], to):
				t.Errorf("%s must not import %s", pkg, imported)
			case imported == "database/sql" && from != "store":
				t.Errorf("%s uses SQL, which belongs in store", pkg)
			case strings.HasPrefix(imported, "k8s.io/") && !strings.HasPrefix(pkg, module+"internal/provider/kubernetes"):
				t.Errorf("%s imports %s, which belongs in its provider", pkg, imported)
			}
		}
	}
}

// Each of these is uploaded to every node, so adding one is a decision.
func TestAgentLinksOnlyWhatItNeeds(t *testing.T) {
	allowed := []string{
		"github.com/aloft-run/aloft", "github.com/creack/pty", "github.com/klauspost/compress", "github.com/kr/fs", "github.com/pkg/sftp",
		"golang.org/x/crypto", "golang.org/x/crypto/x509roots/fallback", "golang.org/x/sync", "golang.org/x/sys", "golang.org/x/term",
		"github.com/bmatcuk/doublestar/v4",
	}
	for _, linked := range slices.Compact(goList(t, "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}", "./cmd/aloft-agent")) {
		if !slices.Contains(allowed, linked) {
			t.Errorf("the agent links %s", linked)
		}
	}
}
