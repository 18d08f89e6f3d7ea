package cluster

import (
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/task"
)

func TestWhatOnlyManagedJobsHonourPointsToThem(t *testing.T) {
	for name, asked := range map[string]*task.Task{
		"resources.priority": {Resources: []task.Resources{{}, {Priority: -5}}},
		"event_callback":     {EventCallback: "true"},
		"notify":             {Notify: []task.Webhook{{States: []string{task.NotifyIdle}}}},
	} {
		if err := (&Manager{Config: &config.Config{}}).checkSupport(asked); err == nil || !strings.Contains(err.Error(), name) ||
			!strings.Contains(err.Error(), "jobs launch") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestCredentialsThatTheClientDidNotSendAreRefused(t *testing.T) {
	err := (&Manager{Config: &config.Config{}}).checkSupport(&task.Task{Credentials: []string{"aws"}})
	if err == nil || !strings.Contains(err.Error(), "credentials: [aws]") {
		t.Errorf("got %v", err)
	}
}

func TestAUserCannotLengthenTheWorkspacesLimitOnIdleGPUs(t *testing.T) {
	m := &Manager{Config: &config.Config{}}
	m.Config.Server.Workspaces = map[string]config.Workspace{"lab": {Autostop: &config.GPURule{IdleMinutes: 60}}}
	gpus := provider.Offer{Accelerator: task.Accelerator{Name: "H100", Count: 1}}
	rule := m.gpuRule("lab", "", gpus)
	for own, want := range map[*task.Autostop]time.Duration{
		nil: time.Hour, {IdleMinutes: 5}: time.Hour, {IdleMinutes: 600, WaitFor: "gpu"}: time.Hour, {WaitFor: "gpu"}: time.Minute,
	} {
		if got := gpuTimer(own, rule); got != want {
			t.Errorf("with %+v the GPUs may be idle for %s, want %s", own, got, want)
		}
	}
	if m.gpuRule("lab", "job 7", gpus) != nil || m.gpuRule("lab", "", provider.Offer{}) != nil || m.gpuRule("other", "", gpus) != nil {
		t.Error("the rule covers a managed job, a cluster without GPUs or another workspace")
	}
}
