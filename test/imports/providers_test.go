package imports_test

import (
	"go/ast"
	"go/token"
	"path/filepath"
	"reflect"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/cmd/aloft/providers"
	"github.com/aloft-run/aloft/internal/testenv"
)

// notProviders lists where a provider's name stands for something else. Paths are prefixes, below internal.
var notProviders = []struct{ paths, names, reason string }{
	{"credentials/", "aws gcp azure kubernetes", "the kinds of credentials that a task can ask for"},
	{"bucket/ task/bucket.go", "aws gcp azure ibm nebius", "object stores, and the kinds of credentials that open them"},
	{"config/logs.go config/schema.go cluster/shipping.go", "aws gcp", "log stores, and the kinds of credentials that open them"},
	{"cli/status", "kubernetes k8s", "the flag --kubernetes, and what it lists"},
	{"cli/local.go", "kubernetes", "what `aloft local up` makes"},
	{"cli/local.go cli/ssh_pools.go", "local ssh", "the commands `aloft local` and `aloft ssh up`"},
	{"agent/ filesync/gitrepo/ provider/openssh/ sshentry/", "ssh", "the program ssh, and the folder of its entries"},
	{"agent/tools/ hardware/accelerator/", "aws", "the program aws, and a maker of chips"},
}

func isExcepted(path, name string) bool {
	for _, exception := range notProviders {
		isBelow := func(prefix string) bool { return strings.HasPrefix(path, prefix) }
		if slices.ContainsFunc(strings.Fields(exception.paths), isBelow) && slices.Contains(strings.Fields(exception.names), name) {
			return true
		}
	}
	return false
}

// The core asks for a capability, or reads a descriptor. So outside a provider's own folder, no string is its name,
// one of its config keys or a place on it, and nothing imports it. Sentences for the user may still mention one.
func TestTheCoreNamesNoProvider(t *testing.T) {
	var names, folders []string
	for _, d := range providers.All() {
		names = append(names, strings.Fields(d.Name+" "+d.Alias)...)
		folder, _, _ := strings.Cut(strings.TrimPrefix(runtime.FuncForPC(reflect.ValueOf(d.New).Pointer()).Name(), module+"internal/"), ".")
		folders = append(folders, folder+"/")
	}
	isProviders := func(path string) bool {
		return slices.ContainsFunc(folders, func(folder string) bool { return strings.HasPrefix(path, folder) })
	}
	naming := regexp.MustCompile(`^(` + strings.Join(names, "|") + `)([./]\S*)?$`)
	eachFile(t, func(files *token.FileSet, file *ast.File) {
		path, inCore := strings.CutPrefix(files.Position(file.Pos()).Filename, filepath.Join(testenv.Root(), "internal")+"/")
		if !inCore || isProviders(path) || strings.HasSuffix(path, "_test.go") || strings.HasPrefix(path, "testenv/") {
			return
		}
		for n := range ast.Preorder(file) {
			literal, ok := n.(*ast.BasicLit)
			if !ok || literal.Kind != token.STRING {
				continue
			}
			text, _ := strconv.Unquote(literal.Value) // the parser has checked it
			imported, isImport := strings.CutPrefix(text, module+"internal/")
			match := naming.FindStringSubmatch(text)
			if isImport && isProviders(imported+"/") || match != nil && !isExcepted(path, match[1]) {
				t.Errorf("%s: %s names a provider; add the fact to its descriptor, or ask for a capability", files.Position(n.Pos()), literal.Value)
			}
		}
	})
}
