package filesync

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/klauspost/compress/zstd"
)

// The stream is a series of blocks, each four bytes of length and then whole
// messages. Many small files share a block, and so compress together.
const (
	fullBlock      = 256 << 10
	maxBlock       = 1 << 20
	headerSize     = 4
	compressedFlag = 1 << 31
	// minCompressed is the least that is worth setting up a compressor for.
	minCompressed = 4 << 10
	// maxSkipped is the most blocks that go untried after some would not shrink.
	maxSkipped = 16
)

var errMalformed = errors.New("the other side sent something that is not part of a file transfer")

// encoder writes messages. After an error it writes no more.
type encoder struct {
	stream        io.Writer
	block, packed []byte
	compressor    *zstd.Encoder
	skip, backoff int
	err           error
}

func newEncoder(stream io.Writer) *encoder {
	return &encoder{stream: stream, block: make([]byte, headerSize)}
}

// begin starts a message.
func (e *encoder) begin(k kind) {
	if len(e.block) >= fullBlock {
		_ = e.flush() // it is kept in e.err
	}
	e.block = append(e.block, byte(k))
}

func (e *encoder) number(n int64) { e.block = binary.AppendVarint(e.block, n) }

func (e *encoder) bytes(p []byte) {
	e.number(int64(len(p)))
	e.block = append(e.block, p...)
}

// endTurn tells the other side that it may speak.
func (e *encoder) endTurn() error {
	e.begin(endOfTurn)
	return e.flush()
}

func (e *encoder) flush() error {
	if e.err == nil {
		block, flag := e.block, uint32(0)
		if e.compress() {
			block, flag = e.packed, compressedFlag
		}
		binary.BigEndian.PutUint32(block, uint32(len(block)-headerSize)|flag)
		_, e.err = e.stream.Write(block)
	}
	e.block = e.block[:headerSize]
	return e.err
}

// compress packs the block, and reports whether that paid.
func (e *encoder) compress() bool {
	if len(e.block) < minCompressed {
		return false
	}
	if e.skip > 0 {
		e.skip--
		return false
	}
	if e.compressor == nil {
		// The options are constant and valid.
		e.compressor, _ = zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(maxBlock), zstd.WithEncoderCRC(false), zstd.WithAllLitEntropyCompression(true))
	}
	e.packed = e.compressor.EncodeAll(e.block[headerSize:], append(e.packed[:0], e.block[:headerSize]...))
	if len(e.packed) > len(e.block)*95/100 {
		e.skip, e.backoff = e.backoff, min(2*e.backoff+1, maxSkipped)
	} else {
		e.backoff = 0
	}
	return len(e.packed) < len(e.block)
}

// decoder reads messages. After an error it returns zero values.
type decoder struct {
	stream             io.Reader
	received, unpacked []byte
	rest               []byte
	decompressor       *zstd.Decoder
	err                error
}

// next starts a message. What bytes returned for earlier ones is then no longer valid.
func (d *decoder) next() kind {
	if d.err == nil && len(d.rest) == 0 {
		d.err = d.readBlock()
	}
	d.check(len(d.rest) > 0)
	if d.err != nil {
		return 0
	}
	k := kind(d.rest[0])
	d.rest = d.rest[1:]
	return k
}

func (d *decoder) readBlock() error {
	if err := d.read(headerSize); err != nil {
		return err
	}
	header := binary.BigEndian.Uint32(d.received)
	size := int(header &^ compressedFlag)
	if size > maxBlock {
		return errMalformed
	}
	err := d.read(size)
	d.rest = d.received
	if err != nil || header&compressedFlag == 0 {
		return err
	}
	if d.decompressor == nil {
		// The options are constant and valid.
		d.decompressor, _ = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxBlock))
	}
	if d.unpacked, err = d.decompressor.DecodeAll(d.received, d.unpacked[:0]); err != nil {
		return errMalformed
	}
	d.rest = d.unpacked
	return nil
}

func (d *decoder) read(size int) error {
	d.received = slices.Grow(d.received[:0], size)[:size]
	if _, err := io.ReadFull(d.stream, d.received); err != nil {
		return fmt.Errorf("the transfer was cut short: %w", err)
	}
	return nil
}

// check fails the stream unless ok.
func (d *decoder) check(ok bool) {
	if !ok && d.err == nil {
		d.err = errMalformed
	}
}

// number reads a number that must lie between low and high, both included.
func (d *decoder) number(low, high int64) int64 {
	n, width := binary.Varint(d.rest)
	d.check(width > 0 && low <= n && n <= high)
	if d.err != nil {
		return 0
	}
	d.rest = d.rest[width:]
	return n
}

func (d *decoder) bytes(limit int64) []byte {
	n := int(d.number(0, limit))
	d.check(n <= len(d.rest))
	if d.err != nil {
		return nil
	}
	p := d.rest[:n]
	d.rest = d.rest[n:]
	return p
}
