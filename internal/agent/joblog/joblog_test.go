package joblog

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/aloft-run/aloft/internal/testenv/seeded"
)

// TestResume writes two sources in pieces, with crashes between and within appends.
func TestResume(t *testing.T) {
	seeded.Check(t, func(r *rapid.T) {
		dir := t.TempDir()
		path, cursors := filepath.Join(dir, "run.log"), filepath.Join(dir, "cursors")
		prefixes := []string{"A ", "B "}
		outputs := []string{rapid.StringMatching(`[a-c\r\n]{0,60}`).Draw(r, "a"), rapid.StringMatching(`[x-z\r\n]{0,60}`).Draw(r, "b")}
		for done := false; !done; {
			log, err := Open(path, cursors)
			if err != nil {
				r.Fatal(err)
			}
			log.Once(2, "start")
			done = rapid.IntRange(0, 3).Draw(r, "finish") == 0
			for id, output := range outputs {
				rest := output[log.Offset(id):]
				if !done {
					rest = rest[:rapid.IntRange(0, len(rest)).Draw(r, "piece")]
				}
				source := log.Source(id, prefixes[id])
				_, _ = source.Write([]byte(rest))
				if done || rapid.Bool().Draw(r, "flush") {
					source.Flush()
				}
			}
			log.Close()
			if !done { // an append that was never committed
				file, _ := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
				_, _ = file.WriteString("torn")
				_ = file.Close()
			}
		}

		merged, _ := os.ReadFile(path)
		rest, ok := strings.CutPrefix(string(merged), "start\n")
		if !ok {
			r.Fatalf("the log is %q", merged)
		}
		got := map[string]string{}
		for line := range strings.Lines(rest) {
			got[line[:2]] += line[2:]
		}
		// A newline is added only where another source cuts into a line.
		bare := strings.NewReplacer("\n", "").Replace
		for id, output := range outputs {
			if text := got[prefixes[id]]; bare(text) != bare(output) || outputs[1-id] == "" && text != output {
				r.Fatalf("source %d wrote %q, and the log is %q", id, output, merged)
			}
		}
	})
}

func TestTailOffset(t *testing.T) {
	long := strings.Repeat("x", 200<<10)
	for _, test := range []struct {
		log   string
		lines int
		want  string
	}{
		{"", 1, ""},
		{"a\nb\nc\n", 2, "b\nc\n"},
		{"a\nb\nc", 1, "c"},
		{"a\nb\n", 5, "a\nb\n"},
		{"\n\n", 1, "\n"},
		{"a\n" + long + "\r" + long + "\n", 1, long + "\r" + long + "\n"},
	} {
		offset, err := TailOffset(bytes.NewReader([]byte(test.log)), int64(len(test.log)), test.lines)
		if err != nil || test.log[offset:] != test.want {
			t.Errorf("the last %d lines of %.20q start at %d (%v)", test.lines, test.log, offset, err)
		}
	}
}
