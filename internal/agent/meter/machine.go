package meter

import (
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/aloft-run/aloft/internal/wire"
)

const mebibyte = 1 << 20

// machine reads the use of the node's container, or else of its whole machine.
type machine struct {
	root, home string
	inPod      bool

	// cpuSeconds is how much CPU had been used at cpuAt.
	cpuSeconds float64
	cpuAt      time.Time
}

// field returns the word at a position of the line that begins with a key, or for "" of any line. It is NaN if that is no number.
func (m *machine) field(path, key string, position int) float64 {
	text, _ := os.ReadFile(m.root + path) // a file that is absent has no fields
	for line := range strings.Lines(string(text)) {
		if words := strings.Fields(line); len(words) > position && (key == "" || words[0] == key) {
			if value, err := strconv.ParseFloat(words[position], 64); err == nil {
				return value
			}
		}
	}
	return float64(wire.Missing())
}

func known(value float64) bool { return wire.Gauge(value).Known() }

func (m *machine) read() (used, capacity wire.Load) {
	total := m.field("/proc/meminfo", "MemTotal:", 1) * 1024
	capacity = wire.Load{CPUs: wire.Gauge(runtime.NumCPU()), MemoryMiB: wire.Gauge(total / mebibyte), DiskMiB: wire.Missing()}
	used = wire.Load{CPUs: wire.Missing(), DiskMiB: wire.Missing()}

	cpuSeconds, memory, cpuLimit, memoryLimit := m.readContainer()
	if !known(memory) {
		cpuSeconds, memory = m.readCPU(), total-m.field("/proc/meminfo", "MemAvailable:", 1)*1024
	}
	if cpuLimit > 0 && cpuLimit < float64(capacity.CPUs) {
		capacity.CPUs = wire.Gauge(cpuLimit)
	}
	if memoryLimit < total {
		capacity.MemoryMiB = wire.Gauge(memoryLimit / mebibyte)
	}
	now := time.Now()
	used.MemoryMiB = wire.Gauge(memory / mebibyte)
	if !m.cpuAt.IsZero() {
		used.CPUs = wire.Gauge(max(0, cpuSeconds-m.cpuSeconds) / now.Sub(m.cpuAt).Seconds())
	}
	m.cpuSeconds, m.cpuAt = cpuSeconds, now

	var disk syscall.Statfs_t
	if syscall.Statfs(m.home, &disk) == nil {
		block := wire.Gauge(disk.Bsize) / mebibyte
		used.DiskMiB = wire.Gauge(disk.Blocks-disk.Bfree) * block
		capacity.DiskMiB = used.DiskMiB + wire.Gauge(disk.Bavail)*block // less what only root may fill
	}
	return used, capacity
}

// readContainer reads the container's cgroup, of either version. Memory leaves out the cached files that the kernel would drop first.
func (m *machine) readContainer() (cpuSeconds, memory, cpuLimit, memoryLimit float64) {
	const base = "/sys/fs/cgroup"
	if _, err := os.Stat(m.root + "/.dockerenv"); err != nil && !m.inPod {
		none := float64(wire.Missing())
		return none, none, none, none
	}
	// A privileged container sees the whole tree, and any other only its own part.
	own, _ := os.ReadFile(m.root + "/proc/self/cgroup")
	path, _ := strings.CutPrefix(strings.TrimSpace(string(own)), "0::")
	for _, dir := range []string{base + path, base} {
		if current := m.field(dir+"/memory.current", "", 0); known(current) {
			return m.field(dir+"/cpu.stat", "usage_usec", 1) / 1e6, current - m.field(dir+"/memory.stat", "inactive_file", 1),
				m.field(dir+"/cpu.max", "", 0) / m.field(dir+"/cpu.max", "", 1), m.field(dir+"/memory.max", "", 0)
		}
	}
	return m.field(base+"/cpuacct/cpuacct.usage", "", 0) / 1e9,
		m.field(base+"/memory/memory.usage_in_bytes", "", 0) - m.field(base+"/memory/memory.stat", "total_inactive_file", 1),
		m.field(base+"/cpu/cpu.cfs_quota_us", "", 0) / m.field(base+"/cpu/cpu.cfs_period_us", "", 0),
		m.field(base+"/memory/memory.limit_in_bytes", "", 0)
}

// readCPU returns the seconds that the machine's CPUs have worked. Only the first line of the file is read, as the rest is long.
func (m *machine) readCPU() (seconds float64) {
	const user, nice, system, irq, softIRQ, ticksPerSecond = 1, 2, 3, 6, 7, 100
	var start [256]byte
	file, err := os.Open(m.root + "/proc/stat")
	if err != nil {
		return float64(wire.Missing())
	}
	defer file.Close()
	n, _ := file.Read(start[:])
	words := strings.Fields(string(start[:n]))
	for _, i := range []int{user, nice, system, irq, softIRQ} {
		if i < len(words) {
			ticks, _ := strconv.ParseFloat(words[i], 64)
			seconds += ticks / ticksPerSecond
		}
	}
	return seconds
}
