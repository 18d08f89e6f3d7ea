package proc

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAComplaintAtEitherEndOfALogDrawsOneHint(t *testing.T) {
	const complaint = "botocore.exceptions.NoCredentialsError: Unable to locate credentials\n"
	filler := strings.Repeat("step\n", hintWindow)
	for name, c := range map[string]struct {
		log   string
		hints int
	}{"none": {filler, 0}, "first": {complaint + filler, 1}, "last": {filler + complaint, 1}, "twice": {complaint + complaint, 1}} {
		path := filepath.Join(t.TempDir(), "log")
		if err := os.WriteFile(path, []byte(c.log), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := credentialHints(path); len(got) != c.hints || c.hints > 0 && !strings.Contains(got[0], "credentials: [aws]") {
			t.Errorf("%s: got %q", name, got)
		}
	}
}
