package gpus_test

import (
	"archive/zip"
	"io"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

// sickTraining adds up numbers on two ranks. Its first attempt meets a bad GPU, and its second deadlocks while the GPUs spin.
// It talks until the test says otherwise, so that it is not taken for hung before it has been looked at.
const sickTraining = `import os, pathlib, socket, sys, threading, time
rank, attempt, home = int(os.environ["RANK"]), int(os.environ["ALOFT_JOB_ATTEMPT"]), pathlib.Path.home()

def play(field, value):
    (home / ".gpu").mkdir(exist_ok=True)
    (home / ".gpu" / field).write_text(f"{value}\n")

def talk():
    while not (home / "quiet").exists():
        print("signed in with " + os.environ["PASS_PHRASE"])
        time.sleep(1)

def load_batch():
    lock = threading.Lock()
    lock.acquire()
    lock.acquire()

def all_reduce(part):
    if rank == 0:
        return part + int(socket.create_server(("", 7000)).accept()[0].makefile().read())
    while True:
        try:
            return socket.create_connection((os.environ["SKYPILOT_NODE_IPS"].split()[0], 7000)).sendall(str(part).encode())
        except OSError:
            time.sleep(0.2)

threading.Thread(target=talk, daemon=True).start()
play("utilization.gpu", 100)
if rank == 1 and attempt == 1:
    play("ecc.errors.uncorrected.volatile.total", 1)
    sys.exit("RuntimeError: CUDA error: unspecified launch failure")
if rank == 1 and attempt == 2:
    load_batch()
total = all_reduce(sum(range(rank, 1001, 2)))
(home / "quiet").touch()
time.sleep(1.5)
print(f"the total is {total}")  # in one write, which the other rank cannot cut into
`

const sickTask = `name: train
num_nodes: 2
workdir: work
secrets: {PASS_PHRASE: open-sesame}
resources:
  ordered: [{accelerators: "H100:1"}, {accelerators: "L4:1"}]
  job_recovery: {hang_timeout: 20s}
run: PATH=$PWD/bin:$PATH RANK=$SKYPILOT_NODE_RANK python3 train.py $PASS_PHRASE
`

func TestAJobFinishesThroughABadGPUAndAHang(t *testing.T) {
	t.Parallel()
	channel := filepath.Join(testenv.Mirror(t), "conda")
	w := &world{testenv.Kubernetes(t).NewUser("lab.test/debian-python:1"), t}
	w.Write("~/.sky/config.yaml", "tools: {supply: false}\n")
	w.Write("work/train.py", sickTraining)
	unpack := `"$0/micromamba" create -qy -r mamba -p "$PWD/spy" --override-channels -c "file://$0" py-spy && mkdir work/bin work/lib &&
		cp spy/bin/py-spy work/bin && cp -P spy/lib/libunwind*.so.* spy/lib/liblzma.so.* work/lib`
	if result := testenv.Capture(t, w.Program("sh", "-c", unpack, channel)); result.Code != 0 {
		t.Fatalf("the mirror has no py-spy; run lab/extras again:\n%s", result.Output())
	}
	t.Cleanup(func() {
		w.Run("jobs", "cancel", "-ay")
		w.Run("jobs", "wait", "1")
		w.Run("api", "stop")
	})
	w.Must("jobs", "launch", "-y", "-d", w.Write("task.yaml", sickTask))

	stacks := w.until(`1x rank 0 .*all_reduce \(train.py:\d+\).*1x rank 1 \(worker1 pid \d+\):\s+Main thread\s+load_batch \(train.py:16\)`,
		"jobs", "debug", "1")
	w.has(stacks, `^Managed job 1 on `, `^  2x head/0, worker1/0:\n +use 100%`,
		`python3 train.py <redacted>$`, `signed in with <redacted>$`)
	w.has(w.Must("nodes"), `^node2 .* GPU 0 is faulty: its memory has had 1 new uncorrected error`)
	w.has(w.Must("status"), "Avoided for a faulty GPU: node2")
	w.Must("debug-dump", "-j", "1", "--output", "dump.zip")
	if dump := w.unzip("dump.zip"); !strings.Contains(dump, "load_batch") || strings.Contains(dump, "open-sesame") {
		t.Errorf("the dump is:\n%s", dump)
	}

	for _, host := range []string{"train-1", "train-1-worker1"} {
		if result := testenv.Capture(t, w.Program("ssh", "-F", filepath.Join(w.Home, ".ssh", "config"), host, "touch quiet")); result.Code != 0 {
			t.Fatal(result.Output())
		}
	}
	log := w.Run("jobs", "logs", "1", "--tail", "0")
	w.has(log.Output(), `exited with code 1 first on rank 1 .* Likely cause, on rank 1 \(worker1\): GPU 0 is faulty`,
		`(?s)no progress for 20s.*Main thread\s+load_batch \(train.py:16\).*the total is 500500$`,
		`^Used: peak memory [\d.]+ MiB, mean GPU use \d+%`, `finished: 1 \(status: SUCCEEDED\)`)
	w.has(w.Must("jobs", "queue", "-v"), `attempt 1, .* node2 is now avoided`, `attempt 2, .* run hung`, "L4:1")
	w.has(w.Must("nodes", "clear", "node2")+w.Must("nodes"), "Cleared node2", "No machine is avoided")
}

func (w *world) unzip(name string) string {
	archive, err := zip.OpenReader(filepath.Join(w.Dir, name))
	if err != nil {
		w.t.Fatal(err)
	}
	defer archive.Close()
	var all strings.Builder
	for _, entry := range archive.File {
		file, err := entry.Open()
		if err == nil {
			_, err = io.Copy(&all, file)
		}
		if err != nil {
			w.t.Fatal(err)
		}
	}
	return all.String()
}

func TestAFaultyWorkerIsReplaced(t *testing.T) {
	w := onLocal(t)
	t.Cleanup(func() {
		w.Run("jobs", "pool", "down", "-ay")
		w.Run("api", "stop")
	})
	w.Must("jobs", "pool", "apply", "-y", "-p", "eval", w.Write("pool.yaml", `{pool: {workers: 1}, resources: {accelerators: "H100:1"}}`))
	script := `[ "$ALOFT_JOB_ATTEMPT" = 2 ] || { ` + play("gpu_recovery_action", "Reset") + "exit 1; }"
	w.has(w.Run("jobs", "launch", "-y", "-p", "eval", "--gpus", "H100:1", script).Output(),
		"its driver asks for: Reset. eval-1 is now avoided", `finished: 1 \(status: SUCCEEDED\)`)
}
