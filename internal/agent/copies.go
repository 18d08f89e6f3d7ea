package agent

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/filesync"
	"github.com/aloft-run/aloft/internal/tool/rclone"
)

// storeClockSlack covers a store's times, which may be whole seconds, and the difference between its clock and the node's.
const storeClockSlack = time.Minute

// copyReceipt is what a bucket's copy held when it was made. Many objects have no checksum, so
// without it a file from another bucket, or one that a job has changed, could pass by its size and time.
type copyReceipt struct {
	URI string `json:"uri"`
	// Versions are those of the files, sorted.
	Versions []uint64 `json:"versions"`
	// Settled is rclone.Existing.Settled.
	Settled bool `json:"settled,omitempty"`
}

// copyBucket brings the copy of a bucket at a path up to date.
func (n *node) copyBucket(
	ctx context.Context, program rclone.Program, remote rclone.Remote, isObject bool, path string, events event.Sink,
) error {
	eachFile := func(visit func(filesync.Entry)) error {
		return filesync.Local(path).Walk(ctx, nil, func(e filesync.Entry) error {
			if e.Mode.IsRegular() {
				visit(e)
			}
			return nil
		})
	}
	file := n.dir.Path("receipts", fmt.Sprintf("%.16x.json", sha256.Sum256([]byte(path))))
	source := remote.URI + remote.Settings["url"]             // a repository's URL names its commit
	existing := rclone.Existing{Foreign: remote.Files != nil} // with no receipt, nothing tells a repository's files from others
	if last, err := atomicfile.ReadJSON[copyReceipt](file); err == nil {
		err = eachFile(func(e filesync.Entry) {
			_, found := slices.BinarySearch(last.Versions, e.Version)
			if e.Version == 0 {
				last.Settled = false // the file system cannot tell, so checksums must
			} else if !found {
				existing.Changed = append(existing.Changed, e.Path)
			}
		})
		existing.Foreign, existing.Settled = last.URI != source, last.Settled && err == nil
	}

	began := time.Now()
	if err := program.Download(ctx, remote, isObject, path, existing, events); err != nil {
		return err
	}
	if err := wake.After(ctx, filesync.SettleTime); err != nil {
		return err
	}
	next := copyReceipt{URI: source, Settled: true}
	err := eachFile(func(e filesync.Entry) {
		next.Versions = append(next.Versions, e.Version)
		next.Settled = next.Settled && e.ModTime < began.Add(-storeClockSlack).UnixNano()
	})
	slices.Sort(next.Versions)
	if err != nil || os.MkdirAll(filepath.Dir(file), 0o700) != nil || atomicfile.WriteJSON(file, next) != nil {
		_ = os.Remove(file) // the next copy goes by checksums
	}
	return nil
}
