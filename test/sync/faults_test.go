package sync_test

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/testenv/sshhost"
)

// localCluster launches dev on this machine, and returns the path of its workdir.
func localCluster(t *testing.T) (*testenv.User, string) {
	user := testenv.NewUser(t)
	user.Must("launch", "-y", "-c", "dev", "--infra", "local", "true")
	return user, strings.TrimSpace(user.Must("ssh", "dev", "echo ~/sky_workdir"))
}

func TestAKilledSyncLeavesNoHalfFileAndNoLitter(t *testing.T) {
	t.Parallel()
	user, workdir := localCluster(t)
	for _, victim := range []string{"uploading client", "agent", "downloading client"} {
		from, to, copyArgs := filepath.Join(user.Dir, "tree"), filepath.Join(workdir, "tree"), []string{"cp", "tree/.", "dev:tree"}
		if victim == "downloading client" {
			from, to, copyArgs = to, from, []string{"cp", "dev:tree/.", "tree"}
		}
		user.Write(to+"/sub/big", "old")
		if err := os.Truncate(user.Write(from+"/sub/big", ""), 64<<30); err != nil { // sparse, and never sent to its end
			t.Fatal(err)
		}
		agent, err := strconv.Atoi(strings.TrimSpace(user.Must("ssh", "dev", "echo $PPID")))
		cmd := user.Command(copyArgs...)
		if err := errors.Join(err, cmd.Start()); err != nil {
			t.Fatal(err)
		}
		for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
			if names, _ := os.ReadDir(to + "/sub"); len(names) > 1 {
				break
			} else if time.Now().After(deadline) {
				t.Fatalf("%s: the transfer never began", victim)
			}
		}
		if victim == "agent" {
			_ = syscall.Kill(agent, syscall.SIGKILL)
		}
		_, _ = cmd.Process.Kill(), cmd.Wait()

		// The next sync no longer names the folder that has the litter.
		shell(t, user, "rm -r "+from+"/sub")
		testenv.Eventually(t, time.Minute, func() error {
			result := user.Run(copyArgs...)
			if left := shell(t, user, "cd "+to+"; find . -type f; head -c 9 sub/big"); result.Code != 0 || left != "./sub/big\nold" {
				return errors.New("after killing the " + victim + ": " + result.Output() + left)
			}
			return nil
		})
	}
}

func TestNoLinkLeadsOutOfALocalNodeOrADownload(t *testing.T) {
	t.Parallel()
	user, workdir := localCluster(t)
	outside := t.TempDir()
	user.Write("data/f", "text")
	user.Write(workdir+"/results/f", "text")
	shell(t, user, "ln -s "+outside+" "+workdir+"/data; ln -s "+outside+" results")
	wantFailure(t, user.Run("cp", "data/f", "dev:data/new/f"), "outside the node's home folder")
	wantFailure(t, user.Run("cp", "data/.", "dev:data"), "outside the node's home folder")
	wantFailure(t, user.Run("cp", "data", "dev:"), "is a link")
	wantFailure(t, user.Run("cp", "dev:results", "."), "is a link")
	if names, _ := os.ReadDir(outside); len(names) > 0 {
		t.Errorf("written outside: %v", names)
	}
}

// The agent runs as an ordinary user here, so permissions bind it.
func TestDestinationsThatTheLoginDoesNotOwn(t *testing.T) {
	t.Parallel()
	network := sshhost.NewNetwork(t)
	host := network.AddHost(sshhost.Options{})
	user := network.NewUser(t)
	user.Must("launch", "-y", "-c", "dev", "--infra", "ssh/lab")
	host.Must(`cd /run; mkdir -m 777 volume open; mkdir closed; install -o ` + sshhost.Login + ` /dev/null one; install -m 666 /dev/null two
touch closed/file open/file; mount --bind one closed/file; mount --bind two open/file`)

	for _, version := range []string{"a long first version", "second"} {
		user.Write("tree/sealed/file", version)
		shell(t, user, "chmod 444 tree/sealed/file; chmod 555 tree/sealed")
		user.Must("cp", "tree/.", "dev:/run/volume")
		user.Must("cp", "tree/sealed/file", "dev:/run/closed/file")
		user.Must("cp", "tree/sealed/file", "dev:/run/open/file")
		got := host.Must(`cd /run; for f in volume/sealed/file one two; do cat $f; echo; done; ` +
			`stat -c %a volume volume/sealed volume/sealed/file one; ls -A open`)
		if want := strings.Repeat(version+"\n", 3) + "777\n555\n444\n444\nfile"; got != want {
			t.Errorf("got\n%s\nwant\n%s", got, want)
		}
	}
	wantFailure(t, user.Run("cp", "tree", "dev:/run/closed/"), `cannot write "/run/closed/tree": permission denied`,
		"under ~/", "only when it is created")

	host.Must("mkdir /run/small; mount -t tmpfs -o size=64k tmpfs /run/small")
	user.Write("large", strings.Repeat("x", 8<<20))
	wantFailure(t, user.Run("cp", "large", "dev:/run/small/"), `"/run/small/large": no space left on device; free some space`)
	if left := host.Must("ls -A /run/small"); left != "" {
		t.Errorf("a full disk was left with %s", left)
	}
}
