package task

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
)

const (
	maxHooks    = 32
	maxHookSize = 16 << 10
)

// WaitForGPU is the wait_for of a cluster that counts as idle while its GPUs are.
const WaitForGPU = "gpu"

// WaitForValues lists what autostop can wait for.
func WaitForValues() []string { return []string{"jobs_and_ssh", "jobs", WaitForGPU, "none"} }

// WaitsForGPU is safe to call on nil.
func (a *Autostop) WaitsForGPU() bool { return a != nil && !a.Off && a.WaitFor == WaitForGPU }

// idlePolicy is autostop, with the hook that its older form can hold.
type idlePolicy struct {
	autostop *Autostop
	hooks    []Hook
}

// readAutostop raises 0 idle minutes to 1, or a cluster could go before its job arrives.
func readAutostop(n *yamlfile.Node) idlePolicy {
	switch on, isBool := n.AsBool(); {
	case n.Is(yamlfile.Null):
		return idlePolicy{}
	case on:
		return idlePolicy{autostop: &Autostop{IdleMinutes: 1}}
	case isBool:
		return idlePolicy{autostop: &Autostop{Off: true}}
	case !n.Is(yamlfile.Map):
		return idlePolicy{autostop: &Autostop{IdleMinutes: max(n.Minutes(), 1)}}
	}
	n.Fields("idle_minutes", "down", "wait_for", "hook", "hook_timeout")
	policy := idlePolicy{autostop: &Autostop{
		IdleMinutes: max(n.Get("idle_minutes").Minutes(), 1),
		Down:        n.Get("down").Bool(),
		WaitFor:     n.Get("wait_for").OneOf(WaitForValues()...),
	}}
	if n.Get("hook") != nil || n.Get("hook_timeout") != nil {
		event := "stop"
		if policy.autostop.Down {
			event = "down"
		}
		policy.hooks = []Hook{readHook(n.Require("hook"), n.Get("hook_timeout"), []string{event})}
	}
	return policy
}

func readHooks(n *yamlfile.Node) []Hook {
	if len(n.Items()) > maxHooks {
		n.Errorf("over the limit of %d hooks", maxHooks)
		return nil
	}
	var hooks []Hook
	for _, item := range n.Items() {
		item.Fields("run", "events", "timeout")
		all := []string{"stop", "preemption", "down"}
		var events []string
		for _, name := range item.Get("events").OneOrMore() {
			if event := name.OneOf(all...); !slices.Contains(events, event) {
				events = append(events, event)
			}
		}
		if listed := item.Get("events"); listed == nil {
			events = all
		} else if len(events) == 0 {
			listed.Errorf("the hook would never run; list some of %s", strings.Join(all, ", "))
		}
		hooks = append(hooks, readHook(item.Require("run"), item.Get("timeout"), events))
	}
	return hooks
}

func readHook(run, timeout *yamlfile.Node, events []string) Hook {
	hook := Hook{Run: readScript(run), Events: events}
	if len(hook.Run) > maxHookSize {
		run.Errorf("over the limit of 16 KiB; have the hook call a script in the workdir")
	} else if run.Is(yamlfile.Scalar) && strings.TrimSpace(hook.Run) == "" {
		run.Errorf("the hook has nothing to run")
	}
	hook.Timeout = time.Duration(timeout.IntOr(3600, 1, 365*24*3600)) * time.Second
	return hook
}

func readJobRecovery(n *yamlfile.Node) *JobRecovery {
	const usual = "EAGER_NEXT_REGION"
	strategy := n
	if n.Is(yamlfile.Map) {
		n.Fields("strategy", "max_restarts_on_errors", "recover_on_exit_codes", "hang_timeout")
		strategy = n.Get("strategy")
	}
	name := strategy.OneOf(usual, "FAILOVER", "none")
	if name == "none" || n.Is(yamlfile.Null) {
		if strategy == n {
			return nil
		}
		name = ""
	}
	recovery := &JobRecovery{
		Strategy:            cmp.Or(name, usual),
		MaxRestartsOnErrors: n.Get("max_restarts_on_errors").Int(0, yamlfile.Unlimited),
	}
	if limit := n.Get("hang_timeout"); limit != nil {
		const shortest = 10 * time.Second // two of a node's samples
		if recovery.HangTimeout = limit.Duration(time.Minute); recovery.HangTimeout < shortest {
			limit.Errorf("must be at least %s; write a time such as 15m, or leave it out", shortest)
		}
	}
	for _, item := range n.Get("recover_on_exit_codes").OneOrMore() {
		if code := item.Int(0, 255); slices.Contains(recovery.RecoverOnExitCodes, code) {
			item.Errorf("%s is listed twice", item.Show())
		} else {
			recovery.RecoverOnExitCodes = append(recovery.RecoverOnExitCodes, code)
		}
	}
	return recovery
}
