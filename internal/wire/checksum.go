package wire

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
)

// Checksum is what `aloft-agent checksum` prints for its own binary. It is the CRC-32 and the
// size, which gzip also records, so that a client need not unpack the agent to know them.
func Checksum(file io.Reader) (string, error) {
	crc := crc32.NewIEEE()
	size, err := io.Copy(crc, file)
	return fmt.Sprintf("%x", binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(nil, crc.Sum32()), uint32(size))), err
}

// ChecksumInGzip returns the Checksum of the file that a gzip archive holds.
func ChecksumInGzip(archive []byte) string {
	const trailer = 8
	return fmt.Sprintf("%x", archive[max(0, len(archive)-trailer):])
}
