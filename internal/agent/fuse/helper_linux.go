package fuse

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/base/filelock"
	"github.com/aloft-run/aloft/internal/base/wake"
)

const (
	scanEvery = 200 * time.Millisecond
	// A process is looked at in its first few scans, and then only now and then.
	youngScans, fullScanEvery = 5, 25
	// maxRequests bounds those that are served at once.
	maxRequests  = 256
	replyTimeout = 10 * time.Second
)

// StartHelper leaves a helper running in this container, if that has the device.
func StartHelper(node nodedir.Dir) error {
	if unix.Access(device, unix.W_OK) != nil {
		return nil //nolint:nilerr // a mount will say what it lacks
	}
	cmd := exec.Command(node.Binary(), "fuse-helper", string(node)) //nolint:noctx // it must outlive this process
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd.Start()
}

// Help serves the requests of every process that it can see. It runs as root, one to a folder.
func Help(ctx context.Context, dir nodedir.Dir) error {
	lock, err := filelock.Try(dir.Path("fuse-helper.lock"))
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := unix.Access(device, unix.W_OK); err != nil {
		return fmt.Errorf("this machine has no usable %s: %w", device, err)
	}
	var serving sync.Map
	slots := make(chan struct{}, maxRequests)
	ages := map[string]int{}
	for scan := 0; wake.After(ctx, scanEvery) == nil; scan++ {
		processes, _ := os.ReadDir("/proc")
		older := make(map[string]int, len(ages))
		for _, process := range processes {
			pid := process.Name()
			older[pid] = ages[pid] + 1
			if ages[pid] > youngScans && scan%fullScanEvery != 0 {
				continue
			}
			line, _ := os.ReadFile(filepath.Join("/proc", pid, "cmdline"))
			args := strings.Split(string(line), "\x00")
			if len(args) < 3 || args[1] != Command || len(slots) == maxRequests {
				continue
			}
			older[pid] = 0
			if _, busy := serving.LoadOrStore(pid, true); !busy {
				slots <- struct{}{}
				go func() {
					defer func() { serving.Delete(pid); <-slots }()
					call(pid, filepath.Join("/", args[2], socketName))
				}()
			}
		}
		ages = older
	}
	return context.Cause(ctx)
}

// call serves one process. It trusts only what the kernel says about the process's user, and about the folder that it holds open.
func call(pid, socket string) {
	conn, err := net.DialUnix("unixpacket", nil, &net.UnixAddr{Name: "/proc/" + pid + "/root" + socket})
	if errors.Is(err, os.ErrPermission) { // inside one container, root may not look through another user's process
		conn, err = net.DialUnix("unixpacket", nil, &net.UnixAddr{Name: socket})
	}
	if err != nil {
		return // it is not listening yet
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(replyTimeout))
	var peer *unix.Ucred
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { peer, _ = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	}
	if peer == nil || strconv.Itoa(int(peer.Pid)) != pid {
		return
	}
	req, folder, err := receive[request](conn)
	if folder == nil {
		return
	}
	defer folder.Close()
	if err == nil {
		err = req.allow(pid, peer.Uid, folder)
	}
	var connection *os.File
	if err == nil && !req.Unmount {
		if connection, err = openDevice(); err == nil {
			defer connection.Close()
		}
	}
	if err == nil {
		err = beside(pid, folder, func(point string) error {
			if req.Unmount {
				return unmount(point)
			}
			return req.mount(connection, point, int(peer.Uid), int(peer.Gid), ",allow_other")
		})
	}
	slog.Info("request", "pid", pid, "uid", peer.Uid, "unmount", req.Unmount, "error", err)
	if err != nil {
		_ = send(conn, reply{Refusal: err.Error()}, nil)
		return
	}
	_ = send(conn, reply{}, connection)
}

// allow applies fusermount's rules: users mount on their own folders, and unmount their own mounts.
func (r request) allow(pid string, uid uint32, folder *os.File) error {
	if r.Unmount {
		facts, _ := os.ReadFile(fmt.Sprint("/proc/self/fdinfo/", folder.Fd()))
		if !slices.ContainsFunc(mountsOf(pid), func(m mounted) bool {
			return strings.Contains(string(facts), "mnt_id:\t"+m.id+"\n") && strings.Contains(m.options, fmt.Sprintf(",user_id=%d,", uid))
		}) {
			return errors.New("that is not a bucket of this user's")
		}
		return nil
	}
	var stat unix.Stat_t
	var system unix.Statfs_t
	if err := errors.Join(unix.Fstat(int(folder.Fd()), &stat), unix.Fstatfs(int(folder.Fd()), &system)); err != nil {
		return err
	}
	kernels := []int64{unix.PROC_SUPER_MAGIC, unix.SYSFS_MAGIC, unix.CGROUP_SUPER_MAGIC, unix.CGROUP2_SUPER_MAGIC, unix.DEVPTS_SUPER_MAGIC}
	switch {
	case stat.Mode&unix.S_IFMT != unix.S_IFDIR, slices.Contains(kernels, system.Type):
		return errors.New("that is not an ordinary folder")
	case uid != 0 && uid != stat.Uid && stat.Mode&(unix.S_ISVTX|unix.S_IWOTH) != unix.S_IWOTH:
		return fmt.Errorf("the folder does not belong to user %d", uid)
	}
	return nil
}

// beside runs work among a process's mounts. It names the folder by its descriptor, so that no path of the process's choosing is followed.
func beside(pid string, folder *os.File, work func(point string) error) error {
	descriptors, err := os.Open("/proc/self/fd")
	if err != nil {
		return err
	}
	defer descriptors.Close()
	// If opening it is not permitted, the process is in this container, and the kernel refuses a folder that is not.
	namespace, _ := os.Open("/proc/" + pid + "/ns/mnt")
	defer namespace.Close()
	own, _ := namespace.Stat()
	if machines, err := os.Stat("/proc/1/ns/mnt"); err == nil && os.SameFile(own, machines) {
		return errors.New("only containers are served")
	}
	return onDisposableThread(func() error {
		err := unix.Unshare(unix.CLONE_FS)
		if err == nil && namespace != nil {
			err = os.NewSyscallError("setns", unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNS))
		}
		if err == nil {
			err = unix.Fchdir(int(descriptors.Fd()))
		}
		if err == nil {
			err = work(fmt.Sprint(folder.Fd()))
		}
		return err
	})
}

// onDisposableThread runs work on a thread that ends with it. Go never ends
// the main thread, which would hold a container's mounts for as long as the helper runs.
func onDisposableThread(work func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // a thread that is left locked ends with its goroutine
		if unix.Gettid() == os.Getpid() {
			defer runtime.UnlockOSThread()
			result <- onDisposableThread(work)
			return
		}
		result <- work()
	}()
	return <-result
}
