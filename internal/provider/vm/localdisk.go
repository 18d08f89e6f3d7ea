package vm

import (
	"slices"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/task"
)

// LocalDiskPath is where a task that asks for local_disk finds it.
const LocalDiskPath = "/local_disk"

// mountLocalDisk runs at each start, as a machine that was stopped comes back with blank disks. It formats none that is not blank.
const mountLocalDisk = `set -e
mountpoint -q "$path" && exit
cloud-init status --wait >/dev/null 2>&1 || true # the image may be about to mount them itself
disks=$(for disk in $pattern; do [ ! -e "$disk" ] || readlink -f "$disk"; done | sort -u)
[ -z "$disks" ] || disks=$(lsblk -dnpo NAME,TYPE $disks | awk '$2 != "part" {print $1}')
[ -n "$disks" ] || { echo "the machine has no disk at $pattern" >&2; exit 1; }
mounted=$(lsblk -nro MOUNTPOINT $disks | grep -m1 '^/' || true)
if [ -n "$mounted" ]; then
  [ -L "$path" ] || [ ! -d "$path" ] || $sudo rmdir "$path"
  $sudo ln -sfn "$mounted" "$path"
else
  if ! $sudo blkid -L aloft-local >/dev/null; then
    for disk in $disks; do
      if $sudo blkid -p "$disk" >/dev/null; then echo "$disk is not blank, and is not mounted" >&2; exit 1; fi
    done
    set -- $disks
    if [ $# -gt 1 ]; then
      $sudo mdadm --version >/dev/null 2>&1 || { $apt update && $apt install -y mdadm; } >&2
      $sudo mdadm --create /dev/md/aloft-local --run --level=0 --raid-devices=$# "$@" >&2
      set -- /dev/md/aloft-local
    fi
    $sudo mkfs.ext4 -q -m 0 -E nodiscard -L aloft-local "$1"
  fi
  [ ! -L "$path" ] || $sudo rm "$path"
  $sudo mkdir -p "$path"
  grep -q '^LABEL=aloft-local ' /etc/fstab ||
    echo "LABEL=aloft-local $path ext4 noatime,nofail,x-systemd.device-timeout=10 0 0" | $sudo tee -a /etc/fstab >/dev/null
  $sudo mount -o noatime LABEL=aloft-local "$path"
fi
$sudo chmod 1777 "$path/"`

// LocalDiskSetup mounts the disks that a shell pattern matches at LocalDiskPath, as one file system, if the order asks for local_disk.
// The pattern is a constant of the cloud's, and must match no disk that outlasts the machine.
func LocalDiskSetup(order Order, pattern string) MachineSetup {
	if order.Request.Resources.LocalDisk == (task.LocalDisk{}) {
		return MachineSetup{}
	}
	return MachineSetup{
		Name: "the local disk", Script: "path=" + LocalDiskPath + " pattern='" + pattern + "'\n" + mountLocalDisk,
		// After a stop, the container can be back before the disk is.
		RunOptions: []string{"--volume=" + LocalDiskPath + ":" + LocalDiskPath + ":rslave"},
	}
}

// NoteLocalDisk tells a task that asks for local_disk where it will be.
func NoteLocalDisk(req provider.Request, offer *provider.Offer) {
	if req.Resources.LocalDisk != (task.LocalDisk{}) {
		offer.Notes = append(offer.Notes, "The local disk is mounted at "+LocalDiskPath+". Stopping the cluster erases it.")
	}
}

// Then joins two set-ups, either of which may be the zero value. Each script has its own shell, so it may exit early.
func (s MachineSetup) Then(next MachineSetup) MachineSetup {
	options := slices.Concat(s.RunOptions, next.RunOptions)
	switch {
	case s.Script == "":
		s = next
	case next.Script != "":
		s.Name += " and " + next.Name
		s.Script = "(\n" + s.Script + "\n)\n[ $? = 0 ] || exit 1\n(\n" + next.Script + "\n)"
	}
	s.RunOptions = options
	return s
}
