package nebius

import (
	"crypto/sha256"
	"fmt"

	"github.com/aloft-run/aloft/internal/base/shellquote"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

type attachedFilesystem struct {
	Mode     string    `json:"attachMode"`
	Tag      string    `json:"mountTag"`
	Existing reference `json:"existingFilesystem"`
}

// tag is the device's name in a machine. It follows from the ID, so that a change to the config mounts no other in its place.
func (f filesystem) tag() string { return fmt.Sprintf("aloft-%.6x", sha256.Sum256([]byte(f.id))) }

func (c *cloud) attachedFilesystems(region string) (all []attachedFilesystem) {
	for _, f := range c.settings.regions[region].filesystems {
		attached := attachedFilesystem{"READ_WRITE", f.tag(), reference{f.id}}
		if f.readOnly {
			attached.Mode = "READ_ONLY"
		}
		all = append(all, attached)
	}
	return all
}

// mountShared takes an ID, a tag, a path and rw or ro. A new filesystem belongs to root, so it is opened to the login.
const mountShared = `mount_shared() {
  if ! mountpoint -q "$3"; then
    $sudo mkdir -p "$3" || exit
    $sudo mount -t virtiofs -o "$4" "$2" "$3" ||
      { echo "$1 could not be mounted; a machine has only the filesystems that the config named when it was made" >&2; exit 1; }
    grep -qs "^$2 " /etc/fstab || echo "$2 $3 virtiofs $4,nofail 0 0" | $sudo tee -a /etc/fstab >/dev/null || exit
  fi
  [ "$4" = ro ] || [ -w "$3" ] || $sudo chmod a+w "$3" || exit
}`

func (c *cloud) mountFilesystems(region string) (setup vm.MachineSetup) {
	for i, f := range c.settings.regions[region].filesystems {
		if i == 0 {
			setup.Name, setup.Script = "shared filesystems", mountShared
		}
		mode := "rw"
		if f.readOnly {
			mode = "ro"
		}
		setup.Script += "\nmount_shared " + shellquote.Join(f.id, f.tag(), f.path, mode)
		setup.RunOptions = append(setup.RunOptions, fmt.Sprintf("--volume=%s:%[1]s:%s", f.path, mode))
	}
	return setup
}
