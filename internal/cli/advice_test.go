package cli

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/agentbin"
	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/cli/ui"
	"github.com/aloft-run/aloft/internal/session"
	"github.com/aloft-run/aloft/internal/testenv/standin"
)

func TestAMistakeIsNamed(t *testing.T) {
	inFolderOfTasks(t)
	if err := os.WriteFile("train.py", []byte("import os\nfor i in range(3):\n    d = {'a': i}\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	vars := environ.Vars{"HOME": t.TempDir()}
	service := api.New(vars.StateDir(), agentbin.New(vars))
	defer service.Close()
	service.Accounts.Providers = standin.Providers()
	for line, want := range map[string]string{
		"launch --gpu H100 task.yaml":             "unknown flag: --gpu; did you mean --gpus?",
		"launch task.yaml --dry-run":              "did you mean --dryrun?",
		"launch task.yaml -Z":                     "in -Z\n",
		"launch python train.py --lr 3":           "unknown flag: --lr; put -- before a command",
		"exec dev --gpu H100 nvidia-smi":          "did you mean --gpus?",
		"exec dev nvidia-smi -L":                  "in -L; put -- before a command",
		"exec dev python -c pass":                 "-c names the cluster, so put -- before a command",
		"exec dev python x.py -n 5":               "-n was taken as a flag of aloft",
		"jobs lauch":                              `unknown command "lauch" for "aloft jobs"; did you mean "launch"?`,
		"jobs lauch -n first task.yaml":           `did you mean "launch"?`,
		"launch task.yml":                         `the task file task.yml does not exist; did you mean "task.yaml"?`,
		"launch train.py":                         "train.py is a program, not a task file; to run it, pass `--workdir . -- python train.py`",
		"logs 3":                                  "run `aloft logs CLUSTER 3`. For a managed job, run `aloft jobs logs 3`.",
		"cancel 3":                                "run `aloft jobs cancel 3`.",
		"logs dev --sync-down Taskfile task.yaml": "put the * in quotes",
		"logs dev --worker 1":                     "--worker needs --provision",
		"status dev":                              "Clusters\nCluster 'dev' not found.\n",
		"jobs pool apply task.yaml --workers 2":   "Cannot specify both --workers and POOL_YAML",
		"jobs pool apply --workers 2":             "A pool name must be provided to update the number of workers.",
	} {
		var out bytes.Buffer
		args := strings.Fields("aloft " + line)
		Main(t.Context(), Process{Args: args, Vars: vars, Stdout: &out, Stderr: &out, Service: service})
		if !strings.Contains(out.String(), want) {
			t.Errorf("`%s` printed %q, want %q", line, out.String(), want)
		}
	}
}

func TestOnlyAFlagInsideACommandIsInDoubt(t *testing.T) {
	for line, want := range map[string]string{
		"exec dev python x.py --secret=A=b -d": "--secret",
		"exec -c dev python x.py":              "",
		"exec python -d python x.py -":         "",
		"exec dev -- python x.py -n 5":         "",
	} {
		if got := (&app{args: strings.Fields(line)}).flagAfter("python"); got != want {
			t.Errorf("`%s`: got %q, want %q", line, got, want)
		}
	}
}

// Scripts count the lines with the service's name that follow the second heading.
func TestAServicesProblemStandsAboveItsReplicas(t *testing.T) {
	var out bytes.Buffer
	console := ui.NewConsole(nil, &out, &out, nil)
	state := api.ServiceState{Name: "chat", Status: "FAILED", Problem: "it never became ready", Replicas: make([]api.Replica, 2)}
	(&app{console: console, out: console.Out}).printServices([]api.ServiceState{state}, session.ServiceHost{}, false, false, false)
	services, replicas, _ := strings.Cut(out.String(), "Service Replicas")
	if !strings.Contains(services, "chat: it never became ready") || strings.Count(replicas, "chat") != 2 {
		t.Errorf("got\n%s", out.String())
	}
}
