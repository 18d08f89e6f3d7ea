package config

import (
	"cmp"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/yamlfile"
)

// DefaultWorkspace always exists.
const DefaultWorkspace = "default"

// Workspace says who may use a workspace. What it sets for infrastructure is merged into a Config when it is active.
type Workspace struct {
	Private      bool     `json:"private,omitempty"`
	AllowedUsers []string `json:"allowed_users,omitempty"`
	// Disabled lists the infrastructure that it may not use.
	Disabled []string `json:"disabled,omitempty"`
	// Weight is its claim to a fair share of the queue, or 0 if none is set. GuaranteedGPUs is by accelerator.
	Weight         float64            `json:"weight,omitempty"`
	GuaranteedGPUs map[string]float64 `json:"guaranteed_gpus,omitempty"`
	// Autostop is nil if its clusters may keep idle GPUs for as long as they like.
	Autostop *GPURule `json:"autostop,omitempty"`
}

// GPURule ends a cluster whose GPUs have been idle for a time.
type GPURule struct {
	IdleMinutes int  `json:"idle_minutes"`
	Down        bool `json:"down,omitempty"`
}

func readGPURule(n *yamlfile.Node) *GPURule {
	if n == nil {
		return nil
	}
	n.Fields("idle_minutes", "down", "wait_for")
	n.Require("wait_for").OneOf("gpu")
	return &GPURule{IdleMinutes: max(n.Require("idle_minutes").Minutes(), 1), Down: n.Get("down").Bool()}
}

// Admits reports whether a user who is no admin may use the workspace.
func (w Workspace) Admits(id, name string) bool {
	return !w.Private || slices.ContainsFunc(w.AllowedUsers, func(allowed string) bool {
		return allowed == id || strings.EqualFold(allowed, name)
	})
}

// ActiveWorkspace is where new clusters go.
func (c *Config) ActiveWorkspace() string { return cmp.Or(c.Workspace, DefaultWorkspace) }

func (s stack) workspaces(providers Providers) map[string]Workspace {
	all := map[string]Workspace{DefaultWorkspace: {}}
	for _, source := range s.all().At("workspaces") {
		for _, entry := range source.Entries() {
			ls := s.all().At("workspaces", entry.Name())
			w := Workspace{Private: ls.Top("private").Bool(), AllowedUsers: ls.Top("allowed_users").Texts()}
			w.Weight, w.GuaranteedGPUs = ls.Top("weight").Number(leastWeight), readGuarantee(ls.At("guaranteed_gpus"))
			w.Autostop = readGPURule(ls.Top("autostop"))
			for _, cloud := range providers.cloudsAndStores() {
				if ls.Top(cloud, "disabled").Bool() {
					w.Disabled = append(w.Disabled, cloud)
				}
			}
			all[entry.Name()] = w
		}
	}
	return all
}

// within returns the stack with a workspace's settings above every file, and the variables that pick its accounts.
func (s stack) within(providers Providers, workspace string) (stack, environ.Vars) {
	own := s.all().At("workspaces", workspace)
	var settings Values
	for _, n := range own {
		n = n.Clone(&yamlfile.Report{})
		n.Delete("private", "allowed_users", "weight", "guaranteed_gpus", "autostop")
		for _, cloud := range n.Entries() {
			cloud.Delete("disabled", providers.Get(cloud.Name()).AccountKey)
		}
		n.Children = slices.DeleteFunc(n.Children, func(cloud *yamlfile.Node) bool { return len(cloud.Children) == 0 })
		settings = append(settings, n)
	}
	var vars environ.Vars
	for _, p := range providers {
		if account := own.Top(p.Name, p.AccountKey).Word(); account != "" {
			vars = vars.With(p.AccountVars(account))
		}
	}
	return stack{s.files, slices.Concat(settings, s.overrides)}, vars
}
