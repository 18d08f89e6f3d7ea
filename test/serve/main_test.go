package serve_test

import (
	"os"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.RunWithRaceDetector(m)) }
