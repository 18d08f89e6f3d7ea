// Package blobs cuts long runs of bytes (blobs) into chunks, names the chunks, and keeps chunks as files.
// Package store encrypts the chunks, and records which chunks each blob has.
package blobs

import (
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/restic/chunker"
)

// A chunk averages 768 KiB. An edit replaces the one or two chunks around it.
const (
	minChunk = 256 << 10
	maxChunk = 2 << 20
	// cutBits is how many bits of the rolling hash must be zero at a cut.
	cutBits = 19
)

// Key decides where blobs are cut and what their chunks are called. Without it, neither the name nor
// the size of a chunk shows whether the chunk comes from a known file.
type Key struct {
	naming []byte
	// polynomial takes milliseconds to find, and a short blob does not need it.
	polynomial func() (chunker.Pol, error)
}

// NewKey derives a Key from a secret.
func NewKey(secret string) (*Key, error) {
	derived, err := hkdf.Key(sha256.New, []byte(secret), nil, "aloft blobs", 64)
	if err != nil {
		return nil, fmt.Errorf("deriving the key of blobs: %w", err)
	}
	polynomial := func() (chunker.Pol, error) { return chunker.DerivePolynomial(rand.NewChaCha8([32]byte(derived[32:]))) }
	return &Key{naming: derived[:32], polynomial: sync.OnceValues(polynomial)}, nil
}

// ChunkID names a chunk by its owner and its contents. Two owners never share a chunk, so one owner
// cannot learn from a quota, or from the speed of an upload, what another owner has stored.
func (k *Key) ChunkID(owner string, data []byte) string {
	mac := hmac.New(sha256.New, k.naming)
	mac.Write(fmt.Appendf(nil, "%d %s", len(owner), owner))
	mac.Write(data)
	return hex.EncodeToString(mac.Sum(nil))
}

// Splitter cuts a blob at places that depend on its contents, so that inserting a byte does not move the later cuts.
type Splitter struct {
	key     *Key
	emit    func(offset int64, chunk []byte) error
	cutter  *chunker.BaseChunker
	pending []byte
	offset  int64
}

// NewSplitter returns a Splitter that passes each chunk, with its offset in the blob, to emit, which may keep the chunk.
func (k *Key) NewSplitter(emit func(offset int64, chunk []byte) error) *Splitter {
	return &Splitter{key: k, emit: emit}
}

// Size is how many bytes have been written.
func (s *Splitter) Size() int64 { return s.offset + int64(len(s.pending)) }

// Write adds bytes to the blob.
func (s *Splitter) Write(p []byte) (int, error) {
	if s.cutter == nil && len(s.pending)+len(p) < minChunk {
		s.pending = append(s.pending, p...)
		return len(p), nil
	}
	if s.cutter == nil {
		polynomial, err := s.key.polynomial()
		if err != nil {
			return 0, fmt.Errorf("choosing where to cut blobs: %w", err)
		}
		s.cutter = chunker.NewBase(polynomial, chunker.WithBaseBoundaries(minChunk, maxChunk), chunker.WithBaseAverageBits(cutBits))
		s.cutter.NextSplitPoint(s.pending) // which is too short to hold a cut
	}
	for rest := p; ; {
		cut := s.cutter.NextSplitPoint(rest)
		if cut < 0 {
			s.pending = append(s.pending, rest...)
			return len(p), nil
		}
		s.pending, rest = append(s.pending, rest[:cut]...), rest[cut:]
		if err := s.Close(); err != nil {
			return 0, err
		}
	}
}

// Close emits the bytes that follow the last cut.
func (s *Splitter) Close() error {
	if len(s.pending) == 0 {
		return nil
	}
	offset, chunk := s.offset, slices.Clone(s.pending)
	s.offset, s.pending = s.Size(), s.pending[:0]
	return s.emit(offset, chunk)
}
