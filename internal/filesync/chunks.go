package filesync

import (
	"bufio"
	"crypto/sha256"
	"io"
	"math/rand/v2"
)

// A large file that both sides have is cut where its contents say, not at fixed
// offsets, so that an insertion changes only the chunks around it.
const (
	minChunked = 1 << 20 // a smaller file is sent whole
	minChunk   = 48 << 10
	maxChunk   = 256 << 10
	// cutBits puts a cut every 16 KB, on average, after minChunk.
	cutBits = 14
	// maxChunks bounds what the sender holds for one transfer. It covers about 128 GB.
	maxChunks = 2 << 20
)

type checksum [sha256.Size]byte

// chunk is a piece of the receiver's version of a file.
type chunk struct {
	offset, size int64
	sum          checksum
}

// then returns the checksum of a series of chunks, given the checksum of all but the last chunk.
func (sum checksum) then(last chunk) checksum { return sha256.Sum256(append(sum[:], last.sum[:]...)) }

// chunker cuts one file at a time. The zero value is ready to use.
type chunker struct {
	gear   [256]uint64
	buffer []byte
}

// scan reads a file chunk by chunk.
func (c *chunker) scan(file io.Reader) *bufio.Scanner {
	if c.buffer == nil {
		c.buffer = make([]byte, 4*maxChunk)
		random := rand.NewPCG(1, 1) // both sides must draw the same table
		for i := range c.gear {
			c.gear[i] = random.Uint64()
		}
	}
	scanner := bufio.NewScanner(file)
	scanner.Buffer(c.buffer, len(c.buffer))
	scanner.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		if len(data) == 0 || len(data) < maxChunk && !atEOF {
			return 0, nil, nil
		}
		data = data[:min(len(data), maxChunk)]
		var hash uint64
		for i := minChunk; i < len(data); i++ {
			if hash = hash<<1 + c.gear[data[i]]; hash>>(64-cutBits) == 0 {
				return i, data[:i], nil
			}
		}
		return len(data), data, nil
	})
	return scanner
}
