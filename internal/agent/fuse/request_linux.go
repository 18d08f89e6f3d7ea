package fuse

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/base/filelock"
)

const (
	// socketName is where, in the node's folder, a request waits for the helper.
	socketName = "fuse.sock"
	// helperTimeout allows for a new machine, whose helper is still starting.
	helperTimeout = time.Minute
)

// reply is the helper's answer. After a mount, the device comes with it.
type reply struct {
	Refusal string `json:"refusal,omitempty"`
}

func (r request) fulfil(ctx context.Context, node nodedir.Dir, point string, args []string) error {
	connection, err := r.perform(point)
	if err != nil {
		if unix.Access(device, unix.W_OK) == nil {
			for _, name := range []string{"fusermount3", "fusermount"} {
				if program, err := exec.LookPath(name); err == nil {
					return syscall.Exec(program, append([]string{name}, args...), os.Environ())
				}
			}
		}
		if identity, _ := node.Identity(); !identity.FUSEHelper {
			return fmt.Errorf("%w; user %d needs %s, and fusermount3 from the package fuse3", err, os.Getuid(), device)
		}
		connection, err = r.askHelper(ctx, node, point)
	}
	if err != nil || r.Unmount {
		return err
	}
	defer connection.Close()
	rclone, err := strconv.Atoi(os.Getenv("_FUSE_COMMFD"))
	if err != nil {
		return errors.New("only rclone is meant to run this")
	}
	return unix.Sendmsg(rclone, []byte{0}, unix.UnixRights(int(connection.Fd())), nil, 0)
}

// perform makes the system call. After a mount it returns the device through which that is served.
func (r request) perform(point string) (*os.File, error) {
	if r.Unmount {
		return nil, unmount(point)
	}
	connection, err := openDevice()
	if err != nil {
		return nil, err
	}
	return connection, r.mount(connection, point, os.Getuid(), os.Getgid(), "")
}

func unmount(point string) error {
	return os.NewSyscallError("umount", unix.Unmount(point, unix.MNT_DETACH))
}

// openDevice leaves the descriptor blocking, as rclone expects it.
func openDevice() (*os.File, error) {
	fd, err := unix.Open(device, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: device, Err: err}
	}
	return os.NewFile(uintptr(fd), device), nil
}

func (r request) mount(connection *os.File, point string, uid, gid int, moreOptions string) error {
	flags := uintptr(unix.MS_NOSUID | unix.MS_NODEV)
	if r.ReadOnly {
		flags |= unix.MS_RDONLY
	}
	options := fmt.Sprintf("fd=%d,rootmode=40000,user_id=%d,group_id=%d%s", connection.Fd(), uid, gid, moreOptions)
	return os.NewSyscallError("mount", unix.Mount("aloft", point, kind, flags, options))
}

// askHelper waits for the helper to call. That way round, a pod needs no part of its machine's file system.
func (r request) askHelper(ctx context.Context, node nodedir.Dir, point string) (*os.File, error) {
	ctx, cancel := context.WithTimeout(ctx, helperTimeout)
	defer cancel()
	deadline, _ := ctx.Deadline()
	folder, err := os.OpenFile(point, unix.O_PATH, 0)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	lock, err := filelock.Acquire(ctx, node.Path("fuse.lock"))
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	_ = os.Remove(node.Path(socketName))
	listener, err := net.ListenUnix("unixpacket", &net.UnixAddr{Name: node.Path(socketName)})
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	_ = listener.SetDeadline(deadline)

	for {
		helper, err := listener.AcceptUnix()
		if err != nil {
			return nil, fmt.Errorf("no FUSE helper answered within %s; "+
				"on Kubernetes, see whether the DaemonSet aloft-fuse has a pod on this node", helperTimeout)
		}
		_ = helper.SetDeadline(deadline)
		var answer reply
		var connection *os.File
		if err = send(helper, r, folder); err == nil {
			answer, connection, err = receive[reply](helper)
		}
		_ = helper.Close()
		if answer.Refusal != "" {
			return nil, errors.New("the FUSE helper refused: " + answer.Refusal)
		} else if err == nil {
			return connection, nil
		}
	}
}

// send sends a message, and with it a file unless that is nil.
func send[T any](conn *net.UnixConn, message T, file *os.File) error {
	var rights []byte
	if file != nil {
		rights = unix.UnixRights(int(file.Fd()))
	}
	body, _ := json.Marshal(message) // plain structs always encode
	_, _, err := conn.WriteMsgUnix(body, rights, nil)
	return err
}

func receive[T any](conn *net.UnixConn) (message T, file *os.File, err error) {
	body, rights := make([]byte, 4096), make([]byte, unix.CmsgLen(4)) // room for one descriptor, and no more
	n, size, _, _, err := conn.ReadMsgUnix(body, rights)
	if err != nil {
		return message, nil, err
	}
	if controls, _ := unix.ParseSocketControlMessage(rights[:size]); len(controls) == 1 {
		if fds, _ := unix.ParseUnixRights(&controls[0]); len(fds) == 1 {
			file = os.NewFile(uintptr(fds[0]), "received")
		}
	}
	return message, file, json.Unmarshal(body[:n], &message)
}
