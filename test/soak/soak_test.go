//go:build bench

// Package soak_test keeps two users at work on Kubernetes and Slurm for an hour, while things break. `make soak` runs it.
package soak_test

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/testenv"
)

var length = flag.Duration("length", time.Hour, "how long the work and the faults go on")

// A process that is killed starts afresh, so only one user's server is, and the other's is measured.
func TestSoak(t *testing.T) {
	for name, isKilled := range map[string]bool{"its server lives": false, "its server is killed": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			soak(newUser(t), isKilled)
		})
	}
}

func soak(u *user, isKilled bool) {
	u.startLastingWork()
	faults := []fault{
		{"a pod is deleted", u.deletePod}, {"an allocation is cancelled", u.cancelAllocation}, {"an agent is killed", u.killAgent},
		{"Kubernetes is cut off", u.toKubernetes.cut}, {"Slurm is cut off", u.toSlurm.cut}, {"a token expires", u.expireToken},
	}
	if isKilled {
		faults = append(faults, fault{"the server is killed", u.killServer})
	}

	ctx, cancel := context.WithTimeout(u.t.Context(), *length)
	defer cancel()
	var loops sync.WaitGroup
	every := func(pause time.Duration, work func(round int)) {
		loops.Go(func() {
			for round := 0; wake.After(ctx, pause/2+rand.N(pause)) == nil; round++ {
				work(round)
			}
		})
	}
	var samples []sample
	every(*length/60, func(int) { samples = append(samples, u.measure()) })
	every(20*time.Second, u.submitJob)
	every(15*time.Second, u.execute)
	every(90*time.Second, u.launchAndRemove)
	every(time.Second, u.request)
	every(30*time.Second, func(int) {
		f := faults[rand.N(len(faults))]
		u.count(f.name)
		f.strike()
	})
	loops.Wait()

	u.checkJobs()
	u.checkLastingWork()
	if !isKilled {
		checkFlat(u.t, samples)
	}
	u.t.Log(u.counts)
}

const (
	onPods  = "{infra: k8s, cpus: 0.2, memory: 0.2}"
	onSlurm = "{infra: slurm/lab/main, cpus: 1, memory: 1}"
	// gated is a place that never has room, so a job waits there beside its wait on Slurm.
	gated = "resources: {ordered: [" + onPods + ", " + onSlurm + "]}\n" +
		"config: {kubernetes: {provision_timeout: -1, pod_config: {spec: {schedulingGates: [{name: example.com/queue}]}}}}"
)

func (u *user) startLastingWork() {
	u.Write("app/data", strings.Repeat("some bytes to sync\n", 5000))
	u.Must("launch", "-y", "-c", "keep-pod", u.Write("pod.yaml", "resources: "+onPods))
	u.Must("launch", "-y", "-c", "keep-slurm", u.Write("slurm.yaml", "resources: "+onSlurm))
	u.Must("jobs", "pool", "apply", "-y", "-p", "crew", u.Write("pool.yaml", "{pool: {workers: 1}, resources: "+onPods+"}"))
	u.Must("serve", "up", "-y", "-n", "web", u.Write("service.yaml", `
resources: {infra: k8s, cpus: 0.2, memory: 0.2, ports: 8080}
service: {readiness_probe: /index.html, replicas: 2}
run: echo hello >index.html; exec httpd -f -p 8080`))
	u.endpoint = fmt.Sprint("http://127.0.0.1:", u.AwaitService("web", "1:READY 1:READY", "").Port)
}

func (u *user) submitJob(round int) {
	const script = "\nworkdir: app\nrun: sleep 15; echo done with $(wc -l <data) lines"
	kinds := []struct{ task, pool string }{
		{task: "resources: " + onPods + script}, {task: "resources: " + onSlurm + script}, {task: gated + script},
		{task: "num_nodes: 2\nresources: " + onSlurm + script}, {task: script, pool: "crew"},
	}
	kind := kinds[round%len(kinds)]
	args := []string{"jobs", "launch", "-dy", u.Write("job.yaml", kind.task)}
	if kind.pool != "" {
		args = append(args, "--pool", kind.pool)
	}
	u.try("jobs submitted", args...)
}

func (u *user) execute(round int) {
	u.try("commands run", "exec", []string{"keep-pod", "keep-slurm"}[round%2], "--workdir", "app", "wc -l data")
}

// launchAndRemove kills every other launch at some point of its course.
func (u *user) launchAndRemove(round int) {
	launch := u.Command("launch", "-y", "-c", "keep-brief", []string{"pod.yaml", "slurm.yaml"}[round/2%2])
	if err := launch.Start(); err != nil {
		u.t.Error(err)
		return
	}
	if round%2 == 1 {
		defer time.AfterFunc(rand.N(3*time.Second), func() { _ = launch.Process.Kill() }).Stop()
	}
	_ = launch.Wait() // it may have been killed, or cut off
	u.try("clusters removed", "down", "-y", "keep-brief")
}

// checkJobs wants every job to succeed, in the calm after the faults.
func (u *user) checkJobs() {
	type row struct {
		ID              int    `json:"job_id"`
		Schedule        string `json:"schedule_state"`
		Recoveries      int    `json:"recovery_count"`
		Status, Details string
	}
	var rows []row
	testenv.Eventually(u.t, 10*time.Minute, func() error {
		if err := json.Unmarshal([]byte(u.Must("jobs", "queue", "--all", "-o", "json")), &rows); err != nil {
			return err
		} else if open := slices.IndexFunc(rows, func(r row) bool { return r.Schedule != "DONE" }); open >= 0 {
			return fmt.Errorf("a job has not ended: %+v", rows[open])
		}
		return nil
	})
	if len(rows) < u.counts["jobs submitted"] {
		u.t.Errorf("%d jobs were submitted, and %d are on record", u.counts["jobs submitted"], len(rows))
	}
	for _, r := range rows {
		u.counts["recoveries"] += r.Recoveries
		log := u.Run("jobs", "logs", "--no-follow", fmt.Sprint(r.ID)).Stdout
		if r.Status != "SUCCEEDED" || !strings.Contains(log, "done with 5000 lines") {
			u.t.Errorf("%+v:\n%s%s", r, log, u.Run("jobs", "logs", "--controller", "--no-follow", fmt.Sprint(r.ID)).Output())
		}
	}
}

func (u *user) checkLastingWork() {
	u.Must("exec", "keep-pod", "true")
	u.Must("exec", "keep-slurm", "true")
	u.AwaitService("web", "1:READY 1:READY", "")
	if err := u.get(); err != nil {
		u.t.Errorf("the service does not answer: %v", err)
	}
}
