package driver_test

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/hardware/driver"
	"github.com/aloft-run/aloft/internal/testenv"
)

func writeAll(t *testing.T, dir string, files map[string]string) {
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text+"\n"), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
}

func TestMonitorReadsNVIDIA(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		state map[string]string
		want  string
	}{
		"busy":          {map[string]string{"1.utilization.gpu": "97"}, "0: 0% ; 1: 97% ; <nil>"},
		"MIG":           {map[string]string{"utilization.gpu": "[N/A]"}, "0: NaN% ; 1: NaN% ; <nil>"},
		"an old driver": {map[string]string{"unknown": "gpu_recovery_action", "utilization.gpu": "5"}, "0: 5% ; 1: 5% ; <nil>"},
		"a fault":       {map[string]string{"0.gpu_recovery_action": "Reset"}, "0: 0% its driver asks for: Reset; 1: 0% ; <nil>"},
		"a lost GPU":    {map[string]string{"1.utilization.gpu": "[GPU is lost]"}, "0: 0% ; 1: NaN% it is lost; <nil>"},
		"no answer": {
			map[string]string{"fails": "Failed to initialize NVML: Unknown Error"}, "nvidia-smi says: Failed to initialize NVML: Unknown Error",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			home := t.TempDir()
			testenv.WriteDriver(t, home, "NVIDIA H100, rev. 2", "NVIDIA H100, rev. 2")
			writeAll(t, home+"/.gpu", test.state)
			monitor, system := driver.Monitor{Every: 5 * time.Second}, driver.System{Env: environ.Vars{"HOME": home, "PATH": home + "/bin:/bin"}}
			testenv.Eventually(t, time.Minute, func() error {
				readings, err := monitor.Read(t.Context(), system, driver.NVIDIA)
				var got strings.Builder
				for _, r := range readings {
					fmt.Fprintf(&got, "%d: %.0f%% %s; ", r.Index, r.Use, r.Fault)
					if r.Name != "NVIDIA H100, rev. 2" || r.MemoryTotalMiB != 81559 || r.Watts != 71.25 {
						return fmt.Errorf("got %+v", r)
					}
				}
				fmt.Fprint(&got, err)
				if got.String() != test.want {
					return fmt.Errorf("got %q, want %q", got.String(), test.want)
				}
				return nil
			})
		})
	}
}

func TestMonitorReportsAMissingTool(t *testing.T) {
	readings, err := new(driver.Monitor).Read(t.Context(), driver.System{Root: t.TempDir()}, driver.NVIDIA)
	if len(readings) > 0 || err == nil || err.Error() != "the node has no nvidia-smi" {
		t.Errorf("got %v, %v", readings, err)
	}
}

func TestMonitorReadsOnlyTheAMDGPUsThatTheNodeWasGiven(t *testing.T) {
	root, files := t.TempDir(), map[string]string{"dev/dri/renderD128": "", "dev/dri/renderD136": ""}
	for device, vendor := range map[string]string{"renderD128": "0x1a03", "renderD136": "0x1002", "renderD144": "0x1002"} {
		for name, text := range map[string]string{
			"vendor": vendor, "gpu_busy_percent": "88", "mem_info_vram_used": "2147483648", "ras/umc_err_count": "ue: 2\nce: 40",
			"hwmon/hwmon3/power1_input": "612000000", "hwmon/hwmon3/temp2_input": "71000",
		} {
			files["sys/class/drm/"+device+"/device/"+name] = text
		}
	}
	writeAll(t, root, files)
	readings, err := new(driver.Monitor).Read(t.Context(), driver.System{Root: root}, driver.AMD)
	if err != nil || len(readings) != 1 {
		t.Fatalf("got %+v, %v", readings, err)
	}
	r := readings[0]
	if r.Use != 88 || r.MemoryMiB != 2048 || r.Watts != 612 || r.Celsius != 71 || r.UncorrectedErrors != 2 || !math.IsNaN(r.PowerLimit) {
		t.Errorf("got %+v", r)
	}
}
