package ui

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
)

const (
	redrawEvery = 100 * time.Millisecond
	// plainTransferEvery paces the lines that report a transfer off a terminal.
	plainTransferEvery = 5 * time.Second
	barWidth           = 20
	// maxDetailLines bounds what a running step says under its name.
	maxDetailLines = 4
	eraseLine      = "\x1b[K"
	eraseBelow     = "\x1b[J"
)

// Progress draws events. On a terminal the running step is redrawn in place;
// elsewhere each thing that happens is a plain line.
type Progress struct {
	out, warnings *Stream
	paused        *atomic.Bool

	mu      sync.Mutex
	running []step
	// detail is what the latest running step is doing.
	detail     string
	lastReport time.Time
	frame      int
	// drawn is how many live lines are on the terminal.
	drawn int
	timer *time.Timer
}

type step struct {
	name    string
	started time.Time
}

// NewProgress draws on out, and writes warnings to the console's error stream.
func (c *Console) NewProgress(out *Stream) *Progress {
	return &Progress{out: out, warnings: c.Err, paused: &c.paused}
}

// Show is an event.Sink.
func (p *Progress) Show(e event.Event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	text := Printable(e.Text)
	switch e.Kind {
	case event.Started:
		p.running, p.detail, p.lastReport = append(p.running, step{text, e.Time}), "", e.Time
		if p.out.terminal == nil {
			p.line(p.out, text+"...")
		}
	case event.Progress:
		p.advance(e, text)
		return // the next tick draws it
	case event.Finished:
		p.line(p.out, p.out.Styled(Green, "✓ ")+text+p.out.Styled(Dim, p.end(text, e.Time)))
	case event.Failed:
		p.line(p.out, p.out.Styled(Red, "✗ ")+text+p.out.Styled(Dim, p.end(text, e.Time)))
	case event.Note:
		p.line(p.out, text)
	case event.Warning:
		p.line(p.warnings, p.warnings.Styled(Yellow, "Warning: ")+text)
	}
	p.draw()
}

func (p *Progress) advance(e event.Event, text string) {
	if e.Total > 0 {
		text = Bytes(e.Done) + " of " + Bytes(e.Total)
		if p.out.terminal != nil {
			filled := int(barWidth * min(e.Done, e.Total) / e.Total)
			text = strings.Repeat("━", filled) + strings.Repeat("·", barWidth-filled) + " " + text
		} else if e.Time.Sub(p.lastReport) < plainTransferEvery {
			return
		}
	}
	if p.out.terminal == nil && text != p.detail && text != "" {
		p.line(p.out, "  "+text)
	}
	p.detail, p.lastReport = text, e.Time
}

// end takes a step off the running ones and returns how long it took.
func (p *Progress) end(name string, now time.Time) string {
	i := slices.IndexFunc(p.running, func(s step) bool { return s.name == name })
	if i < 0 {
		return ""
	}
	took := now.Sub(p.running[i].started)
	p.running, p.detail = slices.Delete(p.running, i, i+1), ""
	if took >= time.Minute {
		return " (" + Duration(took) + ")"
	}
	return fmt.Sprintf(" (%.1fs)", took.Seconds())
}

func (p *Progress) line(to *Stream, text string) {
	p.erase()
	to.Printf("%s\n", text)
}

func (p *Progress) erase() {
	if p.drawn > 0 {
		p.out.write(p.rewind() + eraseBelow)
		p.drawn = 0
	}
}

// rewind moves the cursor to the start of the live lines.
func (p *Progress) rewind() string {
	if p.drawn > 1 {
		return fmt.Sprintf("\r\x1b[%dA", p.drawn-1)
	}
	return "\r"
}

// liveLines are the latest step and its detail, which goes under it if they do not fit side by side.
func (p *Progress) liveLines() []string {
	name := p.running[len(p.running)-1].name
	if others := len(p.running) - 1; others > 0 {
		name += fmt.Sprintf(" and %d more", others)
	}
	room, detail := p.out.width()-3, strings.ReplaceAll(p.detail, "\n", " ")
	if detail == "" {
		return []string{Shorten(name, room)}
	} else if both := name + ": " + detail; columns(both) <= room {
		return []string{both}
	}
	lines := []string{Shorten(name, room)}
	for _, line := range strings.SplitN(wrap(detail, room), "\n", maxDetailLines) {
		lines = append(lines, "  "+Shorten(strings.ReplaceAll(line, "\n", " "), room))
	}
	return lines
}

// draw shows the live line, and keeps redrawing it while a step runs.
func (p *Progress) draw() {
	if p.out.terminal == nil || len(p.running) == 0 {
		return
	}
	if p.paused.Load() {
		p.drawn = 0
	} else {
		frames, lines := []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"), p.liveLines()
		spinner := p.out.Styled(Cyan, string(frames[p.frame%len(frames)]))
		p.out.write(p.rewind() + spinner + " " + strings.Join(lines, eraseLine+"\n") + eraseBelow)
		p.drawn = len(lines)
	}
	if p.timer == nil {
		p.timer = time.AfterFunc(redrawEvery, func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.frame, p.timer = p.frame+1, nil
			p.draw()
		})
	}
}
