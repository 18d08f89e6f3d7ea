//go:build bench

package bench_test

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/testenv/sshhost"
)

// syncHost is a cluster on a test host, which aloft and OpenSSH both reach through its sshd.
type syncHost struct {
	*sshhost.Host
	user      *testenv.User
	sshConfig string
	// workdir is the cluster's ~/sky_workdir, and plain a folder on the same disk for the baseline.
	workdir, plain string
}

func newSyncHost(t *testing.T, delay time.Duration) syncHost {
	testenv.NeedPrograms(t, "rsync", "scp")
	network := sshhost.NewNetwork(t)
	h := syncHost{Host: network.AddHost(sshhost.Options{Delay: delay}), plain: "/home/" + sshhost.Login + "/baseline"}
	h.user = network.NewUser(t)
	h.sshConfig = network.Admit(h.user)
	h.user.Must("launch", "-y", "-c", "dev", "--infra", "ssh/lab")
	h.workdir = strings.TrimSpace(h.user.Must("ssh", "dev", "echo ~/sky_workdir"))
	return h
}

// plantSmallFiles writes files of 4 KB, a hundred to a folder. They are hex digits, which compress to half.
func plantSmallFiles(t *testing.T, count int) string {
	root, random := t.TempDir(), rand.NewChaCha8([32]byte{})
	half := make([]byte, 2048)
	for i := range count {
		folder := filepath.Join(root, fmt.Sprint("a", i/10_000), fmt.Sprint("b", i/100))
		if i%100 == 0 {
			_ = os.MkdirAll(folder, 0o755) // writing the file reports a failure
		}
		_, _ = random.Read(half)
		if err := os.WriteFile(filepath.Join(folder, fmt.Sprint("f", i)), fmt.Appendf(nil, "%x", half), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return root
}

func TestSync(t *testing.T) {
	for _, count := range []int{10_000, 100_000} {
		t.Run(fmt.Sprint(count), func(t *testing.T) {
			tree := plantSmallFiles(t, count)
			for _, delay := range []time.Duration{0, 50 * time.Millisecond} {
				t.Run(delay.String(), func(t *testing.T) { benchSync(t, tree, count, delay) })
			}
		})
	}
}

func benchSync(t *testing.T, tree string, count int, delay time.Duration) {
	h := newSyncHost(t, delay)
	h.user.Write("sync.yaml", "workdir: "+tree+"\n")
	rsync := func(int) {
		succeed(t, h.user.Program("rsync", "-az", "-e", "ssh -F "+h.sshConfig, tree+"/", h.Name+":"+h.plain))
	}
	aloft := func(int) { succeed(t, h.user.Command("exec", "dev", "sync.yaml")) }
	title := func(what string) string { return fmt.Sprintf("%s, %d files, %s delay", what, count, delay) }

	const firstRounds, laterRounds = 3, 5
	// Moved aside, not deleted: ext4 is slow to make files for a while after many were deleted.
	emptied := func(folder string) func(int) {
		return func(round int) {
			if round < firstRounds {
				h.Must(fmt.Sprintf("mv %[1]s %[1]s.%d", folder, round))
			}
			h.Must("sync -f /home")
		}
	}
	compare(t, title("first sync"), firstRounds, 1, contender{run: rsync, after: emptied(h.plain)},
		contender{run: aloft, after: emptied(h.workdir)})
	compare(t, title("no change"), laterRounds, 1, contender{run: rsync}, contender{run: aloft})

	// Each version has another length, as rsync tells times apart only by the second.
	edits := 0
	edited := func(sync func(int)) contender {
		return contender{run: func(round int) {
			edits++
			h.user.Write(filepath.Join(tree, "a0", "b0", "f0"), strings.Repeat("edit\n", 800+edits))
			sync(round)
		}}
	}
	compare(t, title("one change"), laterRounds, 1, edited(rsync), edited(aloft))

	// So far aloft has found the OpenSSH connection of its previous command still open. Now it logs in each time, as rsync does.
	config, _ := os.ReadFile(h.sshConfig)
	h.user.Write("~/.ssh/config", string(config)+"  ControlMaster no\n  ControlPath /nonexistent/%C\n")
	compare(t, title("no change, new login"), laterRounds, 1, contender{run: rsync}, contender{run: aloft})
	compare(t, title("one change, new login"), laterRounds, 1, edited(rsync), edited(aloft))
	rsync(0)
	h.Must("diff -r " + h.plain + " " + h.workdir)

	var resident float64
	for range 10 {
		if resident = statusMiB(h.user.Must("ssh", "dev", "sleep 1; cat /proc/$PPID/status"), "RssAnon"); resident < 10 {
			break
		}
	}
	verdict(t, 0 < resident && resident < 10, "%-46s %.1f MiB (limit 10)", "the agent's own memory afterwards", resident)
}

func TestCopyOneGigabyte(t *testing.T) {
	t.Run("sshd", func(t *testing.T) {
		copyOneGigabyte(t, newSyncHost(t, 0), "through sshd", func(cmd *exec.Cmd) *exec.Cmd { return cmd })
	})
	// On the host's own network, aloft reaches the agent's port.
	t.Run("direct", func(t *testing.T) {
		network := sshhost.NewNetwork(t)
		h := syncHost{Host: network.AddHost(sshhost.Options{}), plain: "/home/" + sshhost.Login + "/baseline"}
		h.user = network.NewUser(t)
		config, _ := os.ReadFile(network.Admit(h.user))
		h.sshConfig = h.user.Write("~/.ssh/config", fmt.Sprintf("Host %s\n  HostName %s\n  Port 22\n%s", h.Name, h.IP, config))
		aloft := func(args ...string) string { return succeed(t, network.Enter(h.user.Command(args...))) }
		defer aloft("down", "-ay")
		aloft("launch", "-y", "-c", "dev", "--infra", "ssh/lab")
		h.workdir = strings.TrimSpace(aloft("ssh", "dev", "echo ~/sky_workdir"))
		copyOneGigabyte(t, h, "directly", network.Enter)
	})
}

func copyOneGigabyte(t *testing.T, h syncHost, route string, place func(*exec.Cmd) *exec.Cmd) {
	file, err := os.Create(filepath.Join(h.user.Dir, "big"))
	if err == nil {
		defer file.Close()
		_, err = io.CopyN(file, rand.NewChaCha8([32]byte{}), 1e9)
	}
	if err != nil {
		t.Fatal(err)
	}
	h.Must("install -d -o " + sshhost.Login + " " + h.plain)
	const rounds = 5
	copies := func(from, to string, program ...string) func(int) {
		return func(int) { succeed(t, place(h.user.Program(program[0], append(program[1:], from, to)...))) }
	}
	scp, cp := []string{"scp", "-F", h.sshConfig}, []string{testenv.Binary(t), "cp"}
	keepLast := func(folder string) func(int) {
		return func(round int) {
			if round < rounds {
				h.Must("rm " + folder + "/big")
			}
		}
	}
	compare(t, "1 GB to a node, "+route, rounds, 1.25,
		contender{run: copies("big", h.Name+":"+h.plain+"/big", scp...), after: keepLast(h.plain)},
		contender{run: copies("big", "dev:big", cp...), after: keepLast(h.workdir)})

	drop := func(round int) {
		if round == rounds {
			succeed(t, h.user.Program("cmp", "big", "back"))
		}
		succeed(t, h.user.Program("rm", "back"))
	}
	compare(t, "1 GB from a node, "+route, rounds, 1.25,
		contender{run: copies(h.Name+":"+h.plain+"/big", "back", scp...), after: drop},
		contender{run: copies("dev:big", "back", cp...), after: drop})
}
