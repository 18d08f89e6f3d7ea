package session

import (
	"context"
	"fmt"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/credentials"
	"github.com/aloft-run/aloft/internal/credentials/bundle"
	"github.com/aloft-run/aloft/internal/task"
)

// AddCredentials turns the credentials that a file's tasks name into secrets. Only the client does this, so a task gets only its user's.
func (s *Session) AddCredentials(ctx context.Context, file *task.File) error {
	for _, t := range file.Tasks {
		if len(t.Credentials) > 0 && t.Secrets == nil {
			t.Secrets = map[string]task.Secret{}
		}
		given := environ.Vars{}.With(t.Envs)
		for name, secret := range t.Secrets {
			given[name] = string(secret)
		}
		for _, name := range t.Credentials {
			found, err := credentials.Sources{Given: given, Own: s.Vars}.ForTask(ctx, name, s.Notes())
			if err != nil {
				return fmt.Errorf("collecting the task's credentials for %s: %w", name, err)
			}
			t.Secrets[bundle.Variable(name)] = task.Secret(found.Encode())
			s.Notes().Notef("The task asks for your %s credentials, and its scripts will get them.", name)
		}
	}
	return nil
}
