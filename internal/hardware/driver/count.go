package driver

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

// The makers whose GPUs can be tested.
const (
	NVIDIA = "nvidia"
	AMD    = "amd"
)

// smiTimeout allows for eight GPUs that nothing has initialised yet.
const smiTimeout = 2 * time.Minute

// ErrAbsent means that the node lacks a part of the driver, and so that its hardware may be sound.
var ErrAbsent = errors.New("the GPU driver is missing")

// ErrHangs means that nvidia-smi gives no answer.
var ErrHangs = errors.New("nvidia-smi hangs")

// Count is how many GPUs a node has.
type Count struct {
	// Working GPUs answer. Given GPUs have a device file.
	Working, Given int
}

// Count tests the GPUs of a maker, or of either maker for "". An error says why none can be used.
func (s System) Count(ctx context.Context, maker string) (Count, error) {
	if s.isAMD(maker) {
		return s.countAMD()
	}
	s.Env = s.Env.With(s.Paths())
	count := Count{Given: len(s.glob("/dev/nvidia[0-9]*"))}
	var err error
	if count.Working, err = s.askSMI(ctx); errors.Is(err, fs.ErrNotExist) { // musl images cannot run the one that is mounted
		count.Working, err = s.openNVIDIA()
	}
	if err != nil {
		return count, err
	}
	switch folder := s.loadedLibcuda(); {
	case folder == "":
		return count, fmt.Errorf("%w: the loader finds no %s; in a container, NVIDIA_DRIVER_CAPABILITIES must include compute",
			ErrAbsent, libcuda)
	case filepath.Base(folder) == "stubs":
		return count, fmt.Errorf("%w: the loader finds only the stub %s/%s; take that folder off %s", ErrAbsent, folder, libcuda, libraryPath)
	}
	return count, nil
}

func (s System) glob(pattern string) []string {
	paths, _ := filepath.Glob(s.Root + pattern) // the patterns are well formed
	return paths
}

// runSMI returns what nvidia-smi prints. It fails with fs.ErrNotExist if there is none that can run.
func (s System) runSMI(ctx context.Context, limit time.Duration, args ...string) (string, error) {
	folder := s.firstWith("nvidia-smi", filepath.SplitList(s.Env["PATH"]))
	if folder == "" {
		return "", fs.ErrNotExist
	}
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var output bytes.Buffer
	cmd := exec.CommandContext(limited, s.Root+filepath.Join(folder, "nvidia-smi"), args...)
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = s.Env.List(), &output, &output, time.Second
	if err := cmd.Start(); err != nil {
		return "", fs.ErrNotExist
	}
	// A process that is stuck in the driver survives SIGKILL, so nothing may wait for its end.
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	var err error
	select {
	case err = <-ended:
	case <-limited.Done():
	}
	if limited.Err() != nil {
		return "", fmt.Errorf("%w: it gave no answer within %s", ErrHangs, limit)
	}
	return output.String(), err
}

// askSMI counts the GPUs that nvidia-smi lists. It fails with fs.ErrNotExist if there is no nvidia-smi that can run.
func (s System) askSMI(ctx context.Context) (int, error) {
	output, err := s.runSMI(ctx, smiTimeout, "--query-gpu=index,name", "--format=csv,noheader")
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrHangs) {
		return 0, err
	}
	// The exit code does not decide: it is also set for a mere warning, such as that of a damaged infoROM.
	if listed := regexp.MustCompile(`(?m)^\d+, [^\[\n]`).FindAllString(output, -1); len(listed) > 0 {
		return len(listed), nil
	}
	said := strings.Join(strings.Fields(output), " ")
	if err != nil {
		return 0, fmt.Errorf("nvidia-smi failed (%w): %.300s", err, said)
	}
	return 0, fmt.Errorf("nvidia-smi lists no GPU: %.300s", said)
}

// openNVIDIA counts GPUs by their device files.
func (s System) openNVIDIA() (int, error) {
	switch {
	case s.has("/dev/nvidiactl"):
		return s.open("/dev/nvidiactl", "/dev/nvidia[0-9]*")
	case s.has("/dev/dxg"), s.has("/dev/nvgpu"), s.has("/dev/nvhost-gpu"): // WSL and Jetson have no file for each GPU
		return 1, nil
	}
	// On a machine of its own, libcuda has nvidia-modprobe make the files when they are first needed.
	if loaded := len(s.glob("/proc/driver/nvidia/gpus/*")); loaded > 0 && s.has("/usr/bin/nvidia-modprobe") {
		return loaded, nil
	}
	return 0, fmt.Errorf("%w: the node has neither nvidia-smi nor /dev/nvidiactl", ErrAbsent)
}

func (s System) countAMD() (Count, error) {
	const files = "/dev/dri/renderD*"
	switch {
	case s.has("/dev/kfd"):
		working, err := s.open("/dev/kfd", files)
		return Count{Working: working, Given: working}, err // the machine's own display adapter has such a file too
	case s.has("/dev/dxg"):
		return Count{Working: 1}, nil
	}
	return Count{}, fmt.Errorf("%w: the node has no /dev/kfd", ErrAbsent)
}

// open opens a driver's control file, and counts the GPUs whose files it can open too.
func (s System) open(control, pattern string) (working int, err error) {
	try := func(path string) error {
		file, err := os.OpenFile(path, os.O_RDWR, 0)
		if errors.Is(err, fs.ErrPermission) {
			return fmt.Errorf("%w; add user %d to the file's group, on Kubernetes with supplementalGroups in pod_config", err, os.Getuid())
		} else if err != nil {
			return err
		}
		return file.Close()
	}
	if err := try(s.Root + control); err != nil {
		return 0, err
	}
	err = fmt.Errorf("the node has %s but no %s", control, pattern)
	for _, path := range s.glob(pattern) {
		if err = try(path); err == nil {
			working++
		}
	}
	if working > 0 {
		return working, nil
	}
	return 0, err
}
