package data_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/aloft-run/aloft/internal/agent/mounts"
	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/agent/proctree"
	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/testenv"
)

// nodeDir is the folder of the user's only local node.
func (u user) nodeDir() string {
	found, _ := filepath.Glob(filepath.Join(u.Vars.StateDir(), "local", "*", "*", "identity.json"))
	if len(found) != 1 {
		u.t.Fatalf("the nodes are %q", found)
	}
	return filepath.Dir(found[0])
}

// process is the one that a file of the node names.
func (u user) process(pattern string) proctree.Process {
	found, _ := filepath.Glob(filepath.Join(u.nodeDir(), pattern))
	if len(found) != 1 {
		u.t.Fatalf("%s matches %q", pattern, found)
	}
	record, _ := atomicfile.ReadJSON[struct{ Process proctree.Process }](found[0])
	return record.Process
}

func (u user) rclonePID() string { return strconv.Itoa(u.process("mounts/*/mount.json").PID) }

func cachedWritesArrive(u tenant) {
	u.Must(u.launch("c", `
file_mounts:
  ~/out: {name: endings, mode: MOUNT_CACHED, type: MODEL_CHECKPOINT_RW,
    config: {mount_cached: {vfs_write_back: 1h, buffer_size: 1mb, vfs_cache_max_size: 1GiB}}}`)...)
	for name, ending := range map[string]string{"success": "true", "exit": "exit 3", "killed": "kill -9 $$", "exec": "exec true"} {
		u.Run("exec", "c", fmt.Sprintf("echo %s >~/out/%[1]s.tmp; mv ~/out/%[1]s.tmp ~/out/%[1]s; %s", name, ending))
		u.has(u.rclone("cat", "store:endings/"+name), `\A`+name)
	}
	u.Must("exec", "c", "-d", "trap 'echo saved >~/out/cancelled; exit' TERM; echo trapped; sleep 600 & wait")
	u.until("trapped", "logs", "c", "--no-follow")
	u.Must("down", "-y", "--graceful", "c")
	u.has(u.rclone("cat", "store:endings/cancelled"), "saved")
}

func storeGoesAway(u tenant) {
	gate := newGate(u.t, u.store.URL)
	u.Vars["AWS_ENDPOINT_URL"] = gate.url
	u.Must(u.launch("c", "file_mounts: {~/out: {name: outage, mode: MOUNT_CACHED}, ~/direct: {name: outage}}")...)

	u.has(u.fails("exec", "c", "echo a >~/direct/log; echo b >>~/direct/log"), "can be written only once.*set mode: MOUNT_CACHED")
	gate.shut.Store(true)
	u.has(u.fails("exec", "c", "head -c 1000000 /dev/zero | cp /dev/stdin ~/direct/refused"), "Input/output error",
		"~/direct: s3://outage: access was denied .*revoked")
	u.Write("data/file", "new")
	upload := u.launch("c", "file_mounts: {~/copy: {name: outage, source: data, mode: COPY}}")
	u.has(u.fails(upload...), "uploading .*data: s3://outage: access was denied")
	u.has(u.Must("storage", "ls"), "UPLOAD_FAILED")

	u.Must("exec", "c", "-d", "head -c 3000000 /dev/urandom | tee ~/out/checkpoint | md5sum")
	u.until("still trying to upload to s3://outage: access was denied", "logs", "c", "--no-follow")
	// The job's own wait would give up in the same way, after ten minutes.
	err := mounts.AwaitUploads(u.t.Context(), nodedir.Dir(u.nodeDir()), time.Time{}, time.Second, func(string) {})
	u.has(fmt.Sprint(err), `1 file\(s\) in ~/out, such as checkpoint, have not reached s3://outage after 1s; they stay in the node's cache`)

	gate.cut.Store(true)
	before := gate.broken.Load()
	testenv.Eventually(u.t, time.Minute, func() error {
		if gate.broken.Load() == before {
			return errors.New("no upload has been cut")
		}
		return nil
	})
	u.has(u.Run("logs", "c", "--status").Stdout, "RUNNING")
	gate.shut.Store(false)
	gate.cut.Store(false)
	u.has(u.Must("logs", "c"), u.rclone("md5sum", "--download", "store:outage/checkpoint")[:32], "SUCCEEDED")
	u.Must(upload...)
	u.has(u.Must("storage", "ls"), "READY")
}

func diskIsFull(u tenant) {
	u.put("roomy/large", strings.Repeat("x", 3<<20))
	u.Must(u.launch("c", "run: mkdir ~/small")...)
	for _, folder := range []string{"home/small", "mounts"} {
		path := filepath.Join(u.nodeDir(), folder)
		if err := errors.Join(os.MkdirAll(path, 0o700), u.Program("mount", "-t", "tmpfs", "-o", "size=2m", "small", path).Run()); err != nil {
			u.t.Fatal(err)
		}
		defer func() { _ = u.Program("umount", "--lazy", path).Run() }()
	}
	u.has(u.fails(u.launch("c", "file_mounts: {~/small/copy: s3://roomy}")...), "s3://roomy: the disk is full")
	u.has(u.fails(u.launch("c", `
file_mounts: {~/out: {source: s3://roomy, mode: MOUNT_CACHED}}
run: echo kept >~/out/fits && head -c 9000000 /dev/zero >~/out/too-large`)...), "~/out: the disk is full", "FAILED")
	u.has(u.rclone("cat", "store:roomy/fits"), "kept")
	u.Must(u.launch("c", "file_mounts: {~/out: s3://roomy/fits}")...) // which unmounts
}

func mountsComeBack(u tenant) {
	gate := newGate(u.t, u.store.URL)
	u.Vars["AWS_ENDPOINT_URL"] = gate.url
	task := "file_mounts: {~/out: {name: phoenix, mode: MOUNT_CACHED}}"
	u.Must(u.launch("c", task)...)

	first := u.rclonePID()
	u.process("supervisor.json").Signal(syscall.SIGHUP)
	u.Must(u.launch("c", task+"\nrun: echo one >~/out/one")...)
	if u.rclonePID() != first {
		u.t.Error("a new agent, or a second launch, has disturbed the mount")
	}

	gate.shut.Store(true)
	u.Must("exec", "c", "-d", "echo two >~/out/two")
	u.until("still trying", "logs", "c", "--no-follow")
	u.process("mounts/*/mount.json").Signal(syscall.SIGKILL)
	gate.shut.Store(false)
	u.Must("logs", "c")
	u.has(u.Must("exec", "c", "cat ~/out/one"), `\) one`)

	// As a user does who wants rid of aloft.
	if err := os.RemoveAll(filepath.Join(u.nodeDir(), "home")); err != nil {
		u.t.Fatal(err)
	}
	last := u.process("mounts/*/mount.json")
	u.Must("down", "-y", "c")
	if last.Alive() {
		u.t.Error("rclone has outlived its node")
	}
	u.has(u.rclone("cat", "store:phoenix/one")+u.rclone("cat", "store:phoenix/two"), "one\ntwo")
}

func downWaitsForCachedWrites(u tenant) {
	gate := newGate(u.t, u.store.URL)
	u.Vars["AWS_ENDPOINT_URL"] = gate.url
	task := "num_nodes: 2\nfile_mounts: {~/out: {name: leaving, mode: MOUNT_CACHED, config: {mount_cached: {vfs_write_back: 1h}}}}"

	// None of these writes is a job's that has ended, so nothing has waited for them.
	u.Must(u.launch("removed", task)...)
	u.Must("ssh", "removed-worker1", "echo by hand >~/out/note")
	u.Must("exec", "removed", "-d", "exec 3>~/out/train.log; echo epoch 1 >&3; echo written; sleep 600")
	u.until("written", "logs", "removed", "--no-follow")
	u.has(u.Run("down", "-y", "removed").Output(), "train.log is still being written")
	u.has(u.rclone("cat", "store:leaving/note")+u.rclone("cat", "store:leaving/train.log.partial"), "by hand\nepoch 1")

	u.Must(u.launch("idle", task)...)
	u.Must(u.launch("purged", task)...)
	gate.shut.Store(true)
	u.Must("ssh", "idle-worker1", "echo kept >~/out/late")
	u.Must("ssh", "purged", "echo given up >~/out/lost")
	u.Must("autostop", "-y", "idle", "-i", "0", "--down")
	u.has(u.fails("down", "-y", "purged"), "purged stays up: 1 file.* such as lost, have not reached s3://leaving",
		"aloft down --purge purged")
	u.Must("down", "-y", "--purge", "purged")
	u.until("it is idle, but stays up: worker1: 1 file", "status", "--refresh", "idle")
	gate.shut.Store(false)
	u.until("idle is gone: autodown", "status", "--refresh", "idle")
	u.has(u.rclone("cat", "store:leaving/late"), "kept")
}
