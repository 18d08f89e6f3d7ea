package yamlfile

import (
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"pgregory.net/rapid"
)

func parseOne(t interface{ Fatalf(string, ...any) }, text string) (*Node, *Report) {
	report := &Report{}
	documents := report.Parse("f.yaml", []byte(text))
	if err := report.Err(); err != nil || len(documents) != 1 {
		t.Fatalf("%q gave %d documents and %v", text, len(documents), err)
	}
	return documents[0], report
}

func wide(text string, low, high int) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = append(data, byte(unit>>low), byte(unit>>high))
	}
	return string(data)
}

func TestFilesAsPeopleSaveThemReadAlike(t *testing.T) {
	const clean = "city: Zürich\nlist:\n  - a\nrun: |\n  one\n  two\n"
	const want = `{"city":"Zürich","list":["a"],"run":"one\ntwo\n"}`
	for name, text := range map[string]string{
		"clean":           clean,
		"byte order mark": "\ufeff" + clean,
		"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":              strings.ReplaceAll(clean, "\n", "\r"),
		"UTF-16LE":        wide("\ufeff"+clean, 0, 8),
		"UTF-16BE":        wide("\ufeff"+clean, 8, 0),
		"stray spaces":    strings.NewReplacer("city: ", "city :   ", "ich\n", "ich  \n", "- a", "-   a ").Replace(clean),
		"no-break spaces": strings.ReplaceAll(clean, " ", "\u00a0"),
	} {
		if root, _ := parseOne(t, text); string(root.JSON()) != want {
			t.Errorf("%s: got %s", name, root.JSON())
		}
	}
}

func TestFaultsGiveTheirPlaceAndCause(t *testing.T) {
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 20; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 8))
	}
	for _, c := range []struct{ text, want string }{
		{"a:\n  b: 1\n\tc: 2\n", "f.yaml:3:1: not valid YAML: a tab"},
		{"a:\n  b: 1\n  c:\n    - x\n   d: 2\n", "f.yaml:5:4: not valid YAML: this does not line up"},
		{"a: 1\nb: echo x: y\n", `f.yaml:2:10: not valid YAML: unexpected ": "`},
		{"a: 1\nb: \"open\nc: 2\n", "f.yaml:2:4: not valid YAML: this quote is never closed"},
		{"a: 1\nb: [1, 2\nc: 2\n", "f.yaml:2:4: not valid YAML: this bracket is never closed"},
		{"a: 1\nb: *hunter2\n", "f.yaml:2:4: not valid YAML: * refers to an anchor"},
		{"a: !hunter2\n", "f.yaml:1:4: a value that starts with !"},
		{"```yaml\na: 1\n```\n", "f.yaml:1:1: not valid YAML: this is a Markdown code fence"},
		{"a: 1\r\ncity: Z\xfcrich\r\n", "f.yaml: line 2 is not Unicode text"},
		{"\ufeffcity: Z\xfcrich\n", "f.yaml: line 1 is not Unicode text"},
		{wide("a: 1\n", 0, 8), "or UTF-16 with a byte order mark); save the file as UTF-8"},
		{"a: 1\nb: x\x01\n", "f.yaml:2:5: the control character U+0001"},
		{"a:\n  b: 1\n  b: 2\n", `f.yaml:3:3: the key "b" is also on line 2`},
		{"a: {{ b }}\n", "a key must be a single value"},
		{"a: &a [*a]\n", "an alias contains itself"},
		{"a: &a {<<: *a}\n", "an alias contains itself"},
		{strings.Repeat("[", 100) + strings.Repeat("]", 100), "nested over 64 deep"},
		{strings.Repeat("[", 20000), "nested far too deep"},
		{bomb, "over the limit of 100000 values"},
		{"a: &a " + strings.Repeat("x", 900_000) + "\nb: [*a, *a, *a, *a, *a]", "or 4 MB"},
		{strings.Repeat("#", MaxSize+1), "f.yaml: the file is over the limit of 1 MB"},
	} {
		var report Report
		report.Parse("f.yaml", []byte(c.text))
		if got := fmt.Sprint(report.Err()); !strings.Contains(got, c.want) || strings.Contains(got, "hunter2") {
			t.Errorf("%.40q: got %s, want %s", c.text, got, c.want)
		}
	}
}

func TestOwnKeysBeatMergesAndEarlierMergesBeatLater(t *testing.T) {
	root, _ := parseOne(t, "a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {<<: [*a, *b], x: 3}\n")
	if got := string(root.Get("c").JSON()); got != `{"x":3,"y":1,"z":2}` {
		t.Errorf("got %s", got)
	}
}

func TestFreeFormValuesTakeTheTypesOfYAML11(t *testing.T) {
	root, _ := parseOne(t, `[yes, "yes", 0644, 1e-4, 1.5, 1_000, ~, 2026-01-05, !!str 7, "null", .inf]`)
	const want = `[true,"yes",420,"1e-4",1.5,1000,null,"2026-01-05","7","null",".inf"]`
	again, _ := parseOne(t, root.YAML())
	if string(root.JSON()) != want || string(again.JSON()) != want {
		t.Errorf("got %s, and %s once written out", root.JSON(), again.JSON())
	}
}

func TestDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"90s": 90 * time.Second, "30": 30 * time.Minute, "1.5H": 90 * time.Minute, "1h 30m": 90 * time.Minute,
		"1d": 24 * time.Hour, "2w": 14 * 24 * time.Hour,
		"-1": 0, "soon": 0, "1e30": 0, "9999w": 0, "d": 0,
	} {
		root, report := parseOne(t, text)
		if got := root.Duration(time.Minute); got != want || (report.Err() != nil) != (want == 0) {
			t.Errorf("%s: got %v and %v, want %v", text, got, report.Err(), want)
		}
	}
}

func TestSuggest(t *testing.T) {
	for word, want := range map[string]string{
		"acelerators": `; did you mean "accelerators"?`,
		"CPU":         `; did you mean "cpus"?`,
		"rnu":         `; did you mean "run"?`,
		"cpus:4":      "; a key needs a space after its colon",
		"banana":      "; use one of accelerators, cpus, run",
	} {
		if got := Suggest(word, []string{"run", "cpus", "accelerators"}); got != want {
			t.Errorf("%s: got %s", word, got)
		}
	}
}

func TestAnyTextSurvivesBeingWrittenOut(t *testing.T) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, func(t *rapid.T) {
		tricky := rapid.StringOfN(rapid.RuneFrom([]rune(" \t\n\r#:-~'\"<01.ny\u00a0\u0085")), 0, 8, -1)
		text := rapid.OneOf(rapid.String(), tricky).Draw(t, "text")
		var report Report
		root := report.NewMap(Pos{})
		root.Add("key", report.NewText(Pos{}, text))
		if again, _ := parseOne(t, root.YAML()); again.Children[0].Typed() != text {
			t.Fatalf("%q came back as %q", text, again.Children[0].Typed())
		}
	})
}
