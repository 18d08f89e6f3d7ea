package hosting

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/aloft-run/aloft/internal/agent/limits"
	"github.com/aloft-run/aloft/internal/wire"
)

// This file is what a node may do to a host that it has to itself.

var errSharedHost = errors.New("the node shares its host, which it therefore must not turn off")

func asRoot(ctx context.Context, stdin io.Reader, args ...string) error {
	if os.Getuid() != 0 {
		args = append([]string{"sudo", "-n"}, args...)
	}
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Stdin = stdin
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s (%w)", bytes.TrimSpace(output), err)
	}
	return nil
}

// powerOffProblem says why powerOff would fail, without turning anything off. It is empty if that would work.
func powerOffProblem(ctx context.Context, s state) string {
	const timeout = 30 * time.Second
	if !s.Whole {
		return errSharedHost.Error()
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if os.Getuid() == 0 {
		if _, err := exec.LookPath("poweroff"); err != nil {
			return "the machine has no poweroff program"
		}
	} else if err := asRoot(ctx, nil, "-l", "poweroff"); err != nil { // sudo -l only looks the command up
		return fmt.Sprintf("the login may not run `sudo poweroff` without a password: %v", err)
	}
	return ""
}

func (n Node) powerOff(ctx context.Context, ending wire.Ending) error {
	s, err := n.read()
	if err != nil {
		return err
	}
	if !s.Whole {
		return errSharedHost
	}
	s.PoweredOff = ending.Time
	_ = n.write(s) // a full disk must not keep a machine on
	if err := asRoot(ctx, nil, "poweroff"); err != nil {
		return fmt.Errorf("turning the machine off: %w", err)
	}
	return nil
}

// liftLimits raises the hard limits that this process passes on, and reports whether they are then as high as aloft wants them.
func liftLimits(ctx context.Context, s state) bool {
	const timeout = 30 * time.Second
	if !s.Whole {
		return false
	}
	limits.Raise()
	if !limits.AreFull() {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		// Without sudo or prlimit, the machine keeps the limits of its image.
		_ = asRoot(ctx, nil, "prlimit", fmt.Sprint("--pid=", os.Getpid()), fmt.Sprint("--nofile=", limits.OpenFiles), "--memlock=unlimited")
	}
	return limits.AreFull()
}

// enableLinger keeps systemd from clearing the jobs' shared memory when the login's last SSH session closes.
func enableLinger(ctx context.Context, s state) {
	const timeout = 30 * time.Second
	if _, noSystemd := os.Stat("/run/systemd/system"); !s.Whole || noSystemd != nil || os.Getuid() == 0 || lingers() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	_ = asRoot(ctx, nil, "loginctl", "enable-linger", fmt.Sprint(os.Getuid())) // without it, the node still runs
}

// openFolders tries to let the login write in each folder. checkWritable reports those where it failed.
func openFolders(ctx context.Context, folders []string) {
	closed := slices.DeleteFunc(slices.Clone(folders), func(folder string) bool {
		return unix.Access(nearestExisting(folder), unix.W_OK) == nil
	})
	self, err := os.Executable()
	if err != nil || len(closed) == 0 {
		return
	}
	request, _ := json.Marshal(Grant{UID: os.Getuid(), GID: os.Getgid(), Folders: closed}) // plain values always encode
	_ = asRoot(ctx, bytes.NewReader(request), self, "host-open", "/")
}

// Grant lets a user write in some folders.
type Grant struct {
	UID     int      `json:"uid"`
	GID     int      `json:"gid"`
	Folders []string `json:"folders"`
}

// Apply needs root. It gives the user each folder that it has to make. One that
// exists keeps its owner, as system services check that, and gains an access list.
func (g Grant) Apply() error {
	for _, folder := range g.Folders {
		info, err := os.Stat(folder)
		if err == nil {
			err = unix.Setxattr(folder, "system.posix_acl_access", accessList(info.Mode(), g.UID), 0)
		} else if err = os.MkdirAll(folder, 0o755); err == nil {
			err = os.Chown(folder, g.UID, g.GID)
		}
		if err != nil {
			return fmt.Errorf("opening %s: %w", folder, err)
		}
	}
	return nil
}

// accessList is a mode, with full access for one more user, in the kernel's format.
func accessList(mode fs.FileMode, uid int) []byte {
	const version, owner, user, group, mask, others, nobody = 2, 0x01, 0x02, 0x04, 0x10, 0x20, ^uint32(0)
	type entry struct {
		Tag, Access uint16
		ID          uint32
	}
	bits := uint16(mode.Perm())
	list, _ := binary.Append(binary.LittleEndian.AppendUint32(nil, version), binary.LittleEndian, []entry{ // its size is fixed
		{owner, bits >> 6, nobody}, {user, 7, uint32(uid)}, {group, bits >> 3 & 7, nobody}, {mask, 7, nobody}, {others, bits & 7, nobody},
	})
	return list
}
