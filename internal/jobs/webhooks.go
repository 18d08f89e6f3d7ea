package jobs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"

	"github.com/aloft-run/aloft/internal/base/egress"
	"github.com/aloft-run/aloft/internal/base/mask"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/webhook"
)

// CheckWebhooks refuses a task's webhooks that a team's server would not connect to.
func CheckWebhooks(ctx context.Context, t *task.Task, allowed egress.Policy) error {
	for _, hook := range t.Notify {
		if err := allowed.CheckHost(ctx, hook.Host()); err != nil {
			return fmt.Errorf("cannot honour notify: %w", withWebhookAdvice(err))
		}
	}
	return nil
}

func withWebhookAdvice(err error) error {
	if refusal, ok := errors.AsType[*egress.RefusedError](err); ok {
		return fmt.Errorf("%w; an admin can allow it under %s in the server's config", refusal, config.WebhookAddressesKey)
	}
	return err
}

// Post implements Results.
func (r ClusterResults) Post(ctx context.Context, o AttemptSpec, notice store.JobNotice) error {
	t, err := r.clusters.Task(ctx, o.Job, o.Task)
	if err != nil {
		return err
	} else if notice.Webhook >= len(t.Notify) {
		return refused(errors.New("the task no longer has it"))
	}
	m, err := r.clusters.Manager(ctx, o.Job, o.Task)
	if err != nil {
		return err
	}
	hook := t.Notify[notice.Webhook]
	message, err := r.compose(ctx, o, t, notice)
	if err != nil {
		return err
	}
	settings := r.server.Config().Server
	if site := settings.PublicURL; site != "" {
		message.Link = fmt.Sprintf("%s/jobs/%d", site, o.Job.ID)
	}
	body := message.JSON()
	if hook.Format == task.FormatSlack {
		body = message.Slack()
	}
	var transport http.RoundTripper = egress.OpenTransport(m.Env.Vars)
	if m.Env.Team {
		transport = settings.Webhooks.Transport(r.server.Vars)
	}
	return withWebhookAdvice(webhook.Post(ctx, transport, string(hook.URL), body))
}

// compose masks the task's secrets, since the message leaves the server and is read by others than the job's owner.
func (r ClusterResults) compose(ctx context.Context, o AttemptSpec, t *task.Task, notice store.JobNotice) (webhook.Message, error) {
	secrets, err := r.clusters.Secrets(ctx, o.Job, o.Task)
	if err != nil {
		return webhook.Message{}, err
	}
	hide := mask.Secrets(secrets...)
	message := webhook.Message{
		ID: fmt.Sprintf("%.12s-%d-%d-%d", o.Job.Submission, o.Job.ID, o.Task, notice.Number), Time: notice.Time.UTC(),
		JobID: o.Job.ID, JobName: o.Job.Name, User: o.Job.OwnerName,
		Status: string(notice.Status), Cause: hide(notice.Cause), Attempt: notice.Attempt,
	}
	if len(o.Job.Tasks) > 1 {
		message.Task = t.Name
	}
	for _, v := range o.Job.Values {
		message.Values = append(message.Values, v.Name+"="+v.Value)
	}
	if lines := t.Notify[notice.Webhook].LogLines; lines > 0 && notice.Attempt > 0 {
		log, err := r.endOfLog(ctx, store.LogID{Job: o.Job.ID, Epoch: notice.Epoch}, lines)
		if err != nil {
			return message, err
		}
		message.Log = webhook.LastLines(log, lines, hide)
	}
	return message, nil
}

// endOfLog returns at least some last lines of a log, unless they are very long. It starts with a whole line, so as to cut no secret.
func (r ClusterResults) endOfLog(ctx context.Context, id store.LogID, lines int) ([]byte, error) {
	const enough = 1 << 20
	var log []byte
	start := int64(math.MaxInt64)
	for whole := true; whole && start > 0 && len(log) < enough && bytes.Count(log, []byte("\n")) <= lines; {
		chunks, err := r.clusters.Store.LogBefore(ctx, id, start)
		if err != nil {
			return nil, err
		}
		whole = len(chunks) > 0
		for _, chunk := range chunks {
			if whole = chunk.Missing == 0 && (log == nil || chunk.End() >= start); !whole {
				break
			} else if chunk.Offset < start { // chunks may overlap
				log, start = slices.Concat(chunk.Data[:min(int64(len(chunk.Data)), start-chunk.Offset)], log), chunk.Offset
			}
		}
	}
	if start > 0 {
		log = log[bytes.IndexAny(log, "\r\n")+1:]
	}
	return log, nil
}

// Secrets implements Submissions.
func (s StoredSubmissions) Secrets(ctx context.Context, job *store.ManagedJob, index int) (secrets []string, _ error) {
	sub, err := s.Read(ctx, job.Submission)
	if err != nil {
		return nil, err
	}
	t := sub.TaskOf(job.Rank, index).Task
	for _, secret := range t.Secrets {
		secrets = append(secrets, string(secret))
	}
	for name, shown := range t.ShownEnvs() {
		if shown != t.Envs[name] {
			secrets = append(secrets, t.Envs[name])
		}
	}
	for _, hook := range t.Notify {
		secrets = append(secrets, string(hook.URL))
	}
	if sub.Token != nil {
		secrets = append(secrets, sub.Token.Secret)
	}
	return secrets, nil
}
