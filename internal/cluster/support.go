package cluster

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/task"
)

// honouredSettings are the optional settings of a task that work on every provider.
func honouredSettings() []task.Setting {
	return []task.Setting{
		task.SettingAutostop,
		task.SettingBuckets,
		task.SettingGitWorkdir,
		task.SettingHooks,
		task.SettingMaxDuration,
		task.SettingVolumes,
	}
}

// unhonouredConfig are the config keys that would bear on a launch on any
// provider, and that aloft cannot act on.
func unhonouredConfig() []string {
	return []string{"nvidia_gpus"}
}

// checkSupport refuses, by name, what no provider can honour.
func (m *Manager) checkSupport(t *task.Task) error {
	var refused []string
	for _, setting := range t.Settings() {
		if !slices.Contains(honouredSettings(), setting) {
			refused = append(refused, string(setting))
		}
	}
	if slices.Contains(refused, string(task.SettingEventCallback)) {
		return errors.New("event_callback is for managed jobs; remove it from the task, or use `aloft jobs launch`")
	} else if len(refused) > 0 {
		return fmt.Errorf("this version of aloft cannot honour %s; remove it from the task", strings.Join(refused, ", "))
	}
	for _, key := range m.Config.Keys {
		if under(key, unhonouredConfig()) {
			return fmt.Errorf("this version of aloft cannot honour the config key %s; remove it, or point SKYPILOT_GLOBAL_CONFIG at a file without it", key)
		}
	}
	return nil
}

// checkConfig refuses the keys of a provider's own section that it does not honour.
func (m *Manager) checkConfig(traits provider.Traits) error {
	for _, key := range m.Config.Keys {
		if rest, own := strings.CutPrefix(key, traits.Name+"."); own && !under(rest, traits.ConfigKeys) {
			return fmt.Errorf("cannot honour the config key %s; remove it", key)
		}
	}
	return nil
}

// under reports whether a dotted key is one of the given keys or lies below one.
func under(key string, parents []string) bool {
	return slices.ContainsFunc(parents, func(parent string) bool { return key == parent || strings.HasPrefix(key, parent+".") })
}

// inapplicable names what a task's own config section sets for other infrastructure than a provider.
func inapplicable(t *task.Task, traits provider.Traits) []string {
	keys := slices.DeleteFunc(slices.Clone(t.Config.Keys), func(key string) bool {
		return under(key, append([]string{traits.Name, "hooks"}, traits.SharedConfigKeys...))
	})
	if len(keys) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("The task's config sets %s, which has no effect on %s.", strings.Join(keys, ", "), traits.Title)}
}

// shape digests the config keys that would shape a cluster's nodes if they were made now.
func (m *Manager) shape(place provider.Place) []string {
	p, _ := m.Provider(place.Provider)
	shaper, ok := p.(provider.Shaper)
	if !ok {
		return nil
	}
	var words []string
	for key, value := range shaper.NodeSettings(place) {
		words = append(words, fmt.Sprintf("%s=%.8x", key, sha256.Sum256([]byte(value))))
	}
	slices.Sort(words)
	return words
}
