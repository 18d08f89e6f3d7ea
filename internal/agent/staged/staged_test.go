package staged_test

import (
	"os"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/agent/staged"
	"github.com/aloft-run/aloft/internal/wire"
)

func newLedger(t *testing.T) *staged.Ledger {
	return &staged.Ledger{Dir: nodedir.Dir(t.TempDir()), Succeeded: func(wire.ProcID) bool { return true }}
}

func setup(job int, name, script string) wire.ProcSpec {
	return wire.ProcSpec{ID: wire.ProcID{Job: job, Step: wire.StepSetup}, JobName: name, Script: script}
}

func TestWhichSetupStandsForAnother(t *testing.T) {
	for name, c := range map[string]struct {
		had, got wire.ProcSpec
		lacks    string
	}{
		"edited":             {setup(1, "train", "a"), setup(2, "train", "b"), ""},
		"renamed":            {setup(1, "train", "a"), setup(2, "other", "a"), ""},
		"another task":       {setup(1, "train", "a"), setup(2, "other", "b"), "the setup of train."},
		"unnamed, the same":  {setup(1, "", "a"), setup(2, "", "a"), ""},
		"unnamed, different": {setup(1, "", "a"), setup(2, "", "b"), "the setup of job 1."},
	} {
		old, replacement := newLedger(t), newLedger(t)
		_, _, _ = old.AddSetup(c.had), replacement.Expect(old.All()), replacement.AddSetup(c.got)
		if err := replacement.Check("c"); (err == nil) != (c.lacks == "") || err != nil && !strings.Contains(err.Error(), c.lacks) {
			t.Errorf("%s: got %v, want it to lack %q", name, err, c.lacks)
		}
	}
}

func TestTheSetupOfAFirstFormatNodeIsExpectedToo(t *testing.T) {
	old, replacement := newLedger(t), newLedger(t)
	_ = os.MkdirAll(old.Dir.Path("procs", "2-setup"), 0o700)
	_ = os.WriteFile(old.Dir.Path("procs", "2-setup", "script.sh"), []byte("a\n"), 0o600)
	_, _ = old.AdoptSetup(5), replacement.Expect(old.All())
	if replacement.Check("c") == nil {
		t.Fatal("the new node lacks nothing")
	}
	_ = replacement.AddSetup(setup(6, "train", "a"))
	if replacement.Check("c") != nil {
		t.Error("the same setup did not do")
	}
}
