package jobs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/store"
)

const callbackTimeout = time.Minute

// ErrCallbackOnTeam is why a team's server refuses a task with a callback.
var ErrCallbackOnTeam = errors.New(
	"a team's server cannot honour event_callback, which would run on its own host; remove it, and notify from the task's run")

// Notify implements Infra. The script's output is dropped, as it may hold anything.
func (c Clusters) Notify(ctx context.Context, o AttemptSpec, status store.JobStatus) error {
	t, err := c.Task(ctx, o.Job, o.Task)
	if err != nil {
		return err
	}
	m, err := c.Manager(ctx, o.Job, o.Task)
	if err != nil {
		return err
	} else if m.Env.Team {
		return ErrCallbackOnTeam
	}
	vars := m.Env.Vars.With(withVariables(t, o).Envs).With(environ.Vars{
		"JOB_ID": strconv.Itoa(o.Job.ID), "TASK_ID": strconv.Itoa(o.Task), "TASK_NAME": t.Name, "JOB_STATUS": string(status),
		"EVENT_TYPE": "Spot", "CLUSTER_NAME": "",
	})
	if where := o.Attempt.Placement; where != nil {
		vars["CLUSTER_NAME"] = where.Cluster
	}
	for name, secret := range t.Secrets {
		vars[name] = string(secret)
	}
	ctx, cancel := context.WithTimeout(ctx, callbackTimeout)
	defer cancel()
	// The script goes over standard input, as it may hold a secret and arguments are public.
	cmd := exec.CommandContext(ctx, "bash", "-c", `eval "$(cat)"`)
	cmd.Stdin, cmd.Env, cmd.Dir = bytes.NewReader([]byte(t.EventCallback)), vars.List(), m.Env.Vars.Home()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("for %s: %w", status, errors.Join(err, ctx.Err()))
	}
	return nil
}
