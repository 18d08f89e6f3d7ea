package session

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/aloft-run/aloft/internal/base/textfile"
	"github.com/aloft-run/aloft/internal/base/yamlfile"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/task"
)

// TaskOptions is how to parse a task that is to be launched from this machine.
func (s *Session) TaskOptions(overrides task.Overrides) task.Options {
	return task.Options{Overrides: overrides, Locate: s.locate, Providers: s.Local.Providers(), RefuseUnsupported: true}
}

// locate implements task.Options.Locate for this machine.
func (s *Session) locate(path string) (absolute string, isFolder bool, err error) {
	path = s.Vars.ExpandHome(path)
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", false, errors.New("does not exist" + RelativeHint(path))
	} else if err != nil {
		return "", false, fmt.Errorf("cannot be read: %w", errors.Unwrap(err))
	}
	absolute, err = filepath.Abs(path)
	return absolute, info.IsDir(), err
}

// RelativeHint ends the error about a path that is missing.
func RelativeHint(path string) string {
	folder, err := os.Getwd()
	if err != nil || filepath.IsAbs(path) {
		return ""
	}
	return "; relative paths start from the current folder, " + folder
}

// ReadKeyPair reads the files under service.tls.
func (s *Session) ReadKeyPair(service *task.Service) (certificate string, key task.Secret, _ error) {
	var texts [2]string
	for i, path := range []string{service.CertFile, service.KeyFile} {
		data, err := yamlfile.ReadFile(s.Vars.ExpandHome(path))
		if err != nil {
			return "", "", fmt.Errorf("service.tls: %w", err)
		}
		if texts[i], err = textfile.Decode(data); err != nil {
			return "", "", fmt.Errorf("service.tls: %s is not a PEM file: %w", path, err)
		}
	}
	return texts[0], task.Secret(texts[1]), nil
}

// LoadConfig merges the user's config files with what the sources add to them.
func (s *Session) LoadConfig(sources config.Sources) (*config.Config, error) {
	sources.Providers, sources.Vars, sources.Controller = s.Local.Providers(), s.Vars, task.ControllerRules()
	if sources.ReadFile == nil {
		sources.ReadFile = yamlfile.ReadFile
	}
	return config.Load(sources)
}
