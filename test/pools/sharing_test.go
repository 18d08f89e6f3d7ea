package pools_test

import (
	"bufio"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/testenv/sshhost"
)

// Five clients, under two logins, race for four GPUs on two hosts.
func TestNoGPUIsGivenTwice(t *testing.T) {
	gpus := sshhost.Options{GPUs: []string{h100, "NVIDIA L4", h100}}
	network, _ := lab(t, gpus, gpus)
	users := make([]*testenv.User, 5)
	results := make([]testenv.Result, len(users))
	task := []string{"--gpus", "H100", `echo "has $(uname -n)/$CUDA_VISIBLE_DEVICES."`}
	var racing sync.WaitGroup
	for i := range users {
		users[i] = network.NewUser(t)
		users[i].Vars["USER"] = "user" + string(rune('a'+i))
		if i%2 == 1 {
			users[i].Write("~/.sky/ssh_node_pools.yaml", "lab: {hosts: ["+sshhost.OtherLogin+"@host1, "+sshhost.OtherLogin+"@host2]}")
			config, _ := os.ReadFile(filepath.Join(users[i].Home, ".ssh", "config"))
			users[i].Write("~/.ssh/config", strings.ReplaceAll(string(config), "User "+sshhost.Login, ""))
		}
		racing.Go(func() { results[i] = users[i].Run(launch("train", task...)...) })
	}
	racing.Wait()

	var got []string
	var winner, loser int
	for i, result := range results {
		if result.Code == 0 {
			got, winner = append(got, want(t, result.Stdout, `has (host\d/\d)\.$`)), i
		} else {
			want(t, result.Output(), `too few H100 GPUs: 0 free, the rest held by train \(user.\)`)
			loser = i
		}
	}
	slices.Sort(got)
	if !slices.Equal(got, []string{"host1/0", "host1/2", "host2/0", "host2/2"}) {
		t.Fatalf("the clusters got %q", got)
	}

	users[loser].Write("~/.sky/config.yaml", "ssh: {context_configs: {lab: {provision_timeout: 120}}}")
	waiting := users[loser].Command(launch("train", task...)...)
	output, err := waiting.StdoutPipe()
	if err = errors.Join(err, waiting.Start()); err != nil {
		t.Fatal(err)
	}
	var said string
	for lines, freed := bufio.NewScanner(output), false; lines.Scan(); said += lines.Text() + "\n" {
		if !freed && strings.Contains(lines.Text(), "waiting for other clusters") {
			users[winner].Must("down", "-y", "train")
			freed = true
		}
	}
	if err := waiting.Wait(); err != nil {
		t.Fatalf("%v:\n%s", err, said)
	}
	want(t, said, want(t, results[winner].Stdout, `has host\d/\d\.$`))
}

func TestSharedHomesAndHosts(t *testing.T) {
	network, user := lab(t, sshhost.Options{})
	network.AddHost(sshhost.Options{HomesOf: network.Hosts[0]})
	network.Admit(user)
	user.Write("~/.sky/ssh_node_pools.yaml", "lab: {hosts: [host1, "+sshhost.Login+"@host1, host2]}")

	fails(t, user, launch("three", "--num-nodes", "3", "true"), "it is the same machine as host1")
	for _, name := range []string{"a", "b"} {
		out := user.Must(launch(name, "--num-nodes", "2", "--ports", "8080",
			`touch `+name+`-$SKYPILOT_NODE_RANK; echo $(uname -n) has $(ls).`)...)
		want(t, out, "host1 has "+name+`-\d\.$`, "host2 has "+name+`-\d\.$`)
	}
	want(t, user.Must("status", "--endpoint", "8080", "a"), "^"+network.Hosts[0].IP+":8080$")

	network.Hosts[0].Must("hostname renamed")
	user.Must("down", "-y", "a")
	network.Hosts[0].Must("hostname host1")
	wantNothingOf(t, network, "/a-")
	want(t, user.Must("exec", "b", "--num-nodes", "2", "ls"), "b-0$", "b-1$")
}

func TestDeadHosts(t *testing.T) {
	network, user := lab(t, sshhost.Options{}, sshhost.Options{}, sshhost.Options{}, sshhost.Options{})
	network.Hosts[0].Cut(true)
	network.Hosts[1].PowerOff()
	// A launch that waited for host1 would outlast the test.
	user.Write("~/.sky/config.yaml", "provision: {ssh_timeout: 3600}")
	want(t, user.Must(launch("a", "--num-nodes", "2", "uname -n")...), "Leaving out host1: ", "Leaving out host2: ", "host3$", "host4$")

	user.Write("~/.sky/config.yaml", "provision: {ssh_timeout: 1}")
	want(t, user.Must("check", "ssh"), "enabled", "host1: ssh could not connect: .*timed out")
	user.Write("~/.sky/config.yaml", "")

	// A host that is away is not gone, even once it has been taken out of the pool.
	worker := network.Hosts[3]
	worker.PowerOff()
	user.Write("~/.sky/ssh_node_pools.yaml", "lab: {hosts: [host3]}")
	want(t, user.Run("status", "-r").Output(), "^a ", "could not be asked: host4: ")
	fails(t, user, launch("a", "--num-nodes", "2", "true"), "host4: ", "not replaced")
	fails(t, user, []string{"down", "-y", "a"}, "host4: ", "may still be running")
	want(t, user.Must("status"), "^a ")
	worker.PowerOn()
	network.Hosts[1].PowerOn()
	user.Must("down", "-y", "a")
}

// A launch is killed as each of its traces appears on a host.
func TestKilledClientLeaksNothing(t *testing.T) {
	gpu := sshhost.Options{Cron: true, GPUs: []string{h100}}
	network, user := lab(t, gpu, gpu)
	user.Must("ssh", "up")
	for _, sign := range []string{".claim", "node.json", "identity.json", "supervisor.json"} {
		name := "k" + strings.NewReplacer(".", "").Replace(sign)
		cmd := user.Command(launch(name, "--num-nodes", "2", "--gpus", "H100", "sleep 600")...)
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		network.Hosts[0].Must("until find /home /var/tmp -name '*" + sign + "' | grep -q .; do sleep 0.005; done")
		_, _ = cmd.Process.Kill(), cmd.Wait()
		user.Must("down", "-y", name)
		time.Sleep(200 * time.Millisecond) // lets any call that was on its way arrive
		wantNothingOf(t, network, "")
	}
}
