package cluster

import (
	"errors"
	"strings"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/task"
)

// shortestMasked spares values such as 1, masking which would garble every message.
const shortestMasked = 6

// masker hides a task's secrets, which substitution can copy into paths and so into messages.
func masker(t *task.Task) *strings.Replacer {
	var pairs []string
	for _, secret := range t.Secrets {
		if len(secret) >= shortestMasked {
			pairs = append(pairs, string(secret), task.Redacted)
		}
	}
	return strings.NewReplacer(pairs...)
}

func maskEvents(t *task.Task, events event.Sink) event.Sink {
	mask := masker(t)
	return func(e event.Event) {
		e.Text = mask.Replace(e.Text)
		events.Send(e)
	}
}

func maskError(t *task.Task, err error) error {
	if err == nil {
		return nil
	}
	if masked := masker(t).Replace(err.Error()); masked != err.Error() {
		return errors.New(masked)
	}
	return err
}
