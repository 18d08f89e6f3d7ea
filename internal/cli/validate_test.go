package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/cmd/aloft/providers"
	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/environ"
)

func runValidate(t *testing.T, args ...string) (stdout, stderr string, code int) {
	t.Helper()
	var out, errOut bytes.Buffer
	code = Main(t.Context(), Process{
		Service: api.New(t.TempDir(), nil, providers.All()...),
		Args:    append([]string{"aloft", "validate"}, args...), Vars: environ.Vars{"HOME": t.TempDir()}, Stdout: &out, Stderr: &errOut,
	})
	return out.String(), errOut.String(), code
}

func TestValidateShowsTheTaskAndNoSecret(t *testing.T) {
	t.Chdir(t.TempDir())
	const text = "name: demo\nworkdir: src/$KEY\nresources: {infra: k8s/dev, gpus: 'L4:2', cpus: 4+}\nenvs: {PY: 3.10}\nrun: |\n  one\n  two\n"
	if err := os.WriteFile("t.yaml", []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	const want = `✓ t.yaml is a valid task.

  Name          demo
  Nodes         1
  Resources     kubernetes/dev, L4:2, cpus 4+
  Workdir       src/<redacted>
  Variables     PY=3.10
  Secrets       KEY
  Run           one  (and 1 more line)
`
	stdout, stderr, code := runValidate(t, "t.yaml", "--secret", "KEY=hunter2")
	if code != 0 || stdout != want || !strings.Contains(stderr, `Warning: t.yaml:2:10: workdir: "src/<redacted>" does not exist`) {
		t.Errorf("got %d:\n%s%s", code, stdout, stderr)
	}
	stdout, stderr, _ = runValidate(t, "t.yaml", "--secret", "KEY=hunter2", "-o", "json")
	if !json.Valid([]byte(stdout)) || !strings.Contains(stdout, `"disk_size": 256`) || strings.Contains(stdout+stderr, "hunter2") {
		t.Errorf("got %s%s", stdout, stderr)
	}
}

// corpusTask is what is compared of a task. The corpus gives some parts only by presence or by name.
type corpusTask struct {
	Name       string
	NumNodes   int `json:"num_nodes"`
	Workdir    any
	Envs       map[string]string
	Secrets    []string
	FileMounts any `json:"file_mounts"`
	Ordered    bool

	Setup, Run, Service, Pool any

	Resources []struct {
		Cloud, Region, Zone, CPUs, Memory string

		InstanceType string `json:"instance_type"`
		Accelerators map[string]float64
		UseSpot      bool `json:"use_spot"`
		DiskSize     int  `json:"disk_size"`
		Ports        []string
		Image        any `json:"image_id"`
	}
}

func (c corpusTask) String() string {
	present := func(value any) bool { return value != nil && value != false }
	var candidates []string
	for _, r := range c.Resources {
		accelerators := strings.ToUpper(fmt.Sprint(r.Accelerators))
		r.Accelerators = nil
		slices.Sort(r.Ports)
		if text := fmt.Sprintf("%+v %s", r, accelerators); !slices.Contains(candidates, text) {
			candidates = append(candidates, text)
		}
	}
	ordered := c.Ordered && len(candidates) > 1
	if !ordered {
		slices.Sort(candidates)
	}
	mounts := c.FileMounts
	if byPath, ok := mounts.(map[string]any); ok || mounts == nil {
		mounts = slices.Sorted(maps.Keys(byPath))
	}
	return fmt.Sprintln(c.Name, c.NumNodes, c.Workdir, c.Envs, c.Secrets, mounts,
		present(c.Setup), present(c.Run), present(c.Service) || present(c.Pool), ordered, candidates)
}

// TestValidateAgreesWithTheCorpus reads SkyPilot's own task files, which are not part of this repository.
func TestValidateAgreesWithTheCorpus(t *testing.T) {
	corpus := filepath.Join("..", "..", "..", "shared", "corpus")
	if _, err := os.Stat(corpus); err != nil {
		t.Skip("there is no ../shared/corpus beside the repository")
	}
	for answers, folder := range map[string]string{"expected.jsonl": "tasks", "edge-expected.jsonl": "edge"} {
		data, err := os.ReadFile(filepath.Join(corpus, answers))
		if err != nil || len(data) == 0 {
			t.Fatalf("no answers in %s: %v", answers, err)
		}
		for line := range bytes.Lines(data) {
			var want struct {
				File        string
				OK          bool
				NeedsEnv    []string `json:"needs_env"`
				NeedsSecret []string `json:"needs_secret"`
				Tasks       []corpusTask
			}
			if err := json.Unmarshal(line, &want); err != nil {
				t.Fatal(err)
			}
			args := []string{"-o", "json", filepath.Join(corpus, folder, want.File)}
			for _, name := range want.NeedsEnv {
				args = append(args, "--env", name+"=x")
			}
			for _, name := range want.NeedsSecret {
				args = append(args, "--secret", name+"=x")
			}
			stdout, stderr, code := runValidate(t, args...)
			var got struct{ Tasks []corpusTask }
			switch {
			case !want.OK:
				if code != exitFailure || !strings.Contains(stderr, want.File) {
					t.Errorf("%s must be refused by name; got %d and %s", want.File, code, stderr)
				}
			case json.Unmarshal([]byte(stdout), &got) != nil:
				t.Errorf("%s: %s", want.File, stderr)
			case fmt.Sprint(got.Tasks) != fmt.Sprint(want.Tasks):
				t.Errorf("%s:\n got %v\nwant %v", want.File, got.Tasks, want.Tasks)
			}
		}
	}
}
