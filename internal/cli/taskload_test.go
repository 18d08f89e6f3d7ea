package cli

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/cli/ui"
	"github.com/aloft-run/aloft/internal/session"
	"github.com/aloft-run/aloft/internal/testenv/standin"
)

// loadFrom reads a task as the named command would, in the current folder, and returns what it printed.
func loadFrom(t *testing.T, command string, args ...string) (loadedTask, string, error) {
	t.Helper()
	home, err := os.Getwd()
	if err != nil {
		t.Fatal(err)
	}
	var printed bytes.Buffer
	vars := environ.Vars{"HOME": home}
	local := api.New(home, nil)
	local.Accounts.Providers = standin.Providers()
	a := &app{vars: vars, session: &session.Session{Vars: vars, Local: local}, console: ui.NewConsole(nil, &printed, &printed, vars)}
	var flags taskFlags
	cmd := &cobra.Command{Use: command}
	flags.register(cmd)
	flags.registerLaunch(cmd)
	if err := cmd.ParseFlags(args); err != nil {
		t.Fatal(err)
	}
	loaded, err := a.loadTask(cmd, cmd.Flags().Args(), &flags)
	return loaded, printed.String(), err
}

func inFolderOfTasks(t *testing.T) {
	t.Helper()
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{
		"task.yaml":    "run: from the file",
		"my task.yml":  "run: from the file",
		"Taskfile":     "run: from the file",
		"script":       "#!/bin/sh\nusage: none",
		"broken.yaml":  "run: [",
		"Brokenfile":   "run: [",
		"flow.yaml":    "run: a\n---\nrun: b",
		"service.yaml": "service: {}\nworkdir: ~\nfile_mounts: {~/a: ~/script, ~/b: Taskfile}",
	} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func TestEntrypointIsAFileOrACommand(t *testing.T) {
	inFolderOfTasks(t)
	for _, c := range []struct {
		args []string
		run  string
	}{
		{[]string{"task.yaml"}, "from the file"},
		{[]string{"my task.yml"}, "from the file"},
		{[]string{"Taskfile"}, "from the file"},
		{[]string{"./script"}, "./script"},
		{[]string{"cat", "task.yaml"}, "cat task.yaml"},
		{[]string{"cat gone.yaml"}, "cat gone.yaml"},
		{[]string{"--", "echo", "a: b", "--gpus"}, "echo a: b --gpus"},
		{nil, ""},
	} {
		if loaded, _, err := loadFrom(t, "launch", c.args...); err != nil || loaded.Run != c.run {
			t.Errorf("%q: got %+v and %v", c.args, loaded.Task, err)
		}
	}
}

func TestTaskFaultsAndWhichAreUsageErrors(t *testing.T) {
	inFolderOfTasks(t)
	for _, c := range []struct {
		args, want string
		usage      bool
	}{
		{"gone.yaml", "the task file gone.yaml does not exist", false},
		{"broken.yaml", "broken.yaml:", false},
		{"Brokenfile", "Brokenfile:", false},
		{"flow.yaml", "launch runs a single task", false},
		{"recipes:a", "is a recipe", false},
		{"task.yaml extra", "nothing can follow it", true},
		{"--cpus lots", "--cpus: expected a number", true},
		{"--priority 5000", "--priority: expected a whole number from -1000 to 1000", true},
		{"--env UNSET", "UNSET is not set", true},
		{"--env-file gone", "--env-file: open gone", true},
		{"--workdir gone", `--workdir: "gone" does not exist`, true},
		{"--workdir . --git-url u@h:r", "pass one of them", true},
		{"--git-ref main", "add --git-url", true},
		{"--infra aws --region r", "cannot be combined", true},
	} {
		_, _, err := loadFrom(t, "launch", strings.Fields(c.args)...)
		if _, usage := errors.AsType[usageError](err); err == nil || !strings.Contains(err.Error(), c.want) || usage != c.usage {
			t.Errorf("%s: got %v (usage error: %v)", c.args, err, usage)
		}
	}
}

func TestLaunchResolvesPathsAndSaysWhatItIgnores(t *testing.T) {
	inFolderOfTasks(t)
	loaded, printed, err := loadFrom(t, "launch", "service.yaml", "--no-use-spot", "--ports", "80", "--ports", "81", "-i", "0")
	if err != nil || !strings.Contains(printed, "launch ignores service") {
		t.Fatalf("got %q and %v", printed, err)
	}
	here, _ := os.Getwd()
	if m := loaded.FileMounts; m[0].Source != filepath.Join(here, "script") || m[1].Source != filepath.Join(here, "Taskfile") {
		t.Errorf("got %+v", m)
	}
	if r := loaded.Resources[0]; *r.UseSpot || r.Ports[0].String() != "80-81" || loaded.Autostop.IdleMinutes != 1 {
		t.Errorf("got %+v", loaded.Task)
	}
}

func TestExecDropsTheFlagsThatSizeACluster(t *testing.T) {
	inFolderOfTasks(t)
	loaded, printed, err := loadFrom(t, "exec", "true", "--cpus", "4", "--ports", "80", "--gpus", "L4")
	if err != nil || !strings.Contains(printed, "exec ignores --cpus, --ports") {
		t.Fatalf("got %q and %v", printed, err)
	}
	if r := loaded.Resources[0]; r.CPUs.Value != 0 || r.Ports != nil || r.Accelerator.Name != "L4" {
		t.Errorf("got %+v", r)
	}
}
