package jobs_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

// everywhere is a user who has a Slurm partition, and a node of Kubernetes on which there is room for one job.
type everywhere struct {
	lab
	slurm     *testenv.SlurmAccount
	partition *testenv.SparePartition
}

func onSlurmAndKubernetes(t *testing.T) everywhere {
	t.Parallel()
	slurm := testenv.Slurm(t)
	partition := slurm.Spare()
	t.Cleanup(func() {
		if left := slurm.Leftovers(""); len(left) > 0 {
			t.Errorf("the jobs left %q", left)
		}
	})
	l := onTheLab(t, testenv.Kubernetes(t), false)
	slurm.Admit(l.User)
	return everywhere{l, slurm, partition}
}

// submit adds a job that says where it runs, and leaves a line on Slurm each time that it runs there.
func (e everywhere) submit(name, pods, script string) int {
	return e.lab.submit(fmt.Sprintf(`
name: %s
resources: {ordered: [{infra: %s}, {infra: k8s, memory: 300}]}
config: {kubernetes: %s}
run: |
  if [ -n "$SLURM_JOB_ID" ]; then echo %[1]s >>/home/%[4]s/runs; echo ran on Slurm; else echo ran in a pod; fi
  %[5]s`, name, e.partition.Infra, pods, e.slurm.Name, script))
}

func (e everywhere) runsOnSlurm() string {
	text, _ := os.ReadFile(filepath.Join(e.slurm.Home, "runs"))
	return strings.Join(strings.Fields(string(text)), " ")
}

func TestAJobRunsOnceOnWhicheverIsFreedFirst(t *testing.T) {
	e := onSlurmAndKubernetes(t)
	const onNode1 = "{pod_config: {spec: {nodeSelector: {kubernetes.io/hostname: node1}}}}"
	e.Must("launch", "-y", "-c", "full", e.Write("full.yaml", "{resources: {infra: k8s, memory: 300}, config: {kubernetes: "+onNode1+"}}"))
	e.partition.Fill()
	waitsInBoth := func(id int) {
		e.until("it waits in both", func() bool { r := e.rows(id)[0]; return len(r.Queues) == 1 && r.Position > 0 && r.Reason != "" })
	}

	first := e.submit("first", onNode1, "")
	waitsInBoth(first)
	e.has(e.Must("jobs", "queue"), `PENDING[^\n]* 1 +Kubernetes \(lab\): waiting for 300 GB of memory`,
		`Job 1 is queued on Slurm \(lab, spare\d\): pending \(\w+\), 0 ahead`)
	before := e.slurm.Jobs()
	e.killController()
	waitsInBoth(first)
	if after := e.slurm.Jobs(); len(before) != 1 || !slices.Equal(after, before) {
		t.Errorf("its jobs on Slurm were %q, and are %q", before, after)
	}
	e.partition.Free()
	e.has(e.finish(first, 0), `\) ran on Slurm$`, "!ran in a pod")

	e.awaitDone()
	e.partition.Fill()
	second := e.submit("second", onNode1, "sleep 600")
	waitsInBoth(second)
	e.Must("down", "-y", "full")
	e.awaitLog(second, ") ran in a pod")
	e.until("it has left Slurm's queue", func() bool { return len(e.slurm.Jobs()) == 0 })
	if r := e.rows(second)[0]; r.Status != "RUNNING" || len(r.Queues) > 0 || e.runsOnSlurm() != "first" {
		t.Errorf("Slurm has run %q, and the second job is %+v", e.runsOnSlurm(), r)
	}
}

func TestAJobThatTwoQueuesStartWhileItsControllerIsDeadRunsOnce(t *testing.T) {
	e := onSlurmAndKubernetes(t)
	e.partition.Fill()
	id := e.submit("both", "{provision_timeout: -1, pod_config: {spec: {schedulingGates: [{name: example.com/queue}]}}}", "")
	e.until("it waits in both", func() bool { return len(e.rows(id)[0].Queues) == 2 })

	e.killController()
	e.partition.Free()
	e.Kubectl("patch", "pod", e.pod("both-", "head", ".metadata.name"), "--type=json", `-p=[{"op":"remove","path":"/spec/schedulingGates"}]`)
	e.until("both have started it", func() bool {
		return e.pod("both-", "head", ".status.phase") == "Running" && strings.Contains(e.slurm.Jobs()[0], "RUNNING")
	})
	log := e.finish(id, 0)
	e.awaitDone()
	if runs := strings.Count(log, ") ran in a pod") + len(strings.Fields(e.runsOnSlurm())); runs != 1 || e.rows(id)[0].Recoveries > 0 {
		t.Errorf("it ran %d times:\n%s", runs, log)
	}
}
