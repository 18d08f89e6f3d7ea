//go:build bench

package bench_test

import (
	"bufio"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

// onLoginHost is `ssh LOGIN COMMAND`, with a connection of its own.
func onLoginHost(user *testenv.User, command string) *exec.Cmd {
	return user.Program("ssh", "-F", user.Vars.ExpandHome("~/.slurm/config"), testenv.SlurmCluster, command)
}

// untilHi returns once a command has printed hi, with what waits for the command to end.
func untilHi(t *testing.T, cmd *exec.Cmd) (finish func()) {
	stdout, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	lines := bufio.NewScanner(stdout)
	for !strings.HasSuffix(" "+lines.Text(), " hi") {
		if !lines.Scan() {
			t.Fatalf("%q did not print hi", cmd.Args)
		}
	}
	return func() {
		for lines.Scan() {
		}
		if err := cmd.Wait(); err != nil {
			t.Errorf("%q: %v", cmd.Args, err)
		}
	}
}

func TestSlurmLaunch(t *testing.T) {
	user := testenv.Slurm(t).NewUser()
	const rounds = 7
	// Slurm starts batch jobs on a tick of one second, so the rounds begin at even steps through that.
	side := func(command func() *exec.Cmd, cleanUp ...string) contender {
		var finish func()
		return contender{run: func(int) { finish = untilHi(t, command()) }, after: func(round int) {
			finish()
			if len(cleanUp) > 0 {
				user.Must(cleanUp...)
			}
			time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(2*time.Second + time.Duration(round)*time.Second/rounds)))
		}}
	}
	for _, nodes := range []string{"1", "2"} {
		launch := side(func() *exec.Cmd {
			return user.Command("launch", "-y", "-c", "dev", "--infra", "slurm/lab/short", "--num-nodes", nodes, "echo hi")
		}, "down", "-y", "dev")
		bySSH := func(command string) contender { return side(func() *exec.Cmd { return onLoginHost(user, command) }) }
		srun := "srun --partition=short --nodes=" + nodes + " echo hi"
		compare(t, "Slurm: launch to first output, "+nodes+" node(s)", rounds, 1.5, bySSH(srun), launch)

		// srun is given its nodes at once. Only a batch job outlives its client, and it waits for the scheduler.
		sbatch := "rm -f out; sbatch --quiet --output=out --partition=short --nodes=" + nodes + " --wrap 'srun echo hi'; " +
			"until [ -s out ]; do sleep 0.02; done; cat out"
		compare(t, "Slurm: the same, against sbatch", rounds, 1.5, bySSH(sbatch), launch)
	}
}

func TestSlurmExec(t *testing.T) {
	account := testenv.Slurm(t)
	user := account.NewUser()
	user.Must("launch", "-y", "-c", "dev", "--infra", "slurm/lab/short")
	step := "srun --overlap --jobid=" + strings.Fields(account.Jobs()[0])[0] + " echo hi"
	compare(t, "Slurm: exec", 21, 1,
		contender{run: func(int) { succeed(t, onLoginHost(user, step)) }}, contender{run: func(int) { user.Must("exec", "dev", "echo hi") }})
}

// The figures are the requests that Slurm's controller counts. A minute may hold one more round of squeue than another does.
func TestSlurmCallsWhileJobsWait(t *testing.T) {
	const oneRound = 2
	account := testenv.Slurm(t)
	spare := account.Spare()
	user := account.NewUser()
	t.Cleanup(func() {
		user.Run("jobs", "cancel", "--all", "--yes")
		testenv.Eventually(t, 5*time.Minute, func() error { return noneOf(account.Leftovers("")) })
		user.Run("api", "stop")
	})
	spare.Fill()
	callsWith := func(total int) int {
		var points []string
		for i := len(account.Jobs()); i < total; i++ {
			points = append(points, strconv.Itoa(i))
		}
		user.Must("jobs", "launch", "-y", "-d", "--infra", spare.Infra, "--sweep", "N="+strings.Join(points, ","), "true")
		testenv.Eventually(t, 10*time.Minute, func() error {
			if waiting := len(account.Jobs()); waiting < total {
				return fmt.Errorf("%d jobs wait", waiting)
			}
			return nil
		})
		time.Sleep(10 * time.Second)
		before := account.Calls()
		time.Sleep(time.Minute)
		return account.Calls() - before
	}
	few, many := callsWith(10), callsWith(200)
	verdict(t, few > 0 && many <= few+oneRound, "%-46s 10 jobs %d   200 jobs %d", "Slurm: calls a minute while jobs wait", few, many)
}

func noneOf(left []string) error {
	if len(left) > 0 {
		return fmt.Errorf("%d are left, such as %s", len(left), left[0])
	}
	return nil
}
