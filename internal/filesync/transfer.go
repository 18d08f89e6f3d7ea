package filesync

import (
	"context"
	"encoding/gob"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/aloft-run/aloft/internal/atomicfile"
	"github.com/aloft-run/aloft/internal/event"
)

type message struct {
	Entry Entry
	Data  []byte
	End   bool
}

// Send gives the source to a Receive at the other end of the stream.
func Send(ctx context.Context, stream io.ReadWriter, source Source, _ event.Sink) error {
	out := gob.NewEncoder(stream)
	err := source.Walk(ctx, func(e Entry) error {
		m := message{Entry: e}
		if e.Mode.IsRegular() {
			file, err := source.Open(e.Path)
			if err != nil {
				return err
			}
			defer file.Close()
			if m.Data, err = io.ReadAll(file); err != nil {
				return err
			}
		}
		return out.Encode(m)
	})
	if err != nil {
		return err
	}
	return out.Encode(message{End: true})
}

// Received is the outcome of Receive.
type Received struct {
	// Source is what the sender listed, as it now lies at the destination.
	Source   Source
	Warnings []string
}

// Receive puts a sent folder's contents, or a sent file, at destination.
func Receive(_ context.Context, stream io.ReadWriter, destination string, _ event.Sink) (Received, error) {
	in := gob.NewDecoder(stream)
	for {
		var m message
		if err := in.Decode(&m); err != nil || m.End {
			return Received{Source: Local(destination)}, err
		}
		path := filepath.Join(destination, m.Entry.Path)
		err := os.MkdirAll(filepath.Dir(path), 0o755)
		switch {
		case err != nil:
		case m.Entry.Mode.IsDir():
			err = os.MkdirAll(path, 0o755)
		case m.Entry.Mode&fs.ModeSymlink != 0:
			_ = os.Remove(path)
			err = os.Symlink(m.Entry.Link, path)
		default:
			err = atomicfile.Write(path, m.Data, m.Entry.Mode.Perm())
		}
		if err != nil {
			return Received{}, err
		}
	}
}
