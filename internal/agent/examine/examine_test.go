package examine

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/agent/proctree"
	"github.com/aloft-run/aloft/internal/wire"
)

func TestCausesComeBeforeTheirConsequences(t *testing.T) {
	const timeout = "[rank0]:[E321 02:07:08.408271257 ProcessGroupNCCL.cpp:607] [Rank 0] Watchdog caught collective operation timeout: " +
		"WorkNCCL(SeqNum=12, OpType=ALLREDUCE, Timeout(ms)=600000) ran for 600060 milliseconds before timing out.\n"
	for output, want := range map[string]wire.Cause{
		timeout: wire.NCCLTimeout,
		timeout + "[rank5]: RuntimeError: CUDA error: uncorrectable ECC error encountered":      wire.ReportedBadGPU,
		"RuntimeError: CUDA error: uncorrectable NVLink error detected during the execution":    wire.ReportedBadGPU,
		timeout + "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 MiB":     wire.OutOfGPUMemory,
		"RuntimeError: CUDA error: device-side assert triggered":                                wire.GPUMisuse,
		"  File \"load.py\", line 3, in <module>\nMemoryError\n":                                wire.OutOfMemory,
		"OSError: [Errno 28] No space left on device":                                           wire.DiskFull,
		"RuntimeError: unable to write to file </torch_18_1>: No space left on device (28)":     wire.OutOfMemory,
		"ncclRemoteError: A call failed possibly due to a network error":                        wire.LostPeer,
		"CUDA error: Invalid access of peer GPU memory over nvlink or a hardware error":         "", // a program can cause it too
		"    except MemoryError:\nValueError: the ECC curve is not supported, out of 3 options": "",
	} {
		if got := Cause(output); got == nil && want != "" || got != nil && got.Cause != want {
			t.Errorf("got %+v, want %q for:\n%s", got, want, output)
		}
	}
	if got := Cause(timeout + "[rank5]: CUDA out of memory, with hunter2"); !strings.HasSuffix(got.Text, "rank 5)") ||
		strings.Contains(got.Text, "hunter2") {
		t.Errorf("the text is %q", got.Text)
	}
}

func TestAnErrorThatTheProgramOutlivedIsNoCause(t *testing.T) {
	const full, traceback = "CUDA out of memory\n", "Traceback (most recent call last):\n  File \"a.py\", line 1\n"
	steps := strings.Repeat("a step\n", 50)
	for output, isCause := range map[string]bool{
		full + steps + traceback + "KeyError: 'label'":                        false,
		full + traceback + "RuntimeError: the engine did not start":           true,
		full + steps + traceback + "errors.ChildFailedError:":                 true,
		steps + traceback + full + steps + traceback + "RuntimeError: a peer": true,
		full + steps: true,
	} {
		if got := Cause(output); (got != nil) != isCause {
			t.Errorf("got %+v for:\n%s", got, output)
		}
	}
}

func TestAProgramsXidYieldsToAnEarlierCause(t *testing.T) {
	for _, test := range []struct{ driver, output, want wire.Cause }{
		{wire.GPUMisuse, wire.OutOfGPUMemory, wire.OutOfGPUMemory},
		{wire.GPUMisuse, wire.ReportedBadGPU, wire.ReportedBadGPU},
		{wire.GPUMisuse, wire.NCCLTimeout, wire.GPUMisuse},
		{wire.BadGPU, wire.OutOfGPUMemory, wire.BadGPU},
	} {
		if got := Likelier(&wire.Finding{Cause: test.driver}, &wire.Finding{Cause: test.output}); got.Cause != test.want {
			t.Errorf("%+v: got %s", test, got.Cause)
		}
	}
}

func TestARefusalToTraceNamesItsFixUnlessSudoHelps(t *testing.T) {
	dir := t.TempDir()
	write := func(name, script string) string {
		if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script), 0o700); err != nil {
			t.Fatal(err)
		}
		return filepath.Join(dir, name)
	}
	spy := write("py-spy", `[ -n "$AS_ROOT" ] || { echo "Permission Denied: Try running again with elevated permissions" >&2; exit 1; }
		echo '[{"thread_name": "b", "frames": []}, {"os_thread_id": 7, "frames": [{"name": "f", "short_filename": "a.py", "line": 3}]}]'`)
	if stacks, whyNot := (Spy{}).dump(t.Context(), spy, 7); stacks != "" || !strings.Contains(whyNot, "SYS_PTRACE") {
		t.Errorf("got %q, %q", stacks, whyNot)
	}
	stacks, whyNot := Spy{Sudo: write("sudo", `shift; AS_ROOT=1 exec "$@"`)}.dump(t.Context(), spy, 7)
	if stacks != "Main thread\n  f (a.py:3)\nThread b\n" {
		t.Errorf("got %q, %q", stacks, whyNot)
	}
}

func TestAnAbortedPythonPrintsItsStacksAndItsScriptGoesNoFurther(t *testing.T) {
	python, err := exec.CommandContext(t.Context(), "python3", "-c", "import sys; print(sys.executable, end='')").Output()
	if err != nil || runtime.GOOS != "linux" {
		t.Skip("this test needs Python on Linux")
	}
	script := exec.CommandContext(t.Context(), "sh", "-c", `"$0" -X faulthandler -c 'import time
def stuck(): print("ready", flush=True); time.sleep(600)
stuck()' 2>&1; echo went on`, string(python))
	script.Dir = t.TempDir()
	output, err := script.StdoutPipe()
	if err != nil || script.Start() != nil {
		t.Fatal("the script did not start", err)
	}
	defer func() { _, _ = script.Process.Kill(), script.Wait() }()
	lines, shell := bufio.NewScanner(output), proctree.Identify(script.Process.Pid)
	lines.Scan()
	Abort(append(proctree.Describe(shell), proctree.Descendants(shell)...))
	for !strings.HasSuffix(lines.Text(), " in stuck") {
		if !lines.Scan() {
			t.Fatal("it printed no stack")
		}
	}
	for !strings.Contains(readProc(shell.PID, "status"), "(stopped)") {
		if !shell.Alive() {
			t.Fatal("the script went on")
		}
		time.Sleep(10 * time.Millisecond)
	}
}
