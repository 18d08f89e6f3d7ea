package driver

import (
	"cmp"
	"errors"
	"math"
	"os"
	"path/filepath"
	"strings"
	"time"
)

func (s System) isAMD(maker string) bool {
	return maker == AMD || maker == "" && s.has("/dev/kfd") && !s.has("/dev/nvidiactl")
}

// readAMD reads the files of the kernel's amdgpu driver. A container sees those of every GPU, but has a device file only for its own.
func (s System) readAMD() (readings []Reading, _ error) {
	const amdVendor, mebibyte, micro, milli = "0x1002", 1 << 20, 1e6, 1e3
	for _, device := range s.glob("/dev/dri/renderD*") {
		folder := "/sys/class/drm/" + filepath.Base(device) + "/device/"
		// The models differ in which of several files they have.
		read := func(patterns ...string) string {
			for _, pattern := range patterns {
				for _, path := range s.glob(folder + pattern) {
					if text, err := os.ReadFile(path); err == nil {
						return strings.TrimSpace(string(text))
					}
				}
			}
			return ""
		}
		if read("vendor") != amdVendor {
			continue
		}
		bus, _ := os.Readlink(s.Root + strings.TrimSuffix(folder, "/"))
		r := Reading{
			Index: len(readings), UUID: read("unique_id"), Name: cmp.Or(read("product_name"), "AMD GPU"), At: time.Now(),
			BusID: strings.TrimPrefix(filepath.Base(bus), "."), Use: number(read("gpu_busy_percent")),
			MemoryMiB: number(read("mem_info_vram_used")) / mebibyte, MemoryTotalMiB: number(read("mem_info_vram_total")) / mebibyte,
			Watts: number(read("hwmon/*/power1_average", "hwmon/*/power1_input")) / micro, PowerLimit: number(read("hwmon/*/power1_cap")) / micro,
			Celsius: number(read("hwmon/*/temp1_input", "hwmon/*/temp2_input")) / milli, UncorrectedErrors: math.NaN(),
			MemoryTraffic: number(read("mem_busy_percent")),
		}
		if counts, found := strings.CutPrefix(read("ras/umc_err_count"), "ue:"); found {
			count, _, _ := strings.Cut(counts, "\n")
			r.UncorrectedErrors = number(count)
		}
		readings = append(readings, r)
	}
	if len(readings) == 0 {
		return nil, errors.New("the node has no device of the driver amdgpu")
	}
	return readings, nil
}
