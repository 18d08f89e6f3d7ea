package jobs_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

func TestOutcomes(t *testing.T) {
	u := onThisMachine(t)
	u.Write("src/data.txt", "as submitted\n")
	first := u.Run("jobs", "launch", "-y", "-n", "hi", "--workdir", "src", "--secret", "KEY=hush-7f3a", "--",
		`cat data.txt; echo $SKYPILOT_TASK_ID $SKYPILOT_MANAGED_JOB_ID $SKYPILOT_JOB_RANK/$SKYPILOT_NUM_JOBS ${#KEY}`)
	u.has(first.Output(), "only while it is on", `\) as submitted`, `sky-managed-[-\d]+_hi_1-0 1 0/1 9$`, `status: SUCCEEDED`)

	restarts := u.submit(`
workdir: src
resources: {job_recovery: {max_restarts_on_errors: 1, recover_on_exit_codes: [7]}}
event_callback: echo $JOB_ID $JOB_STATUS >> $OUT/events
run: |
  until [ -e $OUT/edited ]; do sleep 0.1; done
  echo $(cat data.txt) $SKYPILOT_TASK_ID >> $OUT/runs
  case $ALOFT_JOB_ATTEMPT in 1|3) exit 7;; *) exit 1;; esac`)
	u.Write("src/data.txt", "edited later\n")
	u.Write("edited", "")
	badSetup := u.submit("{setup: exit 2, run: echo never}")
	overdue := u.submit("{max_duration: 1s, resources: {job_recovery: {max_restarts_on_errors: 5}}, run: sleep 60}")
	cancelled := u.submit(`{name: slow, run: "trap 'echo saving; exit' TERM; echo begun; sleep 60 & wait"}`)

	u.has(u.finish(restarts, 100), `Attempt 1 .*code 7, which is in recover_on_exit_codes.*Attempt 2 .*restart 1 of 1.*Attempt 3 `,
		"!Attempt 4")
	if runs := strings.Split(strings.TrimSpace(u.read("runs")), "\n"); len(runs) != 4 || runs[0] != runs[3] ||
		!strings.HasPrefix(runs[0], "as submitted sky-managed-") {
		t.Errorf("the attempts saw %q", runs)
	}
	u.has(u.finish(badSetup, 100), "FAILED_SETUP", "!never")
	u.has(u.finish(overdue, 100), "max_duration of 1s", "!Attempt 1")

	u.awaitLog(cancelled, "begun")
	u.has(u.Must("status"), "No existing clusters", `slow .*RUNNING`, "!FAILED")
	u.has(u.Must("status", "-o", "json", fmt.Sprint("slow-", cancelled)), `"is_managed": true`)
	if code := u.Run("jobs", "logs", "--no-follow", "-n", "slow").Code; code != 101 {
		t.Errorf("the log of a running job ends with %d", code)
	}
	u.Must("jobs", "cancel", "-y", "-n", "slow", "--graceful")
	u.has(u.finish(cancelled, 103), `\) saving`)

	u.awaitDone()
	u.has(u.read("events"), `\A2 STARTING\n2 RUNNING\n(2 RECOVERING\n2 RUNNING\n){3}2 FAILED\n\z`)
	u.has(u.Must("jobs", "queue", "-s", "failed_setup,cancelled"), "FAILED_SETUP", "CANCELLED", "!SUCCEEDED")
	u.has(u.Run("jobs", "logs", "--tail", "1", "1").Stdout, `\AJob finished \(status: SUCCEEDED\).\n\z`)
	u.has(u.Must("jobs", "logs", "-s", "1"), "managed_jobs/1")
	u.has(u.Run("status", "*").Output(), `Cluster '\*' not found`)
	for args, code := range map[string]int{"logs 99": 102, "cancel -y 99": 102, "logs 1 other": 102, "cancel -y": 2, "queue -s asleep": 2,
		"launch -y --num-jobs 0 true": 2} {
		if result := u.Run(strings.Fields("jobs " + args)...); result.Code != code {
			t.Errorf("jobs %s: exit code %d, want %d: %s", args, result.Code, code, result.Output())
		}
	}
	files, _ := filepath.Glob(filepath.Join(u.Vars.StateDir(), "state.db*"))
	for _, file := range files {
		if data, _ := os.ReadFile(file); strings.Contains(string(data), "hush-7f3a") {
			t.Errorf("%s holds the secret", file)
		}
	}
}

func TestPipelinesAndGroups(t *testing.T) {
	u := onThisMachine(t)
	pipeline := u.submit(`
name: steps
---
run: echo one; echo "$SKYPILOT_TASK_IDS" | wc -l
---
{name: second, run: echo two; exit 1}
---
run: echo three`)
	group := u.submit(`
{name: rl, execution: parallel, primary_tasks: [trainer], termination_delay: 1}
---
{name: buffer, num_nodes: 2, run: "touch $OUT/up; sleep 60"}
---
{name: trainer, run: "until [ -e $OUT/up ]; do sleep 0.1; done; echo in $SKYPILOT_JOBGROUP_NAME; cat ~/.sky/jobgroup_hosts"}`)

	u.has(u.finish(pipeline, 100), `\) one$.*\) +3$.*\) two$`, "!three")
	u.has(u.Run("jobs", "logs", strconv.Itoa(pipeline), "steps-0").Stdout, "one", "!two")
	u.has(u.finish(group, 0), `in rl$`, `127.0.0.\d buffer-1.rl`, "trainer-0.rl", "names of the group's nodes do not resolve")
	u.has(u.Must("jobs", "queue"), `^2 +- +rl [^\n]*SUCCEEDED.* buffer [^\n]*CANCELLED.* trainer [^\n]*SUCCEEDED`,
		`steps [^\n]*FAILED.*steps-0 [^\n]*SUCCEEDED.*second [^\n]*FAILED.*steps-2 [^\n]*CANCELLED`)
}

func TestAJobOutlivesItsController(t *testing.T) {
	u := onThisMachine(t)
	const task = `{name: %s, resources: {autostop: 1},
  run: "echo ran >> $OUT/%[1]s; echo before; until [ -e $OUT/%[1]s.go ]; do sleep 0.2; done; echo after"}`
	ends, stays := u.submit(fmt.Sprintf(task, "ends")), u.submit(fmt.Sprintf(task, "stays"))
	u.awaitLog(ends, "before")
	u.awaitLog(stays, "before")
	u.ShortenIdleMinute("*")
	u.killController()
	u.Write("ends.go", "")
	u.until("the finished job has given up its node", func() bool {
		left, _ := filepath.Glob(filepath.Join(u.Vars.StateDir(), "local", "ends-*", "head"))
		return len(left) == 0
	})
	u.Run("status", "--refresh", "ends-1") // which must not forget the outcome

	u.has(u.finish(ends, 0), `\A[^\n]*\n[^\n]*\n[^\n]*before\n[^\n]*after\nJob finished`)
	u.Write("stays.go", "")
	u.has(u.finish(stays, 0), `\A[^\n]*\n[^\n]*\n[^\n]*before\n[^\n]*after\nJob finished`)
	if runs := u.read("ends") + u.read("stays"); runs != "ran\nran\n" {
		t.Errorf("the jobs ran %q", runs)
	}
}

func TestStoppingTheServerLeavesNoMachineOfAJobThatHasEnded(t *testing.T) {
	u := onThisMachine(t)
	const slowToRemove = "config: {hooks: [{run: sleep 3, events: [down]}]}"
	kept := u.submit("{name: kept, keep_failed: 1h, run: exit 1, " + slowToRemove + "}")
	u.finish(kept, 100)
	wantAfterStop := func(want int) {
		t.Helper()
		stop := u.Run("api", "stop")
		if stop.Code != 0 || strings.Contains(stop.Output(), "It leaves unfinished managed jobs") != (want > 0) {
			t.Errorf("with %d node(s) to leave, the command exited with %d and said %q", want, stop.Code, stop.Output())
		}
		if left, _ := filepath.Glob(filepath.Join(u.Vars.StateDir(), "local", "*", "head")); len(left) != want {
			t.Errorf("the server left %v, want %d node(s)", left, want)
		}
	}
	u.finish(u.submit("{name: brief, run: echo, "+slowToRemove+"}"), 0)
	wantAfterStop(1)
	u.Must("jobs", "cancel", "-y", strconv.Itoa(kept))
	wantAfterStop(0)
}

func TestPools(t *testing.T) {
	u := onThisMachine(t)
	u.has(u.Run("jobs", "launch", "-y", "-p", "warm", "true").Stderr, `there is no pool "warm"`)
	u.Must("jobs", "pool", "apply", "-y", "-p", "warm", u.Write("pool.yaml", `
pool: {min_workers: 1, max_workers: 2, queue_length_threshold: 1, upscale_delay_seconds: 0, downscale_delay_seconds: 0}
resources: {cpus: 2}
setup: echo warm > ~/model`))

	// One job holds the only worker, so the others make the pool grow.
	holder := u.submit(`run: "echo held; until [ -e $OUT/lost ]; do sleep 0.1; done"`, "-p", "warm")
	u.awaitLog(holder, "held")
	u.has(u.Must("jobs", "pool", "status"), `warm +1 [^\n]*READY +1$`)
	u.has(u.Must("status"), "^Pools")
	u.submit(`run: "echo $(cat ~/model) $SKYPILOT_JOB_RANK/$SKYPILOT_NUM_JOBS >> $OUT/shards"`, "-p", "warm", "--num-jobs", "5")
	u.finish(holder+5, 0)
	u.has(u.read("shards"), `\Awarm 0/5\nwarm 1/5\nwarm 2/5\nwarm 3/5\nwarm 4/5\n\z`)

	u.Must("jobs", "pool", "apply", "-y", "-p", "warm", "--workers", "1")
	u.until("only the busy worker is left", func() bool { return !strings.Contains(u.Must("jobs", "pool", "status"), "warm       2") })
	low := u.submit(`run: echo low >> $OUT/order`, "-p", "warm")
	u.submit(`run: echo high >> $OUT/order`, "-p", "warm", "--priority", "10")
	if rows := u.rows(holder); rows[0].Recoveries != 0 || rows[0].Status != "RUNNING" {
		t.Errorf("shrinking the pool disturbed its job: %+v", rows)
	}
	u.Must("down", "-y", "warm-1")
	u.until("the job has moved", func() bool { r := u.rows(holder)[0]; return r.Recoveries == 1 && r.Status == "RUNNING" })
	u.Write("lost", "")
	u.finish(low, 0)
	u.has(u.read("order"), `\Ahigh\nlow\n\z`)

	// Jobs that state their size share a worker: each of these waits for the other.
	pair := u.submit(`run: "touch $OUT/pair$SKYPILOT_JOB_RANK; until [ -e $OUT/pair0 -a -e $OUT/pair1 ]; do sleep 0.1; done"`, "-p", "warm",
		"--num-jobs", "2", "--cpus", "1")
	u.finish(pair, 0)

	doomed := u.submit("run: echo begun; sleep 600", "-p", "warm")
	u.awaitLog(doomed, "begun")
	u.submit("run: sleep 600", "-p", "warm")
	u.Must("jobs", "pool", "down", "-y", "warm")
	u.finish(doomed, 103)
	u.finish(doomed+1, 103)
}

func TestReplicasAndWorkersEndOnlyWithoutTheirController(t *testing.T) {
	present := onThisMachine(t)
	away := adopt(t, testenv.NewUser(t))
	away.Write("~/.aloft/config.yaml", "allowed_clouds: [local]\n")
	nodes := func(u user) int {
		found, _ := filepath.Glob(filepath.Join(u.Vars.StateDir(), "local", "*", "head"))
		return len(found)
	}
	for i, u := range []user{present, away} {
		t.Cleanup(func() { u.Must("serve", "down", "-y", "web") })
		service := fmt.Sprintf("{service: {}, resources: {ports: %d, autostop: 1}, run: sleep 600}", 18768+i)
		u.Must("serve", "up", "-y", "-n", "web", u.Write("web.yaml", service))
		u.Must("jobs", "pool", "apply", "-y", "-p", "warm", u.Write("pool.yaml", "{pool: {workers: 1}, resources: {cpus: 2, autostop: 1}}"))
		u.AwaitService("web", "1:STARTING", "")
		u.until("the worker is ready", func() bool { return strings.Contains(u.Must("jobs", "pool", "status"), "1/1") })
		u.ShortenIdleMinute("*")
	}
	first := away.submit(`run: "echo ran >> $OUT/runs; echo begun; until [ -e $OUT/go ]; do sleep 0.2; done;
  echo done; exit $SKYPILOT_JOB_RANK"`,
		"-p", "warm", "--num-jobs", "2", "--cpus", "1")
	away.awaitLog(first, "begun")
	away.awaitLog(first+1, "begun")
	away.killController()
	away.Write("go", "")
	away.until("the replica and the worker have ended themselves", func() bool { return nodes(away) == 0 })

	present.has(present.Must("serve", "logs", "web", "--controller", "--no-follow")+present.Must("jobs", "pool", "status"), "!PREEMPTED",
		"^warm +1 +1 ")
	if nodes(present) != 2 {
		t.Errorf("%d nodes are left where the controller is present", nodes(present))
	}
	away.has(away.finish(first, 0)+away.finish(first+1, 100), `\) done.*\) done`, "!Attempt 1")
	away.has(away.read("runs"), `\Aran\nran\n\z`)
}

func TestJobsOnOneWorkerSeeTheirOwnFiles(t *testing.T) {
	u := onThisMachine(t)
	for name, text := range map[string]string{"base/conf": "pool", "base/shared": "shared", "a/conf": "a", "a/only-a": "", "b/conf": "b"} {
		u.Write(name, text+"\n")
	}
	u.Must("jobs", "pool", "apply", "-y", "-p", "warm",
		u.Write("pool.yaml", "{pool: {workers: 1}, resources: {cpus: 2}, workdir: base, setup: echo model > model}"))
	const task = `
resources: {cpus: 1}
workdir: %s
run: |
  touch $OUT/%[1]s.began; until [ -e $OUT/a.began -a -e $OUT/b.began ]; do sleep 0.1; done
  echo sees $(cat conf ~/sky_workdir/conf shared model; ls) | tee result`
	a := u.submit(fmt.Sprintf(task, "a"), "-p", "warm")
	u.awaitLog(a, "Job started")
	b := u.submit(fmt.Sprintf(task, "b"), "-p", "warm")
	u.has(u.finish(a, 0), `sees a a shared model conf model only-a (result )?shared$`)
	u.has(u.finish(b, 0), `sees b b shared model conf model (result )?shared$`)
	for range 2 { // nor does a job without a workdir change what setup left
		u.has(u.finish(u.submit("run: echo sees $(cat conf model; ls); echo spoilt > model; touch left; rm model left", "-p", "warm"), 0),
			`sees pool model conf model shared$`)
	}
	u.until("only the jobs' results are left", func() bool {
		return u.Must("ssh", "warm-1", "echo sky_workdirs/*/*") == "sky_workdirs/1-1/result sky_workdirs/2-1/result\n"
	})
}

func TestAPoolsJobNeverRunsTheWorkersVersionOfItsCode(t *testing.T) {
	u := onThisMachine(t)
	testenv.NeedPrograms(t, "make")
	for _, version := range []string{"job", "base"} { // the job's files are the older
		u.Write(version+"/lib/version", version+"\n")
		u.Write(version+"/Makefile", "built: lib/version\n\tcp lib/version built\n")
		u.Write(version+"/go.sh", "cd ~/sky_workdir; cat lib/version")
	}
	u.Write("job/outputs/.gitkeep", "")
	u.Write("volume/earlier", "")
	u.Must("jobs", "pool", "apply", "-y", "-p", "warm", u.Write("pool.yaml", fmt.Sprintf(`
pool: {workers: 1}
workdir: base
setup: make; ln -s %s/volume outputs; echo "export LIB=/other:$PWD/lib" >> ~/.bashrc`, u.Dir)))
	id := u.submit("workdir: job\nrun: make -s; echo runs $(cat built ${LIB#*:}/version; sh go.sh) | tee outputs/result", "-p", "warm")
	u.finish(id, 0)
	u.has(u.read("volume/result"), `\Aruns job job job\n\z`)
}

func TestThePolicyIsAskedAtSubmissionAndOnceForEachAttempt(t *testing.T) {
	u := onThisMachine(t)
	var asked atomic.Int64
	policy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		question, _ := io.ReadAll(r.Body)
		if bytes.Contains(question, []byte("jobs.launch")) {
			asked.Add(1)
		}
		_, _ = w.Write(question) // a question has the task and the config in the form of an answer
	}))
	defer policy.Close()
	const task = `{resources: {job_recovery: {max_restarts_on_errors: 1}}, run: "[ $ALOFT_JOB_ATTEMPT = 2 ]"}`
	u.Write("~/.aloft/config.yaml", "allowed_clouds: [local]\nadmin_policy: "+policy.URL)
	u.finish(u.submit(task), 0)
	if asked.Load() != 4 {
		t.Errorf("for the plan, the submission and two attempts, the policy was asked %d times", asked.Load())
	}
}
