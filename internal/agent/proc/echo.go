package proc

import (
	"context"
	"io"
	"os"
)

// EchoTo copies what scripts print from now on to w as well, unless w is nil. It must be called before any Start.
// The copy is read from each script's log, so a writer that blocks holds up nothing else.
func (t *Table) EchoTo(ctx context.Context, w io.Writer) {
	if w == nil {
		return
	}
	t.echo = func(files folder, offset int64) {
		lines := &lineEnder{Writer: w}
		_, _ = t.follow(ctx, files, offset, lines) // the script's own follower reports its fate
		if lines.midLine {
			_, _ = io.WriteString(w, "\n")
		}
	}
	for files := range t.folders() {
		if s, err := files.started(); err == nil && !t.watch(files).hasEnded() {
			if log, err := os.Stat(s.Log); err == nil {
				go t.echo(files, log.Size())
			}
		}
	}
}

// lineEnder notes whether the last line that it passed on is unfinished.
type lineEnder struct {
	io.Writer
	midLine bool
}

func (l *lineEnder) Write(data []byte) (int, error) {
	if len(data) > 0 {
		l.midLine = data[len(data)-1] != '\n'
	}
	return l.Writer.Write(data)
}
