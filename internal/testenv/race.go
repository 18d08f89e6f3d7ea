package testenv

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

// RunWithRaceDetector is a TestMain for suites that exercise the servers and controllers. If ALOFT_TEST_RACE_BINARY names an
// aloft that was built with -race, their tests drive that one, and a race in any of its processes fails the suite.
func RunWithRaceDetector(m *testing.M) int {
	binary := os.Getenv("ALOFT_TEST_RACE_BINARY")
	if binary == "" {
		return m.Run()
	}
	reports, err := os.MkdirTemp("", "aloft-races-")
	if err != nil {
		fmt.Println(err)
		return 1
	}
	defer os.RemoveAll(reports)
	// Background servers and agents have no terminal, so each process writes its reports to a file.
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0 log_path="+filepath.Join(reports, "race"))
	_ = os.Setenv("ALOFT_TEST_BINARY", binary)
	code := m.Run()
	files, _ := filepath.Glob(filepath.Join(reports, "race.*"))
	for _, file := range files {
		report, _ := os.ReadFile(file)
		fmt.Printf("FAIL: aloft has a data race:\n%s", report)
		code = 1
	}
	return code
}
