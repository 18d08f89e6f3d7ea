// Package atomicfile replaces files so that a reader, or a crash, sees either
// the old contents or the new.
package atomicfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Write replaces the file at path with data.
func Write(path string, data []byte, mode fs.FileMode) error {
	return Copy(path, bytes.NewReader(data), mode)
}

// WriteDurably is Write for a file that cannot be made again, and so must outlast a loss of power.
func WriteDurably(path string, data []byte, mode fs.FileMode) error {
	if err := Write(path, data, mode); err != nil {
		return err
	}
	for _, name := range []string{path, filepath.Dir(path)} {
		file, err := os.Open(name)
		if err == nil {
			err = errors.Join(file.Sync(), file.Close())
		}
		if err != nil && name == path { // some file systems cannot sync a folder
			return fmt.Errorf("writing %s: %w", path, err)
		}
	}
	return nil
}

// Copy replaces the file at path with all that r holds.
func Copy(path string, r io.Reader, mode fs.FileMode) error {
	temp, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	_, err = io.Copy(temp, r)
	if err = errors.Join(err, temp.Chmod(mode), temp.Close()); err == nil {
		err = os.Rename(temp.Name(), path)
	}
	if err != nil {
		_ = os.Remove(temp.Name())
		return fmt.Errorf("writing %s: %w", path, err)
	}
	return nil
}

// WriteJSON replaces the file at path with value, readable only by its owner.
func WriteJSON[T any](path string, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return fmt.Errorf("encoding %s: %w", path, err)
	}
	return Write(path, data, 0o600)
}

// ReadJSON reads back what WriteJSON wrote.
func ReadJSON[T any](path string) (T, error) {
	var value T
	data, err := os.ReadFile(path)
	if err != nil {
		return value, err
	}
	if err := json.Unmarshal(data, &value); err != nil {
		return value, fmt.Errorf("reading %s: %w", path, err)
	}
	return value, nil
}
