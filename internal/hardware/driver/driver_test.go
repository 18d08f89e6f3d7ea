package driver

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/base/environ"
)

type files map[string]string

func (f files) with(more files) files {
	all := maps.Clone(f)
	maps.Copy(all, more)
	return all
}

func plant(t *testing.T, tree files) System {
	t.Helper()
	root := t.TempDir()
	for path, text := range tree {
		if err := errors.Join(os.MkdirAll(filepath.Dir(root+path), 0o755), os.WriteFile(root+path, []byte(text), 0o755)); err != nil {
			t.Fatal(err)
		}
	}
	return System{Root: root, Env: environ.Vars{"PATH": "/usr/bin:/bin"}}
}

func smi(script string) files { return files{"/usr/bin/nvidia-smi": "#!/bin/sh\n" + script} }

const oneGPU, twoGPUs = "echo 0, NVIDIA A100", "echo 0, NVIDIA A100; echo 1, NVIDIA A100"

func TestCheck(t *testing.T) {
	library := files{"/usr/lib/" + libcuda: ""}
	oneFile := library.with(files{"/dev/nvidiactl": "", "/dev/nvidia3": ""})
	twoFiles := oneFile.with(files{"/dev/nvidia4": ""})
	one, two, twoInPod := Need{Count: 1, Maker: NVIDIA}, Need{Count: 2, Maker: NVIDIA}, Need{Count: 2, Maker: NVIDIA, InPod: true}
	for name, c := range map[string]struct {
		tree    files
		need    Need
		problem string
	}{
		"sound":               {twoFiles.with(smi(twoGPUs)), two, ""},
		"no nvidia-smi":       {twoFiles, two, ""},
		"nvidia-smi of glibc": {twoFiles.with(files{"/usr/bin/nvidia-smi": "#!/lib64/absent\n"}), two, ""},
		"a mere warning":      {library.with(smi(oneGPU + "; echo WARNING: infoROM is corrupted; exit 14")), one, ""},
		"MIG or time slices":  {oneFile.with(smi(oneGPU)), twoInPod, ""},
		"WSL":                 {files{"/dev/dxg": "", "/usr/lib/wsl/lib/" + libcuda: ""}, one, ""},
		"files yet to be made": {
			library.with(files{"/proc/driver/nvidia/gpus/0000:00:04.0/information": "", "/usr/bin/nvidia-modprobe": ""}), one, "",
		},
		"AMD":           {files{"/dev/kfd": "", "/dev/dri/renderD128": "", "/dev/dri/renderD129": ""}, Need{Count: 2, Maker: AMD}, ""},
		"unknown maker": {files{"/dev/kfd": "", "/dev/dri/renderD128": ""}, Need{Count: 1}, ""},

		"nothing":    {files{}, one, "driver is missing: the node has neither nvidia-smi nor /dev/nvidiactl"},
		"no libcuda": {smi(oneGPU), one, "driver is missing: the loader finds no libcuda.so.1"},
		"a stale cache": {
			smi(oneGPU).with(files{"/etc/ld.so.cache": "\x00/opt/gone/" + libcuda + "\x00"}), one, "the loader finds no libcuda.so.1",
		},
		"a stub": {
			smi(oneGPU).with(files{"/etc/ld.so.cache": "\x00/cuda/stubs/" + libcuda + "\x00", "/cuda/stubs/" + libcuda: ""}), one, "only the stub",
		},
		"nvidia-smi fails": {
			twoFiles.with(smi("echo Failed to initialize NVML: Unknown Error; exit 255")), two, "(exit status 255): Failed to initialize NVML",
		},
		"one is lost":          {oneFile.with(smi(oneGPU)), two, "only 1 of its 2 GPUs answer"},
		"one is lost in a pod": {twoFiles.with(smi(oneGPU + "; echo '1, [Unknown Error]'")), twoInPod, "only 1 of its 2 GPUs answer"},
		"no device file":       {library.with(files{"/dev/nvidiactl": ""}), twoInPod, "/dev/nvidiactl but no /dev/nvidia[0-9]*"},
		"AMD with no driver":   {twoFiles, Need{Count: 1, Maker: AMD}, "driver is missing: the node has no /dev/kfd"},
		"too few of AMD's":     {files{"/dev/kfd": "", "/dev/dri/renderD128": ""}, Need{Count: 2, Maker: AMD}, "only 1 of its 2 GPUs answer"},
	} {
		_, err := plant(t, c.tree).Check(t.Context(), c.need)
		if (err == nil) != (c.problem == "") || !strings.Contains(fmt.Sprint(err), c.problem) {
			t.Errorf("%s: got %v, want %q", name, err, c.problem)
		}
	}
}

func TestAHangingSMIIsGivenUp(t *testing.T) {
	system := plant(t, smi(`echo >"$0.started"; exec /bin/sleep 600`))
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		for ctx.Err() == nil && !system.has("/usr/bin/nvidia-smi.started") {
			continue
		}
		cancel()
	}()
	if _, err := system.Count(ctx, NVIDIA); err == nil || !strings.Contains(err.Error(), "nvidia-smi hangs") {
		t.Errorf("got %v", err)
	}
}

func TestADriverThatIsBeingInstalledIsWaitedFor(t *testing.T) {
	readyAtSecondCall := smi(`[ -e "$0.called" ] || { echo >"$0.called"; exit 9; }; ` + oneGPU).with(files{"/usr/lib/" + libcuda: ""})
	for name, c := range map[string]struct {
		tree  files
		waits bool
	}{
		"an installer":  {files{"/proc/7/comm": "nvidia-installe\n"}, true},
		"a fresh boot":  {files{"/proc/uptime": "40.5 30.1\n"}, true},
		"an idle state": {files{"/proc/7/comm": "sshd\n", "/proc/uptime": "4000.5 30.1\n"}, false},
	} {
		if _, err := plant(t, readyAtSecondCall.with(c.tree)).Check(t.Context(), Need{Count: 1, Maker: NVIDIA}); (err == nil) != c.waits {
			t.Errorf("with %s: %v", name, err)
		}
	}
}

func TestPathsAddOnlyWhatTheLoaderLacks(t *testing.T) {
	debian := files{strings.TrimPrefix(multiarch(), "/usr") + "/libc.so.6": ""}
	for name, c := range map[string]struct {
		tree files
		want environ.Vars
	}{
		"no driver": {debian, environ.Vars{}},
		"GKE": {
			files{"/usr/local/nvidia/bin/nvidia-smi": "", "/usr/local/nvidia/lib64/" + libcuda: ""},
			environ.Vars{"PATH": "/usr/bin:/bin:/usr/local/nvidia/bin", libraryPath: "/usr/local/nvidia/lib64"},
		},
		"WSL": {
			files{"/usr/lib/wsl/lib/nvidia-smi": "", "/usr/lib/wsl/lib/" + libcuda: ""},
			environ.Vars{"PATH": "/usr/bin:/bin:/usr/lib/wsl/lib", libraryPath: "/usr/lib/wsl/lib"},
		},
		"Red Hat's driver on Debian": {debian.with(files{"/usr/lib64/" + libcuda: ""}), environ.Vars{libraryPath: "/usr/lib64"}},
		"the same after ldconfig": {
			debian.with(files{"/usr/lib64/" + libcuda: "", "/etc/ld.so.cache": "\x00/usr/lib64/" + libcuda + "\x00"}), environ.Vars{},
		},
		"Debian's own": {debian.with(files{multiarch() + "/" + libcuda: ""}), environ.Vars{}},
	} {
		if got := plant(t, c.tree).Paths(); !maps.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
