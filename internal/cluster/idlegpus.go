package cluster

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/webhook"
	"github.com/aloft-run/aloft/internal/wire"
)

var errNoGPUs = errors.New("cannot honour `wait_for: gpu`, as the nodes have no GPUs that aloft can read; wait for something else")

// gpuRule returns the autostop that a workspace gives to its users' own clusters that have GPUs, or nil.
func (m *Manager) gpuRule(workspace, managedBy string, offer provider.Offer) *task.Autostop {
	rule := m.Config.Server.Workspaces[workspace].Autostop
	if rule == nil || managedBy != "" || gpusOf(offer).Count == 0 {
		return nil
	}
	return &task.Autostop{IdleMinutes: rule.IdleMinutes, Down: rule.Down, WaitFor: task.WaitForGPU}
}

// withGPURule lets the providers refuse, before anything is made, a workspace's rule that they could not honour.
func (m *Manager) withGPURule(reqs []provider.Request, managedBy string) {
	for i := range reqs {
		if req := &reqs[i]; req.Autostop == nil {
			req.Autostop = m.gpuRule(m.Config.ActiveWorkspace(), managedBy, provider.Offer{Accelerator: req.Resources.Accelerator})
		}
	}
}

// gpuTimer returns how long a cluster's GPUs may be idle, or 0 for no limit. Its own setting cannot lengthen its workspace's.
func gpuTimer(own, rule *task.Autostop) time.Duration {
	var limits []int
	for _, a := range []*task.Autostop{own, rule} {
		if a.WaitsForGPU() {
			limits = append(limits, max(a.IdleMinutes, 1))
		}
	}
	if len(limits) == 0 {
		return 0
	}
	return time.Duration(slices.Min(limits)) * time.Minute
}

// checkNotify refuses webhooks that a cluster would never call.
func (m *Manager) checkNotify(t *task.Task) error {
	hasTimer := t.Autostop.WaitsForGPU() || m.Config.Server.Workspaces[m.Config.ActiveWorkspace()].Autostop != nil
	for _, hook := range t.Notify {
		if !hasTimer || !slices.Contains(hook.States, task.NotifyIdle) {
			return errors.New("notify is for managed jobs, and on a cluster only for the state IDLE of `autostop: {wait_for: gpu}`; " +
				"remove it from the task, or use `aloft jobs launch`")
		}
	}
	return nil
}

// idleWarnings returns the calls with which the head tells webhooks that idle GPUs are about to end a cluster.
func idleWarnings(c *store.Cluster, hooks []task.Webhook, autodown *wire.Autodown) *[]wire.HTTPCall {
	if len(hooks) == 0 || autodown == nil {
		return nil
	}
	fate := "removed"
	if autodown.Stop {
		fate = "stopped"
	}
	warning := webhook.IdleWarning{
		Cluster: c.Name, User: c.OwnerName, Status: task.NotifyIdle,
		Cause: fmt.Sprintf("its GPUs are idle, so it will be %s within minutes, unless one is used", fate),
	}
	var calls []wire.HTTPCall
	for _, hook := range hooks {
		body := warning.JSON()
		if hook.Format == task.FormatSlack {
			body = warning.Slack()
		}
		// A node would take $NAME for one of its variables.
		calls = append(calls, wire.HTTPCall{Method: http.MethodPost, URL: strings.ReplaceAll(string(hook.URL), "$", "%24"), Body: string(body)})
	}
	return &calls
}
