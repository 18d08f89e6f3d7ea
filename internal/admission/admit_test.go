package admission

import (
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/testenv/standin"
)

func parse(t *testing.T, source string) *task.Task {
	t.Helper()
	parsed, _, err := ParseOne(standin.Providers(), "task", source)
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}

func TestWhatOnlyAnAdminMayAskFor(t *testing.T) {
	user, admin := auth.Call{Member: &auth.Member{Role: auth.User}}, auth.Call{Member: &auth.Member{Role: auth.Admin}}
	for name, asked := range map[string]task.Task{
		"a priority class":  {Resources: []task.Resources{{PriorityClass: "urgent"}}},
		"a host path":       {Resources: []task.Resources{{}}, Volumes: []task.Volume{{Ephemeral: task.VolumeSpec{HostPath: "/"}}}},
		"an existing claim": {Resources: []task.Resources{{}}, Volumes: []task.Volume{{Ephemeral: task.VolumeSpec{UseExisting: true}}}},
	} {
		asked.NumNodes = 1
		if forUser, forAdmin := checkTask(user, &asked), checkTask(admin, &asked); !errcode.Is(forUser, errcode.Forbidden) || forAdmin != nil {
			t.Errorf("%s: a user got %v, and an admin %v", name, forUser, forAdmin)
		}
	}
}

func TestATaskSentAsJSONIsHeldToTheParsersBounds(t *testing.T) {
	for _, asked := range []task.Task{
		{NumNodes: 0, Resources: []task.Resources{{}}},
		{NumNodes: 10_001, Resources: []task.Resources{{}}},
		{NumNodes: 1},
		{NumNodes: 1, Resources: []task.Resources{{Accelerator: task.Accelerator{Name: "H100", Count: -8}}}},
		{NumNodes: 1, Resources: []task.Resources{{}}, KeepFailed: 25 * time.Hour},
		{NumNodes: 1, Resources: []task.Resources{{}}, Notify: []task.Webhook{{URL: "file:///x", States: []string{"FAILED"}, Format: "json"}}},
	} {
		if err := checkTask(auth.Call{}, &asked); !errcode.Is(err, errcode.Invalid) {
			t.Errorf("%d nodes of %+v: got %v", asked.NumNodes, asked.Resources, err)
		}
	}
}

func TestAPolicysTaskGetsBackWhatThePolicyWasNotShown(t *testing.T) {
	shown := "{workdir: code, file_mounts: {/data: data}, secrets: {KEY: '" + task.Redacted + "'}}"
	original, answer := parse(t, "{workdir: /home/ann/code, file_mounts: {/data: /home/ann/data}, secrets: {KEY: hunter2}}"), parse(t, shown)
	restore(answer, parse(t, shown), original)
	if answer.Secrets["KEY"] != "hunter2" || answer.Workdir.Path != "/home/ann/code" || answer.FileMounts[0].Source != "/home/ann/data" {
		t.Errorf("got the workdir %+v and the mounts %+v", answer.Workdir, answer.FileMounts)
	}
}
