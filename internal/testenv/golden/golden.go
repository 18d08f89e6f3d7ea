// Package golden keeps generated files in step with the code that they describe.
package golden

import (
	"os"
	"testing"
)

// Check fails unless a file holds the text. Under `make docs` it writes the file instead.
func Check(t *testing.T, path, want string) {
	t.Helper()
	if os.Getenv("ALOFT_TEST_UPDATE") != "" {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("%s is out of date; run `make docs`", path)
	}
}
