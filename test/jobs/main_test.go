// Package jobs_test runs managed jobs with the real binary: on this machine, through a team's servers, and on the lab.
package jobs_test

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

const patience = 2 * time.Minute

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // the tests mostly wait; the command line still wins
	os.Exit(testenv.RunWithRaceDetector(m))
}

// user must have no job, pool or server left in the end.
type user struct {
	*testenv.User
	t *testing.T
}

func adopt(t *testing.T, u *testenv.User) user {
	u.Vars["SKYPILOT_USER_ID"] = "0123abcd"
	u.Write(".sky.yaml", "tools: {supply: false}\n")
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(u.Run("jobs", "queue", "-v").Output(), u.Run("jobs", "logs", "--controller", "--no-follow").Output())
		}
		u.Run("jobs", "cancel", "--all", "--yes")
		u.Run("jobs", "pool", "down", "--all", "--yes")
		user{u, t}.awaitDone()
		u.Must("api", "stop")
	})
	return user{u, t}
}

func onThisMachine(t *testing.T) user {
	t.Parallel()
	u := adopt(t, testenv.NewUser(t))
	u.Write("~/.aloft/config.yaml", "allowed_clouds: [local]\n")
	u.Vars["OUT"] = u.Dir
	return u
}

// row is a task as `jobs queue -o json` has it.
type row struct {
	JobID      int     `json:"job_id"`
	Status     string  `json:"status"`
	Recoveries int     `json:"recovery_count"`
	Schedule   string  `json:"schedule_state"`
	Details    string  `json:"details"`
	Cluster    string  `json:"current_cluster_name"`
	End        float64 `json:"end_at"`
	Position   int     `json:"queue_position"`
	Reason     string  `json:"queue_reason"`
	Queues     []struct {
		Infra string `json:"infra"`
	} `json:"queues"`
	Attempts []struct {
		Cause string  `json:"cause"`
		Start float64 `json:"start_at"`
	} `json:"attempts"`
}

// rows returns the tasks of a job, or for 0 of all.
func (u user) rows(id int) (rows []row) {
	u.t.Helper()
	var all []row
	if err := json.Unmarshal([]byte(u.Must("jobs", "queue", "--all", "-o", "json")), &all); err != nil {
		u.t.Fatal(err)
	}
	for _, r := range all {
		if id == 0 || r.JobID == id {
			rows = append(rows, r)
		}
	}
	return rows
}

// until waits for a condition, and asks seldom enough to leave the processor to others.
func (u user) until(what string, holds func() bool) {
	u.t.Helper()
	testenv.Eventually(u.t, patience, func() error {
		if !holds() {
			return errors.New("gave up waiting until " + what)
		}
		return nil
	})
}

func (u user) awaitDone() {
	u.t.Helper()
	u.until("every job is done", func() bool {
		for _, r := range u.rows(0) {
			if r.Schedule != "DONE" {
				return false
			}
		}
		return true
	})
}

func (u user) awaitLog(id int, text string) {
	u.t.Helper()
	u.until(fmt.Sprintf("job %d has said %q", id, text), func() bool {
		return strings.Contains(u.Run("jobs", "logs", "--no-follow", strconv.Itoa(id)).Stdout, text)
	})
}

// submit launches a task, which may name $OUT, and returns the job's ID.
func (u user) submit(yaml string, flags ...string) (id int) {
	u.t.Helper()
	output := u.Must(append([]string{"jobs", "launch", "-dy", u.Write("task.yaml", strings.ReplaceAll(yaml, "$OUT", u.Dir))}, flags...)...)
	_, rest, _ := strings.Cut(output, "Managed Job ID")
	if _, err := fmt.Sscanf(strings.TrimLeft(rest, "s:"), "%d", &id); err != nil {
		u.t.Fatalf("no job ID in:\n%s", output)
	}
	return id
}

// finish follows a job to its end, which must have an exit code, and returns all that was printed.
func (u user) finish(id, code int) string {
	u.t.Helper()
	result := u.Run("jobs", "logs", strconv.Itoa(id))
	if result.Code != code {
		u.t.Fatalf("job %d ended with %d, not %d:\n%s", id, result.Code, code, result.Output())
	}
	return result.Output()
}

func (u user) has(text string, patterns ...string) {
	u.t.Helper()
	testenv.Match(u.t, text, patterns...)
}

func (u user) read(name string) string {
	text, _ := os.ReadFile(filepath.Join(u.Dir, name))
	return string(text)
}

// killController ends the user's private server with no warning.
func (u user) killController() {
	u.t.Helper()
	var notice struct {
		PID int `json:"pid"`
	}
	text, _ := os.ReadFile(filepath.Join(u.Vars.StateDir(), "server", "private.json"))
	if err := json.Unmarshal(text, &notice); err != nil {
		u.t.Fatal(err)
	}
	u.kill(notice.PID)
}

func (u user) kill(pid int) {
	u.t.Helper()
	if err := syscall.Kill(pid, syscall.SIGKILL); err != nil {
		u.t.Fatal(err)
	}
	u.until("the controller has died", func() bool { return syscall.Kill(pid, 0) != nil })
}
