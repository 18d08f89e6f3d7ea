package gitrepo

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

const (
	ownConfig = ".git/config"
	// offeredConfig is the name under which the clone's config travels, to leave each node's in place.
	offeredConfig = ".git/aloft-config"
)

func offerConfig(folder string) error {
	text, err := os.ReadFile(filepath.Join(folder, ownConfig))
	if err != nil {
		return err
	}
	path := filepath.Join(folder, offeredConfig)
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, text) {
		return nil
	}
	return os.WriteFile(path, text, 0o644)
}

// MergeConfig adds to a node's config the sections that came with the checkout and that it lacks. It needs no git.
func MergeConfig(folder string) error {
	offered, err := os.ReadFile(filepath.Join(folder, offeredConfig))
	if err != nil {
		return fmt.Errorf("reading the checkout's git config: %w", err)
	}
	path := filepath.Join(folder, ownConfig)
	own, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("reading the node's git config: %w", err)
	}
	missing := missingSections(string(own), string(offered))
	if missing == "" {
		return nil
	}
	if len(own) > 0 && !bytes.HasSuffix(own, []byte("\n")) {
		missing = "\n" + missing
	}
	// Appending cannot lose a setting, and leaves no lock behind if the agent is killed.
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err == nil {
		_, err = file.WriteString(missing)
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		return fmt.Errorf("adding to the node's git config: %w", err)
	}
	return nil
}

func missingSections(own, offered string) string {
	has := map[string]bool{}
	for line := range strings.Lines(own) {
		has[strings.TrimSpace(line)] = true
	}
	var missing strings.Builder
	wanted := false
	for line := range strings.Lines(offered) {
		if header := strings.TrimSpace(line); strings.HasPrefix(header, "[") {
			wanted = !has[header]
		}
		if wanted {
			missing.WriteString(line)
		}
	}
	return missing.String()
}
