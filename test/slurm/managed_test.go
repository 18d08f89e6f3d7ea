package slurm_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

// Each attempt but the last takes ten steps and then waits. It saves only when it is told to, and then exits as if it had finished.
const checkpointing = `
run: |
  saved=$ALOFT_LOGIN_HOME/checkpoint
  step=0 sum=0
  [ ! -e "$saved" ] || read step sum <"$saved"
  trap 'echo $step $sum >"$saved"; exit 0' TERM
  first=$step
  while [ $step -lt 40 ]; do
    step=$((step + 1)) sum=$((sum + step))
    if [ $step = $((first + 10)) ] && [ ! -e "$ALOFT_LOGIN_HOME/finish" ]; then
      echo $first >>"$ALOFT_LOGIN_HOME/starts"
      while :; do sleep 600 & wait; done
    fi
  done
  echo "the sum is $sum, from step $first"
`

func TestACheckpointingJobOutlivesItsAllocations(t *testing.T) {
	account := newAccount(t)
	spare := account.Spare()
	user := withController(t, account.NewUser())
	user.Must("jobs", "launch", "-y", "-d", "--infra", spare.Infra, user.Write("task.yaml", checkpointing))
	starts := func() string {
		text, _ := os.ReadFile(filepath.Join(account.Home, "starts"))
		return strings.Join(strings.Fields(string(text)), " ")
	}

	await(t, `^0$`, starts)
	account.Run("scancel --me")
	await(t, `^0 10$`, starts)
	account.Admin("pkill -u " + account.Name + " sshd") // the connection is made again
	// That is within the notice, and minutes before Slurm itself would send a signal.
	account.Run("scontrol update job $(squeue --me -ha -t running -o %i) TimeLimit=4")
	await(t, `^0 10 20$`, starts)
	account.Write("finish", "")
	spare.Crash()
	spare.Mend()

	testenv.Match(t, user.Must("jobs", "logs", "1"), `the sum is 820, from step 20$`)
	story := user.Must("jobs", "logs", "1", "--controller", "--no-follow")
	for _, cause := range []string{`job \d+ was (cancelled|ended by Slurm)`, `job \d+ reached its time limit`, `job \d+ lost a node`} {
		testenv.Match(t, story, cause)
	}
	awaitNothingLeft(t, account)
}

func TestAJobThatSucceededWhileItsControllerWasAwayRunsOnce(t *testing.T) {
	account := newAccount(t)
	user := withController(t, account.NewUser())
	user.Must("jobs", "launch", "-y", "-d", "--infra", "slurm/lab/short",
		`cd "$ALOFT_LOGIN_HOME"; echo ran >>runs; until [ -e go ]; do sleep 0.2; done; echo last words`)
	await(t, "RUNNING", func() string { return user.Must("jobs", "queue") })
	user.Must("api", "stop")
	account.Write("go", "")
	await(t, "SUCCEEDED", func() string { return account.Run("cat aloft-clusters/*/*/head/sky_logs/*/run.log") })
	account.Run("scancel --me")
	awaitNoJobs(t, account)

	testenv.Match(t, user.Must("jobs", "logs", "1"), "last words")
	if runs := account.Run("cat runs"); runs != "ran" {
		t.Errorf("the job wrote %q", runs)
	}
	awaitNothingLeft(t, account)
}

func awaitNothingLeft(t *testing.T, account *testenv.SlurmAccount) {
	t.Helper()
	await(t, `^\[\]$`, func() string { return fmt.Sprint(account.Leftovers("")) })
}

func TestASweepAndAPool(t *testing.T) {
	account := newAccount(t)
	user := withController(t, account.NewUser())
	user.Must("jobs", "pool", "apply", "-y", "-p", "warm", user.Write("pool.yaml", `
resources: {infra: slurm/lab/short}
pool: {workers: 1}
setup: echo prepared >~/prepared`))
	user.Must("jobs", "launch", "-y", "-d", "--infra", "slurm/lab/short", "--sweep", "N=1,2,3", `echo $N >"$ALOFT_LOGIN_HOME/point$N"`)
	testenv.Match(t, user.Must("jobs", "launch", "-y", "--pool", "warm", "cat ~/prepared"), `\) prepared$`)
	await(t, `(?s)(SUCCEEDED.*){4}`, func() string { return user.Must("jobs", "queue", "-o", "json") })
	if got := account.Run("echo $(cat point*)"); got != "1 2 3" {
		t.Errorf("the sweep wrote %q", got)
	}
	user.Must("jobs", "pool", "down", "-y", "warm")
	awaitNothingLeft(t, account)
}

func TestAServiceWhoseReplicasShareANode(t *testing.T) {
	account := newAccount(t)
	user := withController(t, account.NewUser())
	t.Cleanup(func() { user.Run("serve", "down", "--all", "--yes") })
	user.Must("serve", "up", "-y", "-n", "web", user.Write("service.yaml", `
resources: {infra: slurm/lab/short, ports: 8123}
config: {slurm: {sbatch_options: {nodelist: node2}}}
service: {readiness_probe: /index.html, replicas: 2}
run: |
  echo replica $SKYPILOT_SERVE_REPLICA_ID >index.html
  exec busybox httpd -f -p $ALOFT_SERVE_PORT`))
	service := user.AwaitService("web", "1:READY 1:READY", "")
	var answers string
	await(t, `(?s)replica 1.*replica 2|replica 2.*replica 1`, func() string {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, fmt.Sprint("http://127.0.0.1:", service.Port), nil)
		if reply, err := http.DefaultClient.Do(request); err == nil {
			body, _ := io.ReadAll(reply.Body)
			answers += string(body)
			_ = reply.Body.Close()
		}
		return answers
	})
}
