package cluster

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/credentials/bundle"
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
		task.SettingNotify,
		task.SettingVolumes,
	}
}

// checkSupport refuses, by name, what no provider can honour.
func (m *Manager) checkSupport(t *task.Task) error {
	return errcode.WithKind(errcode.NotSupported, cmp.Or(unsupported(t), m.checkNotify(t)))
}

func unsupported(t *task.Task) error {
	for _, name := range t.Credentials {
		if t.Secrets[bundle.Variable(name)] == "" {
			return fmt.Errorf("cannot honour `credentials: [%s]`, which only aloft's command line collects; pass the keys under secrets", name)
		}
	}
	var refused []string
	for _, setting := range t.Settings() {
		if !slices.Contains(honouredSettings(), setting) {
			refused = append(refused, string(setting))
		}
	}
	switch {
	case slices.ContainsFunc(t.Resources, func(r task.Resources) bool { return r.Priority != 0 }):
		return errors.New("resources.priority puts managed jobs in order; remove it, or use `aloft jobs launch`")
	case t.CheckForCluster() != nil:
		return t.CheckForCluster()
	case len(refused) > 0:
		return fmt.Errorf("this version of aloft cannot honour %s; remove it from the task", strings.Join(refused, ", "))
	}
	return nil
}

// checkConfig refuses the keys that bear on a provider and that it does not honour.
func (m *Manager) checkConfig(traits provider.Traits) error {
	if key := "nvidia_gpus.disable_ecc"; m.Config.DisableECC && !config.Under(key, traits.SharedConfigKeys...) {
		return fmt.Errorf("cannot honour the config key %s, as aloft does not own the machine that it would reboot; remove it", key)
	}
	for _, key := range m.Config.Keys {
		if rest, own := strings.CutPrefix(key, traits.Name+"."); own && !config.Under(rest, traits.ConfigKeys...) {
			return fmt.Errorf("cannot honour the config key %s; remove it", key)
		}
	}
	return nil
}

// foreignConfigKeys names what a task's own config section sets for other infrastructure than a provider.
func foreignConfigKeys(t *task.Task, traits provider.Traits) []string {
	keys := slices.DeleteFunc(slices.Clone(t.Config.Keys), func(key string) bool {
		return config.Under(key, append([]string{traits.Name, "hooks"}, traits.SharedConfigKeys...)...)
	})
	if len(keys) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("The task's config sets %s, which has no effect on %s.", strings.Join(keys, ", "), traits.Title)}
}

// nodeSettings digests the config keys that would shape a cluster's nodes if they were made now.
func (m *Manager) nodeSettings(place provider.Place) []string {
	p, _ := m.Provider(place.Provider)
	shaper, ok := p.(provider.NodeSettingsReporter)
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
