package wire

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

type writeLog struct {
	bytes.Buffer
	sizes []int
}

func (w *writeLog) Write(p []byte) (int, error) {
	w.sizes = append(w.sizes, len(p))
	return w.Buffer.Write(p)
}

func TestOnlyBulkyWritesWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out writeLog
		var sent []byte
		b := &batcher{out: &out}
		for i, size := range []int{10, bulky, bulky, 10, maxBatch, bulky} {
			part := bytes.Repeat([]byte{byte(i)}, size)
			if n, err := b.Write(part); n != size || err != nil {
				t.Fatalf("wrote %d of %d: %v", n, size, err)
			}
			sent = append(sent, part...)
		}
		time.Sleep(batchWait)
		synctest.Wait()
		if want := []int{10, 2*bulky + 10, maxBatch, bulky}; !slices.Equal(out.sizes, want) || !bytes.Equal(out.Bytes(), sent) {
			t.Errorf("the writes were of %v, want %v with the bytes in order", out.sizes, want)
		}
	})
}

func TestALateFailureReachesTheNextWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, writer := io.Pipe()
		_ = reader.Close()
		b := &batcher{out: writer}
		_, _ = b.Write(make([]byte, bulky))
		time.Sleep(batchWait)
		synctest.Wait()
		if _, err := b.Write(make([]byte, bulky)); !errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("got %v", err)
		}
	})
}
