// Package catalogtest helps a cloud to test its rules.
package catalogtest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/catalog"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/task"
)

// From returns a catalog that reads a folder of CLOUD/vms.csv files.
func From(dir string) *catalog.Catalog { return catalog.New(environ.Vars{"ALOFT_CATALOG_DIR": dir}) }

// Of returns a catalog that has one cloud's list.
func Of(t testing.TB, cloud, list string) *catalog.Catalog {
	t.Helper()
	dir := t.TempDir()
	if err := os.Mkdir(filepath.Join(dir, cloud), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(dir, cloud, "vms.csv"), []byte(list), 0o600); err != nil {
		t.Fatal(err)
	}
	return From(dir)
}

// Expect checks the best match of each request, which is the inside of a task's resources map. What is expected is
// a part of the error, or of a line such as "p3.2xlarge amd64 V100:1 us-east-1/use1-az1 $3.06".
func Expect(t *testing.T, c *catalog.Catalog, rules catalog.Rules, cases map[string]string) {
	t.Helper()
	for request, want := range cases {
		options := task.Options{Providers: config.Providers{{Name: rules.Cloud}}}
		file, err := task.Parse("task.yaml", []byte("resources: {"+request+"}"), options)
		if err != nil {
			t.Fatal(err)
		}
		matches, err := c.Match(t.Context(), rules, file.Tasks[0].Resources[0])
		got := fmt.Sprint(err)
		if err == nil {
			m := matches.Machines[0]
			got = fmt.Sprintf("%s %s %s %s $%.2f", m.InstanceType, m.Arch, m.Accelerator, strings.TrimSuffix(m.Region+"/"+m.Zone, "/"), m.Price)
		}
		if got = strings.Join(strings.Fields(got), " "); !strings.Contains(got, want) {
			t.Errorf("{%s}\n got %s\nwant %s", request, got, want)
		}
	}
}
