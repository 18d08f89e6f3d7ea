package slurm_test

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/creack/pty"

	"github.com/aloft-run/aloft/internal/testenv"
)

// screen is what a terminal has shown.
type screen struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (s *screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *screen) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

func TestASecondFactorBehindAJumpHostIsAskedForOnce(t *testing.T) {
	account := newAccount(t)
	user := account.NewUser()
	user.Write("~/.ssh/config", account.HostBlock("bastion", account.Name))
	user.Write("~/.slurm/config", "Host lab\n  HostName login\n  Port 2222\n  ProxyJump bastion\n  User "+account.Name+"\n"+account.Keys())
	refused(t, user, "second factor, run `aloft check slurm` in a terminal", "launch", "-y", "--infra", "slurm", "true")

	// The cluster has the name of the Host block, and its entry for ssh must not stand in for that.
	cmd := user.Command("launch", "-y", "-c", "lab", "--infra", "slurm/lab/short", "--num-nodes", "2", "echo launched")
	terminal, err := pty.Start(cmd)
	if err != nil {
		t.Fatal(err)
	}
	defer terminal.Close()
	var shown screen
	go io.Copy(&shown, terminal) //nolint:errcheck // it ends with the terminal
	await(t, "password: $", shown.String)
	fmt.Fprintln(terminal, "123456")
	if err := cmd.Wait(); err != nil || strings.Count(shown.String(), "password:") != 1 {
		t.Fatalf("%v:\n%s", err, &shown)
	}

	// These have no terminal, and the one that the login was made on has closed.
	var commands sync.WaitGroup
	for range 3 {
		commands.Go(func() { user.Must("exec", "lab", "true") })
	}
	commands.Wait()
	withController(t, user)
	testenv.Match(t, user.Must("jobs", "launch", "-y", "--infra", "slurm/lab/short", "echo managed"), `\) managed$`)
	if logins := account.Admin("pgrep -c -u " + account.Name + " -f '^sshd: .*@notty' || :"); logins > "1" {
		t.Errorf("there are %s connections", logins)
	}
	user.Must("down", "-y", "lab")
	awaitNothingLeft(t, account)
}

func TestOnTheLoginHostItself(t *testing.T) {
	account := newAccount(t)
	program, err := os.ReadFile(testenv.Binary(t))
	if err != nil {
		t.Fatal(err)
	}
	account.Write("bin/aloft", string(program))
	account.Write("bin/ssh", "#!/bin/sh\necho ssh was run >&2; exit 1\n")
	account.Write(".aloft/config.yaml", "tools: {supply: false}\n")
	// These variables would hide the job from squeue, and hand the job a secret.
	out := account.Run(`export PATH=$HOME/bin:$PATH ALOFT_CATALOG_DIR=$HOME/catalog SQUEUE_PARTITION=untyped MY_TOKEN=secret
aloft launch -y -c dev --infra slurm 'echo "[$MY_TOKEN] on $(hostname)"' 2>&1; aloft status --refresh; aloft down -y dev`)
	testenv.Match(t, out, `\[\] on host\d$`)
	testenv.Match(t, out, `^dev .*Slurm \(local.* UP `)
}

func TestATeamServerSubmitsAsThePerson(t *testing.T) {
	account := newAccount(t)
	admin := account.NewUser()
	admin.Vars["USER"] = "admin"
	admin.Write("~/.slurm/config", account.HostBlock("lab", "service")+account.HostBlock("unset", "service"))
	admin.Write("~/.aloft/config.yaml", `
tools: {supply: false}
slurm: {cluster_configs: {lab: {submit_as_user: true, username_map: {ada: `+account.Name+`}}}}`)
	server := admin.StartAPIServer()
	ada, other := server.NewMember("ada", "user"), server.NewMember("other", "user")

	testenv.Match(t, ada.Must("launch", "-y", "-c", "dev", "--infra", "slurm/lab/short", "id -un"), `\) `+account.Name+`$`)
	if jobs := account.Jobs(); len(jobs) != 1 {
		t.Errorf("the person's own jobs are %v", jobs)
	}
	refused(t, ada, `this server cannot submit as ada.*slurm.submit_as_user`, "launch", "-y", "--infra", "slurm/unset", "true")
	refused(t, ada, `only an admin may`, "launch", "-y", "--config", "slurm.username_map={ada: other}", "true")
	// A mapping that fails is not passed off as a lack of room.
	refused(t, other, `cannot act as other on the login host.*sudo:`, "launch", "-y", "--infra", "slurm/lab", "true")
	admin.Must("down", "-y", "dev")
}
