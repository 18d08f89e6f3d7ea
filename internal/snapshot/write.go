package snapshot

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strconv"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/filesync"
)

// unchangedRecord holds, in a PAX header, the size of a file whose contents are left out.
const unchangedRecord = "ALOFT.unchanged"

// TooLargeError is an upload past a limit.
type TooLargeError struct{ Limit string }

func (e *TooLargeError) Error() string {
	return "the upload is over the server's limit of " + e.Limit + "; leave files out with .skyignore, or put them in a bucket or a volume"
}

func checkSize(entries int, bytes, maxBytes int64) error {
	switch {
	case entries > MaxEntries:
		return &TooLargeError{fmt.Sprintf("%d files", MaxEntries)}
	case bytes > maxBytes || bytes < 0:
		return &TooLargeError{fmt.Sprintf("%d MiB (api_server.max_upload_mb)", maxBytes>>20)}
	}
	return nil
}

// Upload is a tree that has been listed and found to be within a server's limits.
type Upload struct {
	source    filesync.Source
	entries   []filesync.Entry
	unchanged map[fingerprint]bool
}

// Prepare lists a tree.
func Prepare(ctx context.Context, source filesync.Source, base Base, events event.Sink) (*Upload, error) {
	u := &Upload{source: source, unchanged: map[fingerprint]bool{}}
	for sum := range slices.Chunk(base.Fingerprints, len(fingerprint{})) {
		if len(sum) == len(fingerprint{}) {
			u.unchanged[fingerprint(sum)] = true
		}
	}
	var size int64
	err := source.Walk(ctx, events, func(e filesync.Entry) error {
		if u.entries = append(u.entries, e); e.Mode.IsRegular() {
			size += e.Size
		}
		return checkSize(len(u.entries), size, base.MaxBytes)
	})
	return u, err
}

func (u *Upload) mustSend(e filesync.Entry) bool {
	return e.Mode.IsRegular() && !u.unchanged[fingerprintOf(e)]
}

// Write writes the archive.
func (u *Upload) Write(w io.Writer, events event.Sink) error {
	progress := &meter{events: events}
	for _, e := range u.entries {
		if u.mustSend(e) {
			progress.total += e.Size
		}
	}
	archive, buffer := tar.NewWriter(w), make([]byte, 64<<10)
	for _, e := range u.entries {
		header := &tar.Header{Format: tar.FormatPAX, Typeflag: tar.TypeReg, Name: e.Path, Mode: int64(e.Mode.Perm()), ModTime: time.Unix(0, e.ModTime)}
		switch {
		case u.mustSend(e):
			if err := u.writeFile(archive, header, progress, buffer); err != nil {
				return err
			}
			continue
		case e.Mode.IsDir():
			header.Typeflag = tar.TypeDir
		case e.Mode&fs.ModeSymlink != 0:
			header.Typeflag, header.Linkname = tar.TypeSymlink, e.Link
		default:
			header.PAXRecords = map[string]string{unchangedRecord: strconv.FormatInt(e.Size, 10)}
		}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
	}
	return archive.Close()
}

func (u *Upload) writeFile(archive *tar.Writer, header *tar.Header, progress *meter, buffer []byte) error {
	contents, err := u.source.Open(header.Name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%w; make it readable, or leave it out", err)
	case err != nil:
		return err
	}
	defer contents.Close()
	now, err := contents.Stat()
	if err != nil || !now.Mode.IsRegular() {
		return err
	}
	header.Size, header.ModTime = now.Size, time.Unix(0, now.ModTime)
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	n, err := io.CopyBuffer(io.MultiWriter(archive, progress), io.LimitReader(contents, now.Size), buffer)
	if err == nil && n < now.Size {
		return fmt.Errorf("%q shrank while it was being read; try again, or leave it out", header.Name)
	}
	return err
}

// meter reports the bytes that are written to it.
type meter struct {
	events      event.Sink
	done, total int64
	told        time.Time
}

func (m *meter) Write(p []byte) (int, error) {
	if m.done += int64(len(p)); time.Since(m.told) > 100*time.Millisecond {
		m.events.Transferred(m.done, max(m.done, m.total))
		m.told = time.Now()
	}
	return len(p), nil
}
