package session

import (
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/task"
)

// WarnOfDeadline says so if a task's deadline would rest on this machine staying on.
func (s *Session) WarnOfDeadline(server *Server, t *task.Task, events event.Sink) {
	if t.Deadline != nil && s.Remote == nil && server.Controller == "" {
		events.Warnf("A deadline needs a controller that stays on, but yours is this machine. While it sleeps or is off, " +
			"the job is not recovered and does not change to on-demand. Set jobs.controller.resources in the config, or use a team's server.")
	}
}
