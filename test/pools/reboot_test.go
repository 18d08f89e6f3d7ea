package pools_test

import (
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv/sshhost"
)

const agentProcess = `aloft-agent serve `

func TestCronBringsTheAgentBack(t *testing.T) {
	network, user := lab(t, sshhost.Options{Cron: true, GPUs: []string{h100}}, sshhost.Options{GPUs: []string{h100}})
	withCron, without := network.Hosts[0], network.Hosts[1]
	const own = "# mine\n0 0 1 1 * true"
	withCron.Must("echo '" + own + "' | crontab -u " + sshhost.Login + " -")
	out := user.Must(launch("a", "--num-nodes", "2", "--gpus", "H100", `echo kept >file; echo "path $PATH"`)...)
	want(t, out, "host2: after a reboot its nodes wait")
	if strings.Contains(out, "host1: after a reboot") {
		t.Errorf("the plan warns of a host that has cron:\n%s", out)
	}
	user.Must("exec", "-d", "a", "sleep 600")
	awaitProcess(t, withCron, "^sleep 600")

	withCron.Must("rm -r /var/tmp/*")
	withCron.Reboot()
	without.Reboot()
	awaitProcess(t, withCron, agentProcess)
	want(t, withCron.Must("cat /var/tmp/aloft-claims/*"), `"gpus":\["0"\]`)

	want(t, user.Run("status", "-r", "--debug").Output(), `^a .* UP `, `^debug .* > ssh host1: host-survey `)
	want(t, user.Must("exec", "a", "--num-nodes", "2", `echo $(uname -n) $(cat file) "path $PATH"`),
		"host1 kept "+want(t, out, `\(head.* (path /.*)`), "host2 kept")
	want(t, user.Must("queue", "a"), `^2 .* FAILED`)

	user.Must("down", "-y", "a")
	if left := withCron.Must("crontab -l -u " + sshhost.Login); left != own {
		t.Errorf("the crontab is %q, want %q", left, own)
	}
}

// No systemd runs on a test host, so the test runs the unit's command itself.
func TestLingeringLoginGetsAUnit(t *testing.T) {
	network, user := lab(t, sshhost.Options{})
	host := network.Hosts[0]
	host.Must("mkdir /var/lib/systemd/linger; touch /var/lib/systemd/linger/" + sshhost.Login)
	user.Must(launch("a", "true")...)
	host.Reboot()

	unit := host.Must("cat /home/" + sshhost.Login + "/.config/systemd/user/default.target.wants/aloft-*.service")
	command := want(t, unit, "^ConditionHost=host1$", "^ExecStart=(.*)")
	host.Must("setpriv --reuid " + sshhost.Login + " --regid " + sshhost.Login + " --init-groups --reset-env " + command)
	awaitProcess(t, host, agentProcess)
}
