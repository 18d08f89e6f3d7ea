// Package bundle is the form in which the credentials that a task names travel to its nodes: as one of the task's secrets.
// The client fills a bundle, so a server never adds credentials of its own, and the agent unpacks it without knowing the cloud.
package bundle

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	variablePrefix = "ALOFT_CREDENTIALS_"
	// FolderMark stands for the folder that the files are unpacked into, in a file's text.
	FolderMark = "@ALOFT_CREDENTIALS_FOLDER@"
)

// Names lists what a task may name under credentials.
func Names() []string { return []string{"aws", "gcp", "azure", "kubernetes"} }

// Variable is the name of the secret that holds a bundle.
func Variable(name string) string { return variablePrefix + strings.ToUpper(name) }

// Bundle is what one cloud's tools need to sign in.
type Bundle struct {
	Vars map[string]string `json:"vars,omitempty"`
	// Files maps relative paths to their text. Paths maps variables to the relative paths that they point at.
	Files map[string]string `json:"files,omitempty"`
	Paths map[string]string `json:"paths,omitempty"`
}

// Encode returns the value of the bundle's secret.
func (b Bundle) Encode() string {
	text, _ := json.Marshal(b) // strings always encode
	return string(text)
}

func decode(env map[string]string, name string) (b Bundle, err error) {
	if text, found := env[Variable(name)]; found && json.Unmarshal([]byte(text), &b) != nil {
		return b, fmt.Errorf("%s is set by aloft, for `credentials: [%s]`; remove it from the task", Variable(name), name)
	}
	return b, nil
}

// AddVars adds the variables of the bundles in an environment to it. Those that it has already win.
func AddVars(env map[string]string) {
	for _, name := range Names() {
		b, _ := decode(env, name) // Unpack reports it
		for variable, value := range b.Vars {
			if _, own := env[variable]; !own {
				env[variable] = value
			}
		}
	}
}

// Unpack writes the files of the bundles in an environment to a folder.
// It returns the environment with their paths in place of the bundles.
func Unpack(env map[string]string, folder string) (map[string]string, error) {
	env = maps.Clone(env)
	for _, name := range Names() {
		b, err := decode(env, name)
		if err != nil {
			return nil, err
		}
		delete(env, Variable(name))
		for _, file := range slices.Sorted(maps.Keys(b.Files)) {
			if err := write(folder, file, strings.ReplaceAll(b.Files[file], FolderMark, folder)); err != nil {
				return nil, fmt.Errorf("writing the credentials for %s: %w", name, err)
			}
		}
		for variable, file := range b.Paths {
			if _, own := env[variable]; !own {
				env[variable] = filepath.Join(folder, file)
			}
		}
	}
	return env, nil
}

func write(folder, file, text string) error {
	if !filepath.IsLocal(file) {
		return errors.New("a file's path leads out of their folder")
	}
	path := filepath.Join(folder, file)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return os.WriteFile(path, []byte(text), 0o600)
}
