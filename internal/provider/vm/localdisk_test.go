package vm

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/task"
)

// diskTools stand in for the programs that would read or change the disks of the machine that runs the tests.
const diskTools = `sudo=record
record() {
  case "$*" in
  "blkid -L"*) [ "$state" = ours ] ;;
  "blkid -p"*) [ "$state" = foreign ] ;;
  *) echo "ran $*" >&2 ;;
  esac
}
mountpoint() { [ "$state" = done ]; }
lsblk() {
  if [ "$1" = -nro ]; then [ "$state" != mounted ] || printf '\n/opt/scratch\n'; return 0; fi
  shift 2
  for disk; do case $disk in *p1) echo "$disk part" ;; *) echo "$disk disk" ;; esac; done
}
`

func TestOnlyBlankLocalDisksAreFormatted(t *testing.T) {
	for _, c := range []struct {
		disks, state, want, never string
	}{
		{"a", "blank", "-L aloft-local DIR/a\n", "mdadm"},
		{"a b", "blank", "--level=0 --raid-devices=2 DIR/a DIR/b\n", "aloft-local DIR/a"},
		{"a b", "ours", "mount -o noatime LABEL=aloft-local /local_disk", "mkfs"},
		{"a ap1", "mounted", "ln -sfn /opt/scratch /local_disk", "mkfs"},
		{"a", "foreign", "DIR/a is not blank", "next"},
		{"", "blank", "has no disk", "next"},
		{"a", "done", "next", "ran"},
	} {
		dir, _ := filepath.EvalSymlinks(t.TempDir())
		for disk := range strings.FieldsSeq(c.disks) { // udev gives each disk several names
			_ = os.WriteFile(filepath.Join(dir, disk), nil, 0o600)
			_, _ = os.Symlink(disk, filepath.Join(dir, "id-"+disk)), os.Symlink(disk, filepath.Join(dir, "id-"+disk+"_1"))
		}
		var order Order
		order.Request.Resources.LocalDisk = task.LocalDisk{Mode: "nvme"}
		script := LocalDiskSetup(order, dir+"/id-*").Then(MachineSetup{Script: "echo next"}).Script
		script = strings.ReplaceAll(script, "cloud-init", "true")
		output, _ := exec.CommandContext(t.Context(), "sh", "-c", "state="+c.state+"\n"+diskTools+script).CombinedOutput()
		if got := strings.ReplaceAll(string(output), dir, "DIR"); !strings.Contains(got, c.want) || strings.Contains(got, c.never) {
			t.Errorf("with the %s disks %q, want %q and no %q in:\n%s", c.state, c.disks, c.want, c.never, got)
		}
	}
}
