package ui

import (
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/creack/pty"
	"pgregory.net/rapid"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/testenv/seeded"
)

// onTerminal returns a stream that takes its width from a real terminal, and what is written to it.
func onTerminal(t *testing.T, width uint16) (*Stream, *strings.Builder) {
	t.Helper()
	master, terminal, err := pty.Open()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = master.Close(), terminal.Close() })
	if err := pty.Setsize(terminal, &pty.Winsize{Cols: width, Rows: 24}); err != nil {
		t.Fatal(err)
	}
	out := &strings.Builder{}
	return &Stream{Writer: out, terminal: terminal}, out
}

func TestProseIsWrappedOnATerminal(t *testing.T) {
	for text, want := range map[string]string{
		"one two three four five six\n":               "one two three four\nfive six\n",
		"  one two three four five\n":                 "  one two three four\n  five\n",
		"  -y, --yes  do not ask\n":                   "  -y, --yes  do not\n  ask\n", // the column leaves too little room
		"  exec  run a task on it\n":                  "  exec  run a task\n        on it\n",
		"it is gone; `aloft down x` ends it":          "it is gone;\n`aloft down x` ends\nit",
		"see https://example.com/a/long/path now":     "see\nhttps://example.com/a/long/path\nnow",
		"\x1b[31mError: \x1b[0mone two three four":    "\x1b[31mError: \x1b[0mone two three\nfour",
		"Remove the cluster called dev now? [Y/n]:  ": "Remove the cluster\ncalled dev now?\n[Y/n]:  ",
	} {
		stream, out := onTerminal(t, 20)
		stream.Printf("%s", text)
		if out.String() != want {
			t.Errorf("%q came out as %q, want %q", text, out.String(), want)
		}
	}
}

func TestWrappingChangesOnlySpaces(t *testing.T) {
	seeded.Check(t, func(r *rapid.T) {
		text, width := rapid.StringMatching("[aé` \n]{0,200}").Draw(r, "text"), rapid.IntRange(1, 60).Draw(r, "width")
		if got := wrap(text, width); !slices.Equal(strings.Fields(got), strings.Fields(text)) {
			r.Fatalf("%q became %q", text, got)
		}
	})
}

func TestAWideTableIsDrawnInBands(t *testing.T) {
	stream, out := onTerminal(t, 20)
	table := NewTable(Texts("NAME", "AGE", "INFRA", "STATUS", "COMMAND")...)
	table.Spare("AGE")
	table.Add(Texts("dev", "1m", "Kubernetes", "UP", "launch")...)
	stream.Table(table)
	if want := "NAME  INFRA\ndev   Kubernetes\n\nNAME  STATUS\ndev   UP\n\nNAME  COMMAND\ndev   launch\n"; out.String() != want {
		t.Errorf("got\n%swant\n%s", out.String(), want)
	}
}

func TestAnEmptyColumnIsTheFirstToBeLeftOut(t *testing.T) {
	stream, out := onTerminal(t, 12)
	table := NewTable(Texts("NAME", "AGE", "POOL")...)
	table.Spare("AGE", "POOL")
	table.Add(Texts("dev", "1m", "")...)
	stream.Table(table)
	if want := "NAME  AGE\ndev   1m\n"; out.String() != want {
		t.Errorf("got\n%swant\n%s", out.String(), want)
	}
}

func TestOnlyAProgramGetsRules(t *testing.T) {
	terminal, shown := onTerminal(t, 80)
	var piped strings.Builder
	for _, stream := range []*Stream{terminal, {Writer: &piped}} {
		table := NewTable(Texts("NAME", "AGE")...)
		table.Add(Texts("dev", "1m")...)
		stream.RuledTable(table)
	}
	if shown.String() != "NAME  AGE\ndev   1m\n" || piped.String() != "---------\nNAME  AGE\n---------\ndev   1m\n---------\n" {
		t.Errorf("a terminal got\n%sand a pipe\n%s", shown.String(), piped.String())
	}
}

func TestAProgressBarReplacesItsWholeLine(t *testing.T) {
	stream, out := onTerminal(t, 80)
	log := stream.Log()
	for _, part := range []string{"(pid=1) \r1%\r", "2%\r\r", "\ndone\r\n"} {
		_, _ = io.WriteString(log, part)
	}
	if want := "(pid=1) \r\x1b[K1%\r\x1b[K2%\r\r\ndone\r\n"; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}

func TestALongDetailStandsUnderItsStep(t *testing.T) {
	stream, out := onTerminal(t, 30)
	p := (&Console{Err: stream}).NewProgress(stream)
	p.Show(event.Event{Kind: event.Started, Text: "Launching dev"})
	p.Show(event.Event{Kind: event.Progress, Text: "the pod is pending: pulling the image ubuntu:24.04"})
	p.Show(event.Event{Kind: event.Note, Text: "note"})
	p.Show(event.Event{Kind: event.Finished, Text: "Launching dev"})
	want := " Launching dev\x1b[K\n  the pod is pending: pulling\x1b[K\n  the image ubuntu:24.04\x1b[J" +
		"\r\x1b[2A\x1b[J✓ Launching dev (0.0s)\n"
	p.mu.Lock()
	if !strings.HasSuffix(out.String(), want) {
		t.Errorf("got %q, want it to end in %q", out.String(), want)
	}
	p.mu.Unlock()
}
