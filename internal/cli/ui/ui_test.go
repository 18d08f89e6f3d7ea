package ui_test

import (
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/cli/ui"
)

func TestTable(t *testing.T) {
	var out strings.Builder
	table := ui.NewTable(ui.Text("NAME"), ui.If(false, "USER"), ui.Text("NOTE"))
	table.Add(ui.Text("élan-vital"), ui.If(false, "x"), ui.Text(""))
	table.Add(ui.Text("b"), ui.If(false, "y"), ui.Text("two\nlines\x1b[2J"))
	ui.NewConsole(nil, &out, &out, nil).Out.Table(table)
	if want := "NAME        NOTE\nélan-vital  -\nb           two lines [2J\n"; out.String() != want {
		t.Errorf("got\n%swant\n%s", out.String(), want)
	}
}

func TestProgressOffATerminalIsPlainLines(t *testing.T) {
	var out, warnings strings.Builder
	console := ui.NewConsole(nil, &out, &warnings, nil)
	progress := console.NewProgress(console.Out)
	for i, e := range []event.Event{
		{Kind: event.Started, Text: "Launching"},
		{Kind: event.Progress, Text: "1 pod pending"},
		{Kind: event.Progress, Text: "1 pod pending"},
		{Kind: event.Progress, Done: 1, Total: 2},
		{Kind: event.Warning, Text: "slow"},
		{Kind: event.Finished, Text: "Launching"},
	} {
		e.Time = time.Unix(int64(i), 0)
		progress.Show(e)
	}
	if out.String() != "Launching...\n  1 pod pending\n✓ Launching (5.0s)\n" || warnings.String() != "Warning: slow\n" {
		t.Errorf("got %q and %q", out.String(), warnings.String())
	}
}

func TestFormats(t *testing.T) {
	now := time.Now()
	for got, want := range map[string]string{
		ui.Ago(now.Add(-5*time.Minute), now):                       "5 mins ago",
		ui.Ago(now.Add(-25*time.Hour), now):                        "1 day ago",
		ui.Duration(2*time.Hour + 47*time.Minute + 18*time.Second): "2h 47m 18s",
		ui.Bytes(3 << 29):                                          "1.5 GiB",
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
