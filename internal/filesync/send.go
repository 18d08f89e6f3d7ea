package filesync

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"

	"github.com/aloft-run/aloft/internal/base/event"
)

const (
	// listingBlock is small, so that the receiver compares while the sender still walks.
	listingBlock = 32 << 10
	maxReadings  = 3
	maxReread    = 64 << 20
)

// ReadsAgain reports whether to read a file again that changed during a reading (counted from 1). A large file is read once.
func ReadsAgain(reading int, size int64) bool { return reading < maxReadings && size <= maxReread }

// Send gives the source to a Mirror at the other end of the stream, and returns once that has it all.
func Send(ctx context.Context, stream io.ReadWriter, source Source, events event.Sink) error {
	s := &sender{source: source, out: newEncoder(stream), in: &decoder{stream: stream}, progress: progress{events: events}}
	err := source.Walk(ctx, events, func(e Entry) error {
		if err := s.add(e); err != nil {
			return err
		}
		s.out.entry(e)
		if len(s.out.block) >= listingBlock {
			return s.out.flush()
		}
		return nil
	})
	if err != nil {
		return err
	}
	for {
		if err := s.out.endTurn(); err != nil {
			return err
		}
		wants, err := s.readWants()
		if err != nil {
			return err
		}
		if len(wants) == 0 {
			s.progress.finish()
			return nil
		}
		for _, w := range wants {
			if err := s.sendFile(ctx, w); err != nil {
				return err
			}
		}
	}
}

type sender struct {
	listing
	source   Source
	out      *encoder
	in       *decoder
	progress progress
	buffer   []byte
	chunker  chunker
}

type want struct {
	path string
	has  map[checksum]chunk
}

func (s *sender) readWants() ([]want, error) {
	var wants []want
	for last, chunkCount := int64(-1), 0; ; {
		k := s.in.next()
		switch {
		case k == endOfTurn:
			return wants, nil
		case k == haveChunk && len(wants) > 0 && chunkCount < maxChunks:
			w, c := &wants[len(wants)-1], s.in.chunk()
			if w.has == nil {
				w.has = map[checksum]chunk{}
			}
			w.has[c.sum] = c
			chunkCount++
		case k == wantFile:
			last = s.in.number(last+1, int64(len(s.entries)-1))
			s.in.check(s.in.err == nil && s.entries[last].Mode.IsRegular())
			if s.in.err == nil {
				wants = append(wants, want{path: s.entries[last].Path})
				s.progress.total += s.entries[last].Size
			}
		default:
			s.in.check(false)
		}
		if s.in.err != nil {
			return nil, s.in.err
		}
	}
}

func (s *sender) sendFile(ctx context.Context, w want) error {
	for reading := 1; ; reading++ {
		sent, steady, err := s.sendOnce(ctx, w)
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case s.out.err != nil:
			return s.out.err
		case errors.Is(err, fs.ErrNotExist):
			s.out.begin(fileGone)
			return nil
		case err != nil:
			if failed, ok := errors.AsType[*fs.PathError](err); ok {
				return unreadable(failed.Path, failed.Err)
			}
			return unreadable(w.path, err)
		case steady:
			s.out.version(sent)
			s.out.begin(fileDone)
		case !ReadsAgain(reading, sent.Size):
			s.out.begin(fileUneven)
		default:
			s.out.begin(startOver)
			continue
		}
		s.out.attributes(sent)
		return nil
	}
}

// sendOnce sends a file's contents. It describes the file as it was before
// they were read, so that the next sync sees any change made meanwhile.
func (s *sender) sendOnce(ctx context.Context, w want) (sent Entry, steady bool, err error) {
	file, err := s.source.Open(w.path)
	if err != nil {
		return sent, false, err
	}
	defer file.Close()
	if sent, err = file.Stat(); err != nil {
		return sent, false, err
	} else if !sent.Mode.IsRegular() {
		return sent, false, fs.ErrNotExist
	}
	contents := &io.LimitedReader{R: file, N: sent.Size} // a log may grow faster than it is sent
	if w.has == nil {
		err = s.sendWhole(ctx, contents)
	} else {
		err = s.sendChunks(ctx, contents, w.has)
	}
	if err != nil {
		return sent, false, err
	}
	now, err := file.Stat()
	steady = sent.IsUnchangedIn(now) && contents.N == 0
	sent.Size -= contents.N
	return sent, steady, err
}

func (s *sender) sendWhole(ctx context.Context, contents io.Reader) error {
	if s.buffer == nil {
		s.buffer = make([]byte, fullBlock)
	}
	for ctx.Err() == nil && s.out.err == nil {
		n, err := contents.Read(s.buffer)
		if n > 0 {
			s.sendData(s.buffer[:n])
		}
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (s *sender) sendChunks(ctx context.Context, contents io.Reader, has map[checksum]chunk) error {
	// A reference is tiny, so a block of them would leave the receiver idle for long.
	const flushEvery = 64
	scanner := s.chunker.scan(contents)
	for count := 1; ctx.Err() == nil && s.out.err == nil && scanner.Scan(); count++ {
		if old, ok := has[sha256.Sum256(scanner.Bytes())]; ok {
			s.out.chunk(oldChunk, old)
			s.progress.add(len(scanner.Bytes()))
		} else {
			s.sendData(scanner.Bytes())
		}
		if count%flushEvery == 0 {
			_ = s.out.flush() // it is kept in s.out.err
		}
	}
	return scanner.Err()
}

func (s *sender) sendData(data []byte) {
	s.out.begin(newData)
	s.out.bytes(data)
	s.progress.add(len(data))
}
