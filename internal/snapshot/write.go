package snapshot

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strconv"
	"time"

	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/filesync"
)

// The PAX records of an upload.
const (
	// unchangedRecord holds the size of a file whose contents are left out.
	unchangedRecord = "ALOFT.unchanged"
	// versionRecord holds a file's filesync.Entry.Version.
	versionRecord = "ALOFT.version"
	// correctionRecord is on an empty entry that follows a file which changed while it was read.
	// It holds how many of that file's bytes to keep, or dropped.
	correctionRecord = "ALOFT.uneven"
	dropped          = "none"
)

// TooLargeError is an upload past a limit.
type TooLargeError struct{ Limit string }

func (e *TooLargeError) Error() string {
	return "the upload is over the server's limit of " + e.Limit + "; leave files out with .skyignore, or put them in a bucket or a volume"
}

// ErrorCode implements errcode.Coder.
func (*TooLargeError) ErrorCode() errcode.Code { return errcode.TooLarge }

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
		u.entries = append(u.entries, e)
		if e.Mode.IsRegular() {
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
		header := &tar.Header{
			Format: tar.FormatPAX, Typeflag: tar.TypeReg, Name: e.Path, Mode: int64(e.Mode.Perm()), ModTime: time.Unix(0, e.ModTime),
		}
		switch {
		case u.mustSend(e):
			if err := u.writeFile(archive, *header, progress, buffer); err != nil {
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

// writeFile treats a file that is being written as a sync does. It reads the file again, and in the end keeps what it read.
func (u *Upload) writeFile(archive *tar.Writer, header tar.Header, progress *meter, buffer []byte) error {
	for reading := 1; ; reading++ {
		read, steady, err := u.writeOnce(archive, header, progress, buffer)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			progress.events.Warnf("Not sent, as the source's file vanished meanwhile: %q.", header.Name)
			return nil
		case errors.Is(err, fs.ErrPermission):
			return fmt.Errorf("%w; make it readable, or leave it out", err)
		case err != nil || steady:
			return err
		}
		again, correction := filesync.ReadsAgain(reading, read), header
		correction.PAXRecords = map[string]string{correctionRecord: dropped}
		if !again {
			correction.PAXRecords[correctionRecord] = strconv.FormatInt(read, 10)
			progress.events.Warnf("The source's file kept changing while it was sent, so its copy may be out of step: %q.", header.Name)
		}
		if err := archive.WriteHeader(&correction); err != nil || !again {
			return err
		}
	}
}

// writeOnce writes one entry, and returns how many of its bytes are the file's.
func (u *Upload) writeOnce(archive *tar.Writer, header tar.Header, progress *meter, buffer []byte) (read int64, steady bool, err error) {
	contents, err := u.source.Open(header.Name)
	if err != nil {
		return 0, false, err
	}
	defer contents.Close()
	before, err := contents.Stat()
	if err != nil || !before.Mode.IsRegular() {
		return 0, false, cmp.Or(err, fs.ErrNotExist)
	}
	header.Size, header.ModTime = before.Size, time.Unix(0, before.ModTime)
	header.PAXRecords = map[string]string{versionRecord: strconv.FormatUint(before.Version, 10)}
	if err := archive.WriteHeader(&header); err != nil {
		return 0, false, err
	}
	if read, err = io.CopyBuffer(io.MultiWriter(archive, progress), io.LimitReader(contents, before.Size), buffer); err != nil {
		return 0, false, err
	}
	// The header has promised a size, so a file that shrank is padded.
	for left := before.Size - read; left > 0; left -= int64(len(buffer)) {
		clear(buffer)
		if _, err := archive.Write(buffer[:min(left, int64(len(buffer)))]); err != nil {
			return 0, false, err
		}
	}
	after, err := contents.Stat()
	return read, read == before.Size && before.IsUnchangedIn(after), err
}

// meter reports the bytes that are written to it.
type meter struct {
	events      event.Sink
	done, total int64
	told        time.Time
}

func (m *meter) Write(p []byte) (int, error) {
	m.done += int64(len(p))
	if time.Since(m.told) > 100*time.Millisecond {
		m.events.Transferred(m.done, max(m.done, m.total))
		m.told = time.Now()
	}
	return len(p), nil
}
