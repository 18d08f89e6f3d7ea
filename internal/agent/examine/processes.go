package examine

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/aloft-run/aloft/internal/agent/proctree"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	mostProcesses = 256
	mostFrames    = 40
	spiesAtOnce   = 8
	dumpTimeout   = 20 * time.Second

	notPermitted = "the kernel does not let py-spy read it (kernel.yama.ptrace_scope). In a pod, add the capability SYS_PTRACE.\n" +
		"Or have the program allow it: ctypes.CDLL(None).prctl(0x59616d61, ctypes.c_long(-1), 0, 0, 0)"
)

// Spy reads the stacks of Python processes.
type Spy struct {
	// Supply returns the path of py-spy. It is called only if a Python process has none on its own PATH.
	Supply func() (string, error)
	// Sudo, if set, is the program that py-spy is run through where the kernel refuses it otherwise.
	Sudo string
}

func procFile(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

// readProc returns "" for a process that has ended.
func readProc(pid int, name string) string {
	text, _ := os.ReadFile(procFile(pid, name))
	return string(text)
}

func programOf(pid int) string {
	program, _ := os.Readlink(procFile(pid, "exe"))
	return filepath.Base(program)
}

func isPython(pid int) bool { return strings.HasPrefix(programOf(pid), "python") }

// Describe lists processes, with the stacks of those that are Python's. It does not pause them.
func (s Spy) Describe(ctx context.Context, tree []proctree.Info) []wire.Process {
	processes := make([]wire.Process, min(len(tree), mostProcesses))
	var dumps sync.WaitGroup
	turns := make(chan struct{}, spiesAtOnce)
	for i := range processes {
		p, pid := &processes[i], tree[i].PID
		env := environ.Parse(strings.Split(readProc(pid, "environ"), "\x00"))
		_, state, _ := strings.Cut(readProc(pid, "status"), "\nState:")
		_, state, _ = strings.Cut(state, "(")
		p.State, _, _ = strings.Cut(state, ")")
		p.PID, p.Command = pid, strings.TrimSpace(strings.ReplaceAll(bounded(readProc(pid, "cmdline")), "\x00", " "))
		if strings.Contains(p.Command, "aloft_ready") {
			p.Command = "the task's script"
		}
		if rank, err := strconv.Atoi(cmp.Or(env["RANK"], env["OMPI_COMM_WORLD_RANK"], env["PMI_RANK"])); err == nil {
			p.Rank = strconv.Itoa(rank)
		}
		if !isPython(pid) {
			continue
		}
		// What is in a folder of shims may only be a stand-in.
		program, err := env.LookPath("py-spy"), error(nil)
		if program == "" || filepath.Base(filepath.Dir(program)) == "shims" {
			program, err = s.Supply()
		}
		if err != nil {
			p.NoStacks = "the node has no py-spy: " + err.Error()
			continue
		}
		dumps.Go(func() {
			turns <- struct{}{}
			defer func() { <-turns }()
			p.Stacks, p.NoStacks = s.dump(ctx, program, pid)
		})
	}
	dumps.Wait()
	return processes
}

func (s Spy) dump(ctx context.Context, program string, pid int) (stacks, whyNot string) {
	ctx, cancel := context.WithTimeout(ctx, dumpTimeout)
	defer cancel()
	argv, isDenied := []string{program, "dump", "--nonblocking", "--json", "--pid", strconv.Itoa(pid)}, false
	for range 3 { // a process that runs on can change what is being read
		var output, complaint bytes.Buffer
		cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
		cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &output, &complaint, time.Second
		err := cmd.Run()
		if err == nil {
			if stacks, err = formatThreads(output.Bytes(), pid); err == nil {
				return stacks, ""
			}
		}
		said, _, _ := strings.Cut(strings.TrimSpace(complaint.String()), "\n")
		whyNot = "py-spy failed: " + cmp.Or(said, err.Error())
		if all := strings.ToLower(complaint.String()); strings.Contains(all, "permission denied") || strings.Contains(all, "not permitted") {
			if !isDenied && s.Sudo != "" {
				argv = append([]string{s.Sudo, "-n"}, argv...)
			}
			isDenied = true
		}
	}
	if isDenied {
		return "", notPermitted
	}
	return "", whyNot
}

// formatThreads leaves out all that differs between processes that are at the same place. The main thread comes first.
func formatThreads(dump []byte, pid int) (string, error) {
	var threads []struct {
		Name   string `json:"thread_name"`
		ID     int    `json:"os_thread_id"`
		Frames []struct {
			Name string `json:"name"`
			File string `json:"short_filename"`
			Line int    `json:"line"`
		} `json:"frames"`
	}
	if err := json.Unmarshal(dump, &threads); err != nil {
		return "", err
	}
	var main string
	var others []string
	for _, thread := range threads {
		text := "Thread " + cmp.Or(thread.Name, "without a name") + "\n"
		for _, frame := range thread.Frames[:min(len(thread.Frames), mostFrames)] {
			text += fmt.Sprintf("  %s (%s:%d)\n", frame.Name, frame.File, frame.Line)
		}
		if thread.ID == pid || thread.Name == "MainThread" {
			_, frames, _ := strings.Cut(text, "\n")
			main = "Main thread\n" + frames
		} else {
			others = append(others, text)
		}
	}
	slices.Sort(others)
	return main + strings.Join(others, ""), nil
}

// Abort ends the Python processes among some. With PYTHONFAULTHANDLER set, each first prints the stacks of its threads.
// It leaves their shells stopped, for the caller to end, as a script would go on to its next command.
func Abort(tree []proctree.Info) {
	for _, process := range tree {
		if slices.Contains([]string{"bash", "sh", "dash", "zsh", "busybox"}, programOf(process.PID)) {
			process.Signal(syscall.SIGSTOP)
		}
	}
	for _, process := range slices.Backward(tree) { // a launcher would end its children before they had printed
		if isPython(process.PID) {
			_ = os.WriteFile(procFile(process.PID, "coredump_filter"), []byte("0"), 0o600) // its memory must not fill the disk
			process.Signal(syscall.SIGABRT)
		}
	}
}
