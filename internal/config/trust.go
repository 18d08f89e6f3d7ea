package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/errcode"
)

// DeniedError is a setting that its sender may not make.
type DeniedError struct{ Reason string }

func (e *DeniedError) Error() string { return e.Reason }

// ErrorCode implements errcode.Coder.
func (*DeniedError) ErrorCode() errcode.Code { return errcode.Forbidden }

// Deniedf makes a *DeniedError.
func Deniedf(format string, args ...any) error { return &DeniedError{fmt.Sprintf(format, args...)} }

// serverKeys are a server's own rules, which no client changes.
func serverKeys() []string {
	return strings.Fields(`admin_policy api_server daemons dashboard db limits plugins queue rbac workspaces jobs.controller serve.controller`)
}

// memberKeys is all that one who is no admin may set. A key is added only if it
// cannot reach the server, its credentials, the host under a node or anyone else's work.
// The mirrors under tools, for one, are where the server too gets programs that it runs.
func memberKeys(providers Providers) []string {
	keys := strings.Fields(`active_workspace allowed_clouds provision tools.supply tools.pip_index_url data nvidia_gpus
		jobs.bucket jobs.force_disable_cloud_bucket serve.bucket serve.force_disable_cloud_bucket`)
	for _, p := range providers {
		for key := range strings.FieldsSeq(p.MemberKeys) {
			keys = append(keys, p.Name+"."+key)
		}
	}
	return keys
}

func (t Trust) check(providers Providers, sent stack, keys keySet) error {
	if t == Owner {
		return nil
	}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		switch {
		case Under(key, serverKeys()...):
			return Deniedf("your config sets %s, which only the server's own config can; remove it", key)
		case t == Member && !Under(key, memberKeys(providers)...):
			return Deniedf("your config sets %s, which on this server only an admin may; remove it, or ask for it to be set for your workspace", key)
		}
	}
	if t == Admin {
		return nil
	}
	for _, p := range providers {
		if p.CheckMember == nil {
			continue
		}
		if err := p.CheckMember(sent.all().At(p.Name)); err != nil {
			return err
		}
	}
	return nil
}

// CheckPlainKey refuses a label or an annotation that may speak to a controller. Those that
// hand out identities, secrets, networks and quota all have a prefix, and aloft's own select nodes.
func CheckPlainKey(key string) error {
	if lower := strings.ToLower(key); strings.Contains(key, "/") || strings.HasPrefix(lower, "skypilot") ||
		strings.HasPrefix(lower, "aloft") || strings.HasPrefix(lower, "ray-") {
		return Deniedf("on this server only an admin may set a label or annotation such as %q; use a name without a / that is not aloft's own",
			key)
	}
	return nil
}
