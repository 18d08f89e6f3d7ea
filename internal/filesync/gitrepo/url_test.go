package gitrepo

import "testing"

func TestIdentity(t *testing.T) {
	for _, address := range []string{
		"https://example.com/team/app", "https://me:secret@Example.com/team/app.git/", "git@example.com:team/app.git",
		"ssh://git@example.com:2222/team/app",
	} {
		if got := Identity(address); got != "example.com/team/app" {
			t.Errorf("Identity(%q) = %q", address, got)
		}
	}
}
