// Package rclone runs rclone, which moves all of aloft's bytes to and from buckets.
package rclone

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

const (
	// RemoteName is what every remote is called, as each run of rclone has only one.
	RemoteName = "bucket"
	// MarkFile is the object by which aloft knows a bucket that it made. Nodes do not see it.
	MarkFile = ".aloft-bucket"
)

// Remote is a bucket, or a path in one, and all that is needed to reach it.
type Remote struct {
	// URI is the user's name for it.
	URI string `json:"uri"`
	// Path is BUCKET or BUCKET/KEY.
	Path string `json:"path"`
	// Settings are those of rclone's backend, but for Secrets.
	Settings map[string]string `json:"settings"`
	// Secrets are the settings that say who is asking. With none, nobody is.
	Secrets map[string]string `json:"secrets,omitempty"`
	// Files, if set, names all that a store which cannot be listed holds. Path is then empty, or the only one of them.
	Files []string `json:"files,omitempty"`
}

// Ambient is the Secrets of whatever identity the machine itself has.
func Ambient() map[string]string { return map[string]string{"env_auth": "true"} }

// IsAmbient reports whether the remote goes by the machine's own identity.
func (r Remote) IsAmbient() bool { return maps.Equal(r.Secrets, Ambient()) }

// As is the same place under other credentials.
func (r Remote) As(secrets map[string]string) Remote {
	r.Secrets = secrets
	return r
}

// With is the same remote with one more setting.
func (r Remote) With(key, value string) Remote {
	r.Settings = maps.Clone(r.Settings)
	r.Settings[key] = value
	return r
}

// WithMarkers is the same remote with objects that stand for empty folders, unless its store can have none.
func (r Remote) WithMarkers() Remote {
	return r.With("directory_markers", cmp.Or(r.Settings["directory_markers"], "true"))
}

// Below is a path under the remote's.
func (r Remote) Below(name string) Remote {
	r.Path += "/" + name
	return r
}

// IsRoot reports whether the remote is a whole bucket.
func (r Remote) IsRoot() bool { return !strings.Contains(r.Path, "/") }

// Arg is the remote on rclone's command line.
func (r Remote) Arg() string { return RemoteName + ":" + r.Path }

// Filter is the flags that hide the MarkFile.
func (r Remote) Filter() []string {
	if r.IsRoot() {
		return []string{"--exclude=/" + MarkFile}
	}
	return nil
}

func (r Remote) options() map[string]string {
	// Without the first two, a write to a bucket that has been deleted would make it again.
	all := map[string]string{"no_check_bucket": "true", "no_check_container": "true"}
	if len(r.Secrets) == 0 {
		all["anonymous"] = "true"
	}
	maps.Copy(all, r.Settings)
	maps.Copy(all, r.Secrets)
	return all
}

// environment describes the remote to rclone without a file or an argument.
func (r Remote) environment() (pairs []string) {
	for key, value := range r.options() {
		pairs = append(pairs, strings.ToUpper("RCLONE_CONFIG_"+RemoteName+"_"+key)+"="+value)
	}
	return pairs
}

// ConfigFile describes the remote to a mount. One described by variables would
// name its cache after them, and lose track of it when a key is replaced.
func (r Remote) ConfigFile() ([]byte, error) {
	text, options := []byte("["+RemoteName+"]\n"), r.options()
	for _, key := range slices.Sorted(maps.Keys(options)) {
		if strings.ContainsAny(options[key], "\r\n") {
			return nil, fmt.Errorf("the %s for %s has a line break in it; remove that", key, r.URI)
		}
		text = fmt.Appendf(text, "%s = %s\n", key, options[key])
	}
	return text, nil
}
