package vmtest

import (
	"os"
	"regexp"
	"testing"
)

// CheckTrial runs `aloft check --launch`, with more arguments, and wants the named checks to pass and no other to fail.
func (s Subject) CheckTrial(t *testing.T, w *World, fake Fake, args []string, passed ...string) (output string) {
	t.Helper()
	path := w.User.Vars.ExpandHome("~/report.txt")
	result := w.User.Run(append([]string{"check", "--launch", s.Name, "-y", "--report", path}, args...)...)
	report, err := os.ReadFile(path)
	if result.Code != 0 || err != nil {
		t.Fatalf("%s\n%s%v", result.Output(), report, err)
	}
	for _, check := range append(passed, "launch and login", "file sync", "autodown", "nothing left") {
		if line := regexp.MustCompile(`(?m)^` + check + ` +passed`); !line.MatchString(result.Stdout) || !line.Match(report) {
			t.Errorf("%q did not pass:\n%s", check, result.Stdout)
		}
	}
	Want(t, string(report), "> ssh <masked>:", "< 200 OK")
	if private := regexp.MustCompile(`hunter2|198\.51\.100\.|` + regexp.QuoteMeta(w.User.Vars.Home())).Find(report); private != nil {
		t.Errorf("the report has %q", private)
	}
	if left := fake.Leftovers(); len(left) > 0 {
		t.Errorf("left behind: %q", left)
	}
	return result.Stdout
}
