//go:build bench

package soak_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// agentPID finds a pod's agent: the child of the first process that has no shim's arguments.
const agentPID = `$(ps -o pid,ppid,args | awk '$2 == 1 && /aloft-agent/ && !/shim/ {print $1; exit}')`

// usage prints a process's own memory in KiB, its descriptors, and the KiB in a folder.
const usage = `echo $(awk '/RssAnon/ {print $2}' /proc/%[1]s/status) $(ls /proc/%[1]s/fd | wc -l) $(du -sk %[2]s | cut -f1)`

// gauges name the figures of a sample. Each may grow by a quarter, plus its slack.
// A disk keeps the records and the logs of the jobs, so it may instead grow by an amount for each.
var gauges = [...]struct {
	name          string
	slack, perJob int
}{
	{"the server's memory, KiB", 4096, 0}, {"the server's descriptors", 8, 0}, {"the state folder, KiB", 0, 16},
	{"an agent's memory, KiB", 2048, 0}, {"an agent's descriptors", 2, 0}, {"a node's folder, KiB", 0, 32},
}

type sample struct {
	figures [len(gauges)]int
	jobs    int
}

func (u *user) measure() (s sample) {
	server, _ := u.Program("sh", "-c", fmt.Sprintf(usage, strconv.Itoa(u.serverPID()), u.Vars.StateDir())).Output() // it may be dead
	pod := strings.Fields(u.cluster.Kubectl("get", "pods", "-o", "name"))
	at := slices.IndexFunc(pod, func(name string) bool { return strings.Contains(name, "keep-pod") })
	agent := u.cluster.Kubectl("exec", pod[at], "--", "sh", "-c", "pid="+agentPID+"; "+fmt.Sprintf(usage, "$pid", "/.aloft"))
	f := &s.figures
	_, _ = fmt.Sscan(string(server), &f[0], &f[1], &f[2]) // checkFlat refuses a figure that is missing
	_, _ = fmt.Sscan(agent, &f[3], &f[4], &f[5])
	u.mu.Lock()
	defer u.mu.Unlock()
	s.jobs = u.counts["jobs submitted"]
	return s
}

// checkFlat compares the last quarter of the samples with the second, by when all has warmed up.
func checkFlat(t *testing.T, samples []sample) {
	quarter := len(samples) / 4
	early, late := samples[quarter:2*quarter], samples[len(samples)-quarter:]
	median := func(samples []sample, of func(sample) int) int {
		var all []int
		for _, s := range samples {
			all = append(all, of(s))
		}
		slices.Sort(all)
		return all[len(all)/2]
	}
	jobs := median(late, func(s sample) int { return s.jobs }) - median(early, func(s sample) int { return s.jobs })
	for i, g := range gauges {
		figure := func(s sample) int { return s.figures[i] }
		was, is := median(early, figure), median(late, figure)
		limit := was + was/4 + g.slack
		if g.perJob > 0 {
			limit = was + jobs*g.perJob
		}
		t.Logf("%-26s %7d, and %7d after %d more jobs (limit %d)", g.name, was, is, jobs, limit)
		if was == 0 || is > limit {
			t.Errorf("%s did not stay flat", g.name)
		}
	}
}
