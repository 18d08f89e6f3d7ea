package data_test

import (
	"strings"
	"testing"
)

func withSharedHome(t *testing.T) user {
	u, _ := onKubernetes(t)
	u.Must("volumes", "apply", "-y", u.Write("v.yaml", "{name: home, type: k8s-pvc, size: 1Gi, config: {access_mode: ReadWriteMany}}"))
	return u
}

// launchOnHome launches a cluster whose workdir holds its name, and whose job prints that.
func (u user) launchOnHome(name string, more ...string) {
	u.Write(name+"/name", name+"\n")
	task := "{volumes: {/root: home}, workdir: " + name + ", " +
		"setup: 'echo $SKYPILOT_SETUP_NODE_RANK >rank', run: 'echo I am $(cat name rank)'}"
	u.Must(u.launch(name, task, append(more, "--cpus", "0.5")...)...)
}

func (u user) wantOwnFiles(name, other string) {
	u.t.Helper()
	seen := u.Must("logs", name, "1") + u.Must("ssh", name, "echo holds $(cat ~/sky_workdir/name); cat ~/sky_logs/1-*/run.log")
	u.has(seen, "I am "+name+" 0", "holds "+name)
	if strings.Contains(seen, "I am "+other) {
		u.t.Errorf("%s sees the output of %s:\n%s", name, other, seen)
	}
}

func TestClustersWithOneHomeKeepTheirOwnFiles(t *testing.T) {
	u := withSharedHome(t)
	u.launchOnHome("a", "--num-nodes", "2")
	u.launchOnHome("b")
	u.wantOwnFiles("a", "b")
	u.wantOwnFiles("b", "a")
	u.has(u.Must("logs", "a", "1"), "I am a 1")

	// The rest of the home is shared, and a workdir outlives its cluster.
	u.Must("exec", "b", "echo common >~/note; echo step-7 >checkpoint")
	u.has(u.Must("ssh", "a", "cat ~/note"), "common")
	u.Must("down", "-y", "b")
	u.launchOnHome("b")
	u.has(u.Must("ssh", "b", "cat ~/sky_workdir/checkpoint; ls ~/sky_logs/ | wc -l"), `step-7\s+1\n`)
}

func TestAWorkdirThatASharedHomeHoldsAlreadyIsLeftAlone(t *testing.T) {
	u := withSharedHome(t)
	const task = "{volumes: {/v: home}, run: 'mkdir /v/sky_workdir; echo earlier >/v/sky_workdir/name; echo common >/v/note'}"
	u.Must(u.launch("c", task, "--cpus", "0.5")...)
	u.launchOnHome("a")
	u.launchOnHome("b")
	u.wantOwnFiles("a", "b")
	u.has(u.Must("ssh", "a", "cat /root/sky_workdir/name ~/note"), "earlier\ncommon")
}
