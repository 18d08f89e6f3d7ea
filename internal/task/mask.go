package task

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/mask"
)

// credentialName matches by the words of a name, so that HF_TOKEN is a credential and MAX_TOKENS and TOKENIZER are not.
var credentialName = pattern(`(?i)(token|secrets?|password|passwd|passphrase|keys?|credentials?|cookie|webhook)[0-9]*(_|$)|` +
	`(^|_)(auth|authorization|creds|dsn|jwt|pass|pat|pwd|sas|connection_string)(_|$)`)

// MaskEnv returns the value to show for one of a task's envs. People pass credentials there too.
func MaskEnv(name, value string) string {
	if credentialName().MatchString(name) && value != "" {
		return Redacted
	}
	return mask.Passwords(value)
}

// ShownEnvs returns the task's envs as its owner may see them. An env file's entries are secrets as well.
func (t *Task) ShownEnvs() map[string]string {
	shown := make(map[string]string, len(t.Envs))
	for name, value := range t.Envs {
		_, isSecret := t.Secrets[name]
		shown[name] = variable{value: value, secret: isSecret}.masked(name, maskCredentials)
	}
	return shown
}

func isMasked(value string) bool { return value == Redacted || strings.Contains(value, Redacted+"@") }

// CheckUnmasked refuses a task that has the mask in place of a value, as one that was copied from a record may.
func (t *Task) CheckUnmasked() error {
	const cause = "holds " + Redacted + ", which aloft shows in place of a secret"
	for _, name := range slices.Sorted(maps.Keys(t.Envs)) {
		if _, shadowed := t.Secrets[name]; isMasked(t.Envs[name]) && !shadowed {
			return fmt.Errorf("envs: %s %s; pass the real value with --env %[1]s=VALUE", name, cause)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(t.Secrets)) {
		if isMasked(string(t.Secrets[name])) {
			return fmt.Errorf("secrets: %s %s; export the real value and pass --secret %[1]s", name, cause)
		}
	}
	// Variables are filled into these sections, and so is the mask.
	for _, section := range []struct {
		name   string
		masked bool
	}{
		{"workdir", holdsMask(t.Workdir)}, {"file_mounts", holdsMask(t.FileMounts)},
		{"volumes", holdsMask(t.Volumes)}, {"service", holdsMask(t.Service)},
	} {
		if section.masked {
			return fmt.Errorf("%s %s; write the variable there, as $NAME", section.name, cause)
		}
	}
	return nil
}

func holdsMask[T any](section T) bool {
	text, _ := json.Marshal(section) // plain structs always encode
	quoted, _ := json.Marshal(Redacted)
	return strings.Contains(string(text), strings.Trim(string(quoted), `"`))
}
