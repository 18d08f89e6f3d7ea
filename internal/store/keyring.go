package store

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/base/filelock"
	"github.com/aloft-run/aloft/internal/blobs"
)

// The variables that hold the key of sealed values, and the key that it replaces.
const (
	SecretKeyVar   = "ALOFT_SECRET_KEY"
	PreviousKeyVar = "ALOFT_PREVIOUS_SECRET_KEY"
)

const (
	shortestKey = 32
	keyFile     = "secret.key"
)

// secretKey is what is derived from one key's text.
type secretKey struct {
	// name tells keys apart, and says nothing about them.
	name   string
	sealer cipher.AEAD
	blobs  *blobs.Key
}

func deriveKey(text string) (*secretKey, error) {
	if len(text) < shortestKey {
		return nil, fmt.Errorf("the secret key has under %d characters; set %s to the output of `openssl rand -hex 32`",
			shortestKey, SecretKeyVar)
	}
	derived, err := hkdf.Key(sha256.New, []byte(text), nil, "aloft store", 40)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(derived[:32])
	if err != nil {
		return nil, err
	}
	key := &secretKey{name: hex.EncodeToString(derived[32:])}
	if key.sealer, err = cipher.NewGCMWithRandomNonce(block); err != nil {
		return nil, err
	}
	key.blobs, err = blobs.NewKey(text)
	return key, err
}

func (k *secretKey) seal(purpose string, secret []byte) []byte {
	return k.sealer.Seal(nil, nil, secret, []byte(purpose))
}

// keyring is the keys that a process has. It never changes.
type keyring struct {
	// all has the newest first.
	all []*secretKey
	// sealing is the newest, except where a server that lacks the newest may still run.
	sealing *secretKey
	// switched is set once the database has named the newest key as the one to seal with.
	switched bool
	inFile   bool
}

// open returns a secret and the key that opened it, which is nil if none did.
func (k *keyring) open(purpose string, sealed []byte) ([]byte, *secretKey) {
	for _, key := range k.all {
		if secret, err := key.sealer.Open(nil, nil, sealed, []byte(purpose)); err == nil {
			return secret, key
		}
	}
	return nil, nil
}

func (k *keyring) has(name string) bool {
	return slices.ContainsFunc(k.all, func(key *secretKey) bool { return key.name == name })
}

// offered names the newest key that the process can use. Those that read the file can use whatever it comes to hold.
func (k *keyring) offered() string {
	if k.inFile {
		return keyFile
	}
	return k.all[0].name
}

// keySource is the given keys, or else the folder whose file holds one key on each line, the newest first.
type keySource struct{ given, previous, dir string }

func newKeySource(o Options) keySource { return keySource{o.SecretKey, o.PreviousKey, o.Dir} }

func (k keySource) path() string { return filepath.Join(k.dir, keyFile) }

// load makes the file if there is none and that is allowed.
func (k keySource) load(mayCreate bool) (*keyring, error) {
	keys, texts := &keyring{inFile: k.given == ""}, []string{k.given}
	switch {
	case keys.inFile && k.previous != "":
		return nil, fmt.Errorf("%s is set and %s is not; set that to the new key", PreviousKeyVar, SecretKeyVar)
	case keys.inFile:
		text, err := os.ReadFile(k.path())
		if errors.Is(err, fs.ErrNotExist) && mayCreate {
			text, err = k.addToFile(false)
		}
		if err != nil {
			return nil, fmt.Errorf("reading the secret key: %w", err)
		}
		texts = strings.Split(strings.TrimSpace(string(text)), "\n")
	case k.previous != "" && k.previous != k.given:
		texts = append(texts, k.previous)
	}
	for _, text := range texts {
		if keys.inFile {
			text = strings.TrimSpace(text)
		}
		key, err := deriveKey(text)
		if err != nil {
			return nil, err
		}
		keys.all = append(keys.all, key)
	}
	keys.sealing = keys.all[0]
	return keys, nil
}

// addToFile puts a new key at the top of the file, and returns the file's text. Unless told always, it adds only the first key.
func (k keySource) addToFile(always bool) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), busyTimeout)
	defer cancel()
	lock, err := filelock.Acquire(ctx, k.dir)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	text, err := os.ReadFile(k.path())
	if err == nil && !always || err != nil && !errors.Is(err, fs.ErrNotExist) {
		return text, err
	}
	text = append([]byte(rand.Text()+rand.Text()+"\n"), text...)
	return text, atomicfile.WriteDurably(k.path(), text, 0o600)
}

// keyring returns the keys to seal with, and makes the first if there is none.
func (s *Store) keyring() (*keyring, error) { return s.loadKeyring(true) }

// loadKeyring loads the keys when they are first needed, since many commands need none.
func (s *Store) loadKeyring(mayCreate bool) (keys *keyring, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.keys == nil {
		s.keys, err = s.keySource.load(mayCreate)
	}
	return s.keys, err
}

// reloadKeyring takes up the keys that a rotation has added to the file. A process never trades its own key for a stranger.
func (s *Store) reloadKeyring() (*keyring, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	keys, err := s.keySource.load(false)
	if err != nil {
		return nil, err
	} else if !keys.has(s.keys.sealing.name) {
		return nil, fmt.Errorf("%s no longer has the secret key that is in use; add the lines of your backup to it", s.keySource.path())
	}
	s.keys = keys
	return keys, nil
}

// refreshKeyring makes this process seal with the key that a rotation has chosen.
func (s *Store) refreshKeyring(ctx context.Context) (*keyring, error) {
	keys, err := s.keyring()
	if err != nil {
		return nil, err
	} else if keys.inFile {
		return s.reloadKeyring()
	}
	chosen := keys.all[len(keys.all)-1]
	check, err := one(ctx, s, "reading which key is in use", column[string], `SELECT value FROM secrets WHERE name = $1`, keyCheck)
	if err == nil {
		_, chosen = keys.open("secret/"+keyCheck, decodeSealed(check))
	} else if !errors.Is(err, ErrNotFound) {
		return nil, err
	}
	if chosen == nil {
		return nil, fmt.Errorf("reading the %s: %w", keyCheck, errAnotherKey)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.keys.switched { // a slower call may have read the database before the rotation began
		s.keys = &keyring{all: keys.all, sealing: chosen, switched: chosen == keys.all[0]}
	}
	return s.keys, nil
}
