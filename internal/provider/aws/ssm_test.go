package aws_test

import (
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
)

// fakeCLI stands in for `aws ssm start-session`. It fails once with the text of ~/once, and for ever with that of ~/always.
const fakeCLI = `#!/bin/bash
echo "$*" >>~/sessions
for refusal in ~/always ~/once; do
  if [ -e $refusal ]; then cat $refusal >&2; rm -f ~/once; exit 254; fi
done
printf '\nStarting session with SessionId: tester-0123456789abcdef0\n'
exec 3<>"/dev/tcp/$(cat ~/instances/"${4#--target=}")/${6##*=}"
cat <&3 &
cat >&3
`

func sessionManager(t *testing.T, s vmtest.Subject, w *vmtest.World, p *proxy) {
	user := w.User
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	launch := func(more ...string) []string { return s.Launch("dev", append(more, "--config", "aws.use_ssm=true")...) }
	wantRefusal := func(says string, more ...string) {
		t.Helper()
		vmtest.Want(t, user.Run(launch(more...)...).Stderr, says)
		if len(p.Leftovers()) > 0 {
			t.Fatalf("left behind: %q", p.Leftovers())
		}
	}
	// The machine that runs the tests may have the real programs, so their folders are left off the PATH.
	bin := user.Vars.ExpandHome("~/bin")
	folders := slices.DeleteFunc(filepath.SplitList(user.Vars["PATH"]), func(folder string) bool {
		return slices.ContainsFunc([]string{"aws", "session-manager-plugin"}, func(name string) bool {
			_, err := exec.LookPath(filepath.Join(folder, name))
			return err == nil
		})
	})
	user.Vars["PATH"] = strings.Join(append([]string{bin}, folders...), ":")
	install := func(name, script string) { must(os.Chmod(user.Write("~/bin/"+name, script), 0o755)) }

	wantRefusal("install the AWS CLI")
	install("aws", fakeCLI)
	for _, helper := range []string{"cat", "rm"} {
		path, err := exec.LookPath(helper)
		must(err)
		must(os.Symlink(path, filepath.Join(bin, helper)))
	}
	wantRefusal("needs session-manager-plugin")
	install("session-manager-plugin", "#!/bin/sh\n")
	wantRefusal("remove one", "--config", "aws.ssh_proxy_command=true")
	wantRefusal("name one in aws.remote_identity")
	if runs := p.asked(); len(runs) > 0 {
		t.Fatalf("%d instances were asked for that could not have been reached", len(runs))
	}

	const notConnected = "An error occurred (TargetNotConnected) when calling the StartSession operation"
	user.Write("~/.aloft/config.yaml", "tools: {supply: false}\naws: {remote_identity: trainer}")
	must(p.addProfile("trainer"))
	always := user.Write("~/always", "An error occurred (AccessDeniedException) when calling the StartSession operation")
	wantRefusal("needs ssm:StartSession")
	must(os.Remove(always))

	user.Write("~/once", notConnected)
	vmtest.Want(t, user.Must(launch("--ports", "8080", "echo kept | tee ~/file")...), "kept")
	sessions, _ := os.ReadFile(user.Vars.ExpandHome("~/sessions"))
	vmtest.Want(t, string(sessions), "ssm start-session --region=us-east-1 --target=i-",
		"--document-name=AWS-StartSSHSession --parameters=portNumber=22")
	p.mu.Lock()
	open := element("fromPort", p.ec2("us-east-1", "DescribeSecurityGroups"))
	p.mu.Unlock()
	if slices.Contains(open, "22") || !slices.Contains(open, "8080") {
		t.Errorf("the open ports are %q, want 8080 and not 22", open)
	}

	// Neither the config nor the record now says how the cluster is reached.
	w.LoseState("state.db*")
	user.Must("status", "--discover")
	vmtest.Want(t, user.Must("exec", "dev", "cat ~/file"), "kept")
	user.Write("~/always", notConnected)
	vmtest.Want(t, user.Run("exec", "dev", "true").Stderr, "AmazonSSMManagedInstanceCore")
	user.Must("down", "-y", "dev")
	if len(p.Leftovers()) > 0 {
		t.Fatalf("left behind: %q", p.Leftovers())
	}
}

func (p *proxy) addProfile(name string) error {
	_, _, err := p.account.call("us-east-1", "iam", url.Values{
		"Action": {"CreateInstanceProfile"}, "Version": {"2010-05-08"}, "InstanceProfileName": {name},
	})
	return err
}
