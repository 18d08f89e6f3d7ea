package queue

import (
	"testing"

	"github.com/aloft-run/aloft/internal/wire"
)

func TestAReportShowsNeitherASecretNorAKeyThatWasTypedInline(t *testing.T) {
	report := wire.RankReport{Processes: []wire.Process{{Command: "train open-sesame --api-key abc --steps 5"}}}
	maskSecrets(&report, map[string]string{"WORD": "open-sesame"}, []string{"WORD"})
	if got, want := report.Processes[0].Command, "train <redacted> --api-key <redacted> --steps 5"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
