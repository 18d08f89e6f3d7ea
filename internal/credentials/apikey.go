package credentials

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/textfile"
	"github.com/aloft-run/aloft/internal/base/yamlfile"
)

// APIKey is an API key, with the project or group that was kept beside it.
type APIKey struct {
	Secret, Scope string
}

// APIKeySources is the places where a user may keep a cloud's key. The first that has one wins.
type APIKeySources struct {
	// SecretVar and ScopeVar are environment variables.
	SecretVar, ScopeVar string
	Files               []APIKeyFile
	// Advice says how to get a key and where to put it.
	Advice string
}

// APIKeyFile is a file that may hold a key.
type APIKeyFile struct {
	// Path may begin with ~.
	Path  string
	Parse func(text string) APIKey
}

// BareAPIKey parses a file that holds nothing else.
func BareAPIKey(text string) APIKey { return APIKey{Secret: text} }

// ParseFields reads a YAML or JSON file. What does not fit is left out, as a parser's complaint could quote the key.
func ParseFields[T any](text string) (fields T) {
	_ = yaml.Unmarshal([]byte(text), &fields)
	return fields
}

// Exists reports whether there is any sign of a key.
func (k APIKeySources) Exists(vars environ.Vars) bool {
	return vars[k.SecretVar] != "" || slices.ContainsFunc(k.Files, func(file APIKeyFile) bool {
		_, err := os.Stat(vars.ExpandHome(file.Path))
		return err == nil
	})
}

// Read finds the key. It is called for each request, so that a new key works at once.
func (k APIKeySources) Read(vars environ.Vars) (APIKey, error) {
	key, source, err := k.find(vars)
	if scope := vars[k.ScopeVar]; scope != "" {
		key.Scope = scope
	}
	key.Secret, key.Scope = strings.TrimSpace(key.Secret), strings.TrimSpace(key.Scope)
	switch {
	case err != nil:
	case source == "":
		err = errors.New("there is no API key")
	case key.Secret == "":
		err = fmt.Errorf("%s holds no API key that can be read", source)
	case strings.ContainsFunc(key.Secret, func(r rune) bool { return r <= ' ' || r > '~' }):
		err = fmt.Errorf("the API key in %s has spaces, line breaks or other stray characters", source)
	default:
		return key, nil
	}
	return APIKey{}, fmt.Errorf("%w; %s", err, k.Advice)
}

func (k APIKeySources) find(vars environ.Vars) (key APIKey, source string, err error) {
	if secret := vars[k.SecretVar]; secret != "" {
		return APIKey{Secret: secret}, k.SecretVar, nil
	}
	for _, file := range k.Files {
		data, err := yamlfile.ReadFile(vars.ExpandHome(file.Path))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return APIKey{}, file.Path, err
		}
		text, err := textfile.Decode(data)
		if err != nil {
			return APIKey{}, file.Path, err
		}
		if key, source = file.Parse(text), file.Path; strings.TrimSpace(key.Secret) != "" {
			break
		}
	}
	return key, source, nil
}
