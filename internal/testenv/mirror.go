package testenv

import (
	"os"
	"testing"
)

// Mirror returns the folder of the lab's mirrors: apt, conda and, for pip, simple. The lab then has its Debian images too.
func Mirror(t testing.TB) string {
	t.Helper()
	folder := os.Getenv("ALOFT_TEST_MIRROR")
	Need(t, folder != "", `this test needs the lab's Debian images and mirrors: run eval "$(lab/extras)"`)
	return folder
}
