package cluster

import (
	"errors"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/mask"
	"github.com/aloft-run/aloft/internal/task"
)

// masker hides a task's secrets, which substitution can copy into paths and so into messages.
func masker(t *task.Task) func(string) string {
	var secrets []string
	for _, secret := range t.Secrets {
		secrets = append(secrets, string(secret))
	}
	return mask.Secrets(secrets...)
}

func maskEvents(t *task.Task, events event.Sink) event.Sink {
	hide := masker(t)
	return func(e event.Event) {
		e.Text = hide(e.Text)
		events.Send(e)
	}
}

func maskError(t *task.Task, err error) error {
	if err == nil {
		return nil
	}
	if masked := masker(t)(err.Error()); masked != err.Error() {
		return errors.New(masked)
	}
	return err
}
