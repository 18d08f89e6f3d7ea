package gcp_test

import (
	"errors"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
	"github.com/aloft-run/aloft/internal/testenv"
)

// fakeSMI has ECC on until the test, which does the rebooting, says otherwise.
const fakeSMI = `#!/bin/sh
case $1 in
--query-gpu=ecc.mode.current) cat /var/tmp/ecc 2>/dev/null || echo Enabled ;;
*) echo 0, NVIDIA L4 ;;
esac
`

func TestECCIsOffBeforeTheFirstJob(t *testing.T) {
	t.Parallel()
	w, api := subject().Setup(t)
	f := api.(*fake)
	launch := subject().Launch("dev", "--gpus", "L4", w.User.Write("task.yaml", `
config: {nvidia_gpus: {disable_ecc: true}}
run: echo ECC is $(nvidia-smi --query-gpu=ecc.mode.current)`))

	w.Equip(vmtest.Kit{Programs: map[string]string{"nvidia-smi": fakeSMI}})
	vmtest.Want(t, w.User.Run(launch...).Stderr, "nvidia_gpus.disable_ecc failed: sudo: not on a test host")
	if len(f.Leftovers()) > 0 {
		t.Fatalf("left behind: %q", f.Leftovers())
	}

	w.Equip(vmtest.Kit{Programs: map[string]string{"nvidia-smi": fakeSMI, "sudo": recorder}})
	var output strings.Builder
	cmd := w.User.Command(launch...)
	cmd.Stdout, cmd.Stderr = &output, &output
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	var host *vmtest.VM
	testenv.Eventually(t, 2*time.Minute, func() error {
		f.with(func() { host = f.booted[len(f.booted)-1] })
		if !strings.Contains(host.Read("ran"), "reboot") {
			return errors.New("no reboot has been asked for")
		}
		return nil
	})
	host.Reboot("echo Disabled >/var/tmp/ecc")
	if err := cmd.Wait(); err != nil {
		t.Fatalf("%v:\n%s", err, &output)
	}
	vmtest.Want(t, output.String(), "ECC is Disabled")

	w.User.Must(launch...)
	want := `^sudo -n nvidia-smi --ecc-config=0\nsudo -n reboot\nsudo -n -l poweroff\n` +
		`(sudo -n prlimit --pid=\d+ --nofile=1048576 --memlock=unlimited\n)?$`
	if ran := host.Read("ran"); !regexp.MustCompile(want).MatchString(ran) {
		t.Errorf("after two launches, the machine has run:\n%s", ran)
	}
	vmtest.Want(t, w.User.Run("launch", "-y", "--infra", "local", "--config", "nvidia_gpus.disable_ecc=true", "true").Stderr,
		"cannot honour the config key nvidia_gpus.disable_ecc")
	w.User.Must("down", "-y", "dev")
}
