package jobs_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

// untilOpened is a script that runs until open is called for its pod.
const untilOpened = `echo begun; trap 'echo saving; sleep 1; echo saved; exit' TERM; until [ -e /tmp/go ]; do sleep 0.2; done`

func (l lab) open(name string) {
	l.Kubectl("exec", l.pod(name+"-", "head", ".metadata.name"), "--", "touch", "/tmp/go")
}

func (u user) awaitReason(id, position int, reason string) {
	u.t.Helper()
	u.until(fmt.Sprintf("job %d is number %d in line, %s", id, position, reason), func() bool {
		r := u.rows(id)[0]
		return r.Position == position && r.Reason == reason
	})
}

// The lab has one node with four L4s, which this test needs to itself.
func TestWholeLabQueue(t *testing.T) {
	cluster := testenv.KubernetesAlone(t)
	testenv.Need(t, cluster.Context == "lab", "this test needs the lab itself (lab/README.md)")
	_, image, _ := testenv.Images()
	host := cluster.NewUser(image)
	configure := func(more string) {
		host.Write("~/.aloft/config.yaml", fmt.Sprintf(`
kubernetes: {default_image: %s, default_gpu_image: %[1]s}
queue: {max_priority: {user: 100}, preemption_grace: 20s}
workspaces: {vision: {guaranteed_gpus: {l4: 3}}}
%s`, image, more))
	}
	configure("limits: {gpus: 4}")
	server := host.StartAPIServer()
	ada, bob := adopt(t, server.NewMember("ada", "user")), adopt(t, server.NewMember("bob", "admin"))
	l := lab{ada, cluster}
	onL4s := func(name string, gpus int, more string) string {
		return fmt.Sprintf("{name: %s, resources: {accelerators: 'L4:%d', cpus: 1}, run: %q, %s}", name, gpus, untilOpened, more)
	}
	refusal := func(flags ...string) string {
		return ada.Run(append([]string{"jobs", "launch", "-dy", "true"}, flags...)...).Stderr
	}

	// Limits make jobs wait, and they start in order.
	ada.has(refusal("--gpus", "H100:8"), "limits.gpus is 4, and this needs 8")
	ada.has(bob.Run("jobs", "launch", "-dy", "--gpus", "L4:3", "--num-nodes", "2", "true").Stderr, "could hold 1 such node")
	ada.has(refusal("--priority", "1000"), "priority 1000 is above the 100")
	first := ada.submit("{name: sweep, resources: {accelerators: H100, cpus: 1}, run: 'true'}", "--num-jobs", "30")
	ada.until("the last job says why it waits", func() bool {
		return ada.rows(first + 29)[0].Reason == "waiting within limits.gpus of 4; it needs 1, and none is left"
	})
	ada.Must("jobs", "wait", "-n", "sweep")
	rows := ada.rows(0)
	slices.Reverse(rows)
	for i, r := range rows {
		// With four at a time, a job starts only once all but three of those before it have ended.
		unfinished := slices.DeleteFunc(slices.Clone(rows[:i]), func(earlier row) bool { return earlier.End <= r.Attempts[0].Start })
		if len(unfinished) > 3 {
			t.Errorf("job %d started before %d earlier jobs had ended", r.JobID, len(unfinished))
		}
	}

	// A large job is not starved by later small ones.
	configure("") // a change of limits needs no restart
	holder := ada.submit(onL4s("holder", 3, "max_duration: 1h"))
	ada.awaitLog(holder, "begun")
	big := bob.submit(onL4s("big", 4, "preemptible: true"), "--priority", "1000")
	small := ada.submit(onL4s("small", 1, ""))
	bob.awaitReason(big, 1, "waiting for 4 L4; 1 is free")
	ada.awaitReason(small, 2, fmt.Sprint("waiting behind job ", big))
	ada.has(ada.Must("jobs", "queue", "-u", "--skip-finished"), `POSITION +REASON`, `big [^\n]* 1 +waiting for 4 L4; 1 is free`)
	ada.finish(ada.submit("{name: brief, resources: {accelerators: L4, cpus: 1}, max_duration: 5m, run: 'true'}"), 0)
	l.open("holder")
	bob.awaitLog(big, "begun")
	ada.awaitReason(small, 1, "waiting for 1 L4; none is free")
	ada.Must("jobs", "cancel", "-y", fmt.Sprint(small))

	// Jobs that wait hold up no launch and no recovery.
	crowd := ada.submit(onL4s("crowd", 4, ""), "--num-jobs", "64")
	ada.awaitReason(crowd+63, 64, "waiting for 4 L4; none is free")
	ada.finish(ada.submit("{resources: {accelerators: H100, cpus: 1}, run: 'true'}"), 0)
	l.Kubectl("delete", "pod", l.pod("big-", "head", ".metadata.name"), "--wait=false")
	bob.until("the job has recovered", func() bool { r := bob.rows(big)[0]; return r.Recoveries == 1 && r.Status == "RUNNING" })
	if pod := l.pod("crowd-", "", ".metadata.name"); pod != "" {
		t.Errorf("the waiting job has the pod %s", pod)
	}
	ada.Must("jobs", "cancel", "-y", "-n", "crowd")

	// A workspace takes its guarantee back.
	bob.until("its script has begun again", func() bool {
		return strings.Count(bob.Run("jobs", "logs", "--no-follow", fmt.Sprint(big)).Stdout, "begun") == 2
	})
	owner := ada.submit(onL4s("owner", 2, ""), "--workspace", "vision")
	ada.awaitLog(owner, "begun")
	bob.awaitReason(big, 1, "waiting for 4 L4; 2 are free")
	bob.has(bob.Run("jobs", "logs", "--no-follow", fmt.Sprint(big)).Stdout, `begun.*begun.*saving.*saved`)
	bob.has(bob.Must("jobs", "queue", "-v"), "attempt 2, [^\n]*preempted, as another workspace needs")
	bob.has(bob.Must("cost-report", "-u"), `USER +GPU-HOURS[^\n]*\n(ada|bob) +0\.\d\d`, `WORKSPACE +GPU-HOURS.*\nvision `)
}

func TestAPoolDoesNotStarveALargeJob(t *testing.T) {
	u := onThisMachine(t)
	u.Must("jobs", "pool", "apply", "-y", "-p", "crew", u.Write("pool.yaml", "{pool: {workers: 1}, resources: {cpus: 2}}"))
	submit := func(name string, cpus int, flags ...string) int {
		const task = `{resources: {cpus: %d}, run: "echo %s | tee -a $OUT/order; until [ -e $OUT/go ]; do sleep 0.1; done"}`
		return u.submit(fmt.Sprintf(task, cpus, name), append(flags, "-p", "crew")...)
	}
	u.awaitLog(submit("first", 1), "first")
	large, small := submit("large", 2, "--priority", "10"), submit("small", 1)
	u.awaitReason(large, 1, "waiting for a worker of the pool crew")
	u.awaitReason(small, 2, fmt.Sprint("waiting behind job ", large))
	u.Write("go", "")
	u.finish(small, 0)
	u.has(u.read("order"), `\Afirst\nlarge\nsmall\n\z`)
}

func TestYourOwnServerHonoursOrRefusesTheRulesOfTheQueue(t *testing.T) {
	u := onThisMachine(t)
	u.Write("~/.aloft/config.yaml", "{allowed_clouds: [local], queue: {max_priority: {admin: 5}, preemption_grace: 1m}}")
	launch := []string{"jobs", "launch", "-dy", "true"}
	u.has(u.Run(append(launch, "--priority", "6")...).Stderr, "priority 6 is above the 5")
	u.has(u.Run(append(launch, "--config", "queue.preemption_grace=5m")...).Stderr, "cannot honour queue.preemption_grace")
	u.Must(launch...)
}
