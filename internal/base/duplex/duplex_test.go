package duplex_test

import (
	"io"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/base/duplex"
)

// shortcuts has the methods through which io.Copy would splice.
type shortcuts struct {
	io.Reader
	io.Writer
}

func (shortcuts) ReadFrom(io.Reader) (int64, error) { return 0, io.ErrNoProgress }
func (shortcuts) WriteTo(io.Writer) (int64, error)  { return 0, io.ErrNoProgress }

func TestCopyTakesNoShortcut(t *testing.T) {
	var got strings.Builder
	ends := shortcuts{strings.NewReader("bytes"), &got}
	if err := duplex.Copy(ends, ends); err != nil || got.String() != "bytes" {
		t.Errorf("got %q, %v", got.String(), err)
	}
}
