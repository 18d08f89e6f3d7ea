package jobs_test

import (
	"strings"
	"testing"
)

// expect runs a command line of aloft's, which must have an exit code and match the patterns.
func (u user) expect(line string, code int, patterns ...string) {
	u.t.Helper()
	result := u.Run(strings.Fields(line)...)
	if result.Code != code {
		u.t.Fatalf("%s ended with %d, not %d:\n%s", line, result.Code, code, result.Output())
	}
	u.has(result.Output(), patterns...)
}

func TestASweepFromLaunchToRetry(t *testing.T) {
	u := onThisMachine(t)
	u.Write("src/version", "first")
	u.Write("sets/a", "apples")
	u.Write("sets/b", "beans")
	u.Write("sweep.yaml", strings.ReplaceAll(`
workdir: src
file_mounts: {~/set: "sets/${SET}"}
run: |
  until [ -e $OUT/go ]; do sleep 0.1; done
  echo "$(cat version) $(cat ~/set) $LR $SKYPILOT_JOB_RANK/$SKYPILOT_NUM_JOBS"
  [ $SET$LR != b2 -o -e $OUT/mended ]`, "$OUT", u.Dir))
	u.expect("jobs launch -y -n sweep sweep.yaml --sweep SET=a,b --sweep LR=1,2 --max-parallel 2", 0,
		`4 managed jobs \(2 SET × 2 LR\), at most 2 at a time. Together they can cost \$0.00 an hour`, "IDs: 1-4")
	u.expect("jobs launch -dy -n report --after 1-4 -- echo reported", 0, "ID: 5")
	u.expect("jobs queue 4-9", 0, `^5 [^\n]*after 1-4 [^\n]*PENDING`, `^4 [^\n]*SET=b LR=2`, "!LR=1", "waiting for jobs 1-4 to succeed")
	u.until("two jobs run", func() bool { return strings.Count(u.Must("jobs", "queue"), "RUNNING") == 2 })
	u.expect("jobs queue 3-4 -s PENDING", 0, "^4 .*^3 ")
	u.expect("jobs wait --timeout 100ms 1", 101, "keep running")
	u.Write("go", "")
	u.expect("jobs wait 1-3 4,5", 100, "Job 4 is FAILED", "Job 5 is CANCELLED: it was to start after job 4",
		"3 of 5 managed jobs succeeded: 1-3")
	u.expect("jobs logs -n sw*", 100, `first apples 1 0/4.*first apples 2 1/4.*first beans 1 2/4.*first beans 2 3/4`)

	// The retry has to start the server again, and must not see the edit.
	u.awaitDone()
	u.Must("api", "stop")
	u.Write("src/version", "second")
	u.Write("mended", "")
	u.expect("jobs retry -y --failed", 0, "Retrying 4-5 as 6-7")
	u.expect("jobs retry -y --failed", 102, "nothing to retry")
	u.expect("jobs logs 6-7", 0, "first beans 2 3/4.*reported")
	u.expect("jobs wait -n sweep", 0, "4 of 4 managed jobs succeeded: 1-3,6")
	u.expect("jobs queue 6 -s SUCCEEDED -o json", 0, `"LR": "2"`, `"retry_of": 4`)
	for line, code := range map[string]int{
		"queue -n none*": 102, "logs 20-30": 102, "cancel -y -n none": 102, "wait 1 99": 102, "retry -y 1": 102, "cancel -y 1-4": 0,
		"cancel -y --name=": 2, "wait 9-5": 2, "retry -y": 2, "launch -y --sweep LR true": 2, "launch -y --after 99 true": 102,
	} {
		u.expect("jobs "+line, code)
	}
}

func TestAScheduleIsOnlyForManagedJobs(t *testing.T) {
	u := onThisMachine(t)
	const schedule = "schedule: {cron: '0 0 29 2 *', timezone: Asia/Tokyo}\nrun: 'true'\n"
	u.Write("leap.yaml", schedule)
	u.Write("service.yaml", schedule+"service: {}\nresources: {ports: 18767}")
	u.Write("pool.yaml", schedule+"pool: {workers: 1}")
	u.Must("launch", "-y", "-c", "dev")
	defer u.Must("down", "-y", "dev")
	for _, line := range []string{
		"launch -y leap.yaml", "launch -y -c dev leap.yaml", "exec dev leap.yaml", "serve up -y service.yaml",
		"jobs pool apply -y -p p pool.yaml",
	} {
		u.expect(line, 1, "schedule is for managed jobs")
	}
	u.expect("jobs launch -y leap.yaml", 0, `in Asia/Tokyo, next on \w+ 29 Feb 00:00`, "ID: 1")
	u.killController()
	u.expect("jobs queue", 0, `schedule \(0 0 29 2 \*\) [^\n]*PENDING`, `the next run is at \d+-02-29 00:00 JST`)
	u.expect("jobs logs 1", 101, "has not run yet")
	u.expect("jobs cancel -y 1", 0)
	u.awaitDone()
	u.expect("jobs queue -o json", 0, "CANCELLED", `"next_at": null`)
}
