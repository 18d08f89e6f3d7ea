package scenarios_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

func TestARecordedTaskRunsAgain(t *testing.T) {
	t.Parallel()
	user, flags := onLocal(t)
	file := user.Write("task.yaml", `run: test "$LR $HF_TOKEN" = "0.0"123"45 hunter"2`)
	given := append([]string{"-y", file, "--env", "LR=0.012345", "--env", "HF_TOKEN=hunter2"}, flags...)
	user.Must(append([]string{"launch", "-c", "dev"}, given...)...)
	user.Must(append([]string{"jobs", "launch"}, given...)...)
	testenv.Match(t, user.Must("status", "-v"), `LR=0\.012345 .*HF_TOKEN=<redacted>`)

	for _, list := range [][]string{{"status", "dev"}, {"jobs", "queue"}} {
		var records []struct {
			OfCluster string `json:"last_creation_yaml"`
			OfJob     string `json:"user_yaml"`
		}
		if err := json.Unmarshal([]byte(user.Must(append(list, "-o", "json")...)), &records); err != nil {
			t.Fatal(err)
		}
		recorded := user.Write("recorded.yaml", records[0].OfCluster+records[0].OfJob)
		for _, command := range [][]string{{"launch", "-y", "-c", "dev"}, {"exec", "dev"}, {"jobs", "launch", "-y"}} {
			if result := user.Run(append(command, recorded)...); result.Code != 1 || !strings.Contains(result.Stderr, "--env HF_TOKEN=") {
				t.Errorf("%s took the mask as a value: %+v", command[0], result)
			}
		}
		user.Must("exec", "dev", recorded, "--env", "HF_TOKEN=hunter2")
	}
	user.MustNotKeep("0.012345")
}
