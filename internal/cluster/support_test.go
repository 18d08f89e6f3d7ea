package cluster

import (
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/task"
)

func TestWhatOnlyManagedJobsHonourPointsToThem(t *testing.T) {
	for name, asked := range map[string]*task.Task{
		"resources.priority": {Resources: []task.Resources{{}, {Priority: -5}}},
		"event_callback":     {EventCallback: "true"},
	} {
		if err := new(Manager).checkSupport(asked); err == nil || !strings.Contains(err.Error(), name) ||
			!strings.Contains(err.Error(), "jobs launch") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestCredentialsThatTheClientDidNotSendAreRefused(t *testing.T) {
	err := new(Manager).checkSupport(&task.Task{Credentials: []string{"aws"}})
	if err == nil || !strings.Contains(err.Error(), "credentials: [aws]") {
		t.Errorf("got %v", err)
	}
}
