package blobs

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Folder is the path of a folder that holds one file for each chunk.
type Folder string

// Path is where a chunk's file is.
func (f Folder) Path(id string) string { return filepath.Join(string(f), id) }

// Has reports whether the folder holds a chunk.
func (f Folder) Has(id string) bool {
	_, err := os.Stat(f.Path(id))
	return err == nil
}

// Put writes a chunk. A crash or a loss of power leaves either the whole chunk or a temporary file, which Each lists too.
func (f Folder) Put(id string, data []byte) error {
	if err := os.MkdirAll(string(f), 0o700); err != nil {
		return err
	}
	temp, err := os.CreateTemp(string(f), id+".*")
	if err != nil {
		return err
	}
	_, err = temp.Write(data)
	err = errors.Join(err, temp.Sync(), temp.Close())
	if err == nil {
		err = os.Rename(temp.Name(), f.Path(id))
	}
	if err != nil {
		_ = os.Remove(temp.Name())
		return err
	}
	folder, err := os.Open(string(f))
	if err != nil {
		return err
	}
	_ = folder.Sync() // some file systems cannot sync a folder
	return folder.Close()
}

// Each passes the names of the chunks' files to visit, a few hundred at a time. It leaves out files that Put did not write.
func (f Folder) Each(visit func(names []string) error) error {
	folder, err := os.Open(string(f))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer folder.Close()
	for {
		names, err := folder.Readdirnames(256)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("listing %s: %w", f, err)
		}
		if err := visit(slices.DeleteFunc(names, isForeign)); err != nil {
			return err
		}
	}
}

func isForeign(name string) bool {
	sum, err := hex.DecodeString(IDOfFile(name))
	return err != nil || len(sum) != sha256.Size
}

// IDOfFile returns the ID of the chunk that a file holds, or was going to hold.
func IDOfFile(name string) string {
	id, _, _ := strings.Cut(name, ".")
	return id
}

// Remove deletes a file, if it is there.
func (f Folder) Remove(name string) error {
	if err := os.Remove(f.Path(name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
