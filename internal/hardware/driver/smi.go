package driver

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	// firstAnswerWait allows for GPUs that nothing has initialised yet.
	firstAnswerWait = time.Minute
	// restartPause spaces out the starts of an nvidia-smi that keeps ending, each of which may cost a second of CPU.
	restartPause = 30 * time.Second
)

// Reading is the state of one GPU. A number that the driver does not give is NaN.
type Reading struct {
	Index                      int
	UUID, BusID, Name          string
	Use                        float64
	MemoryMiB, MemoryTotalMiB  float64
	Watts, PowerLimit, Celsius float64
	UncorrectedErrors          float64
	// MemoryTraffic is the percentage of the time in which its memory was read or written.
	MemoryTraffic float64
	// Fault is what the driver says is wrong with the GPU.
	Fault string
	At    time.Time
}

// Monitor reads a node's GPUs. For NVIDIA's it keeps one nvidia-smi running, as starting that costs far more than a reading.
// No method waits for the driver.
type Monitor struct {
	// Every is the time between readings, in whole seconds.
	Every time.Duration

	mu       sync.Mutex
	run      *smiRun
	unknown  []string
	readings map[int]Reading
	// hungSince is when an nvidia-smi that hung was last heard. It is zero once that or another has spoken again.
	hungSince time.Time
}

// smiRun is one nvidia-smi. The monitor's lock guards it.
type smiRun struct {
	stop         context.CancelFunc
	began, heard time.Time
	hasSpoken    bool
	hasEnded     bool
	// complaint is the latest line that was no reading, and complained is when it came.
	complaint  string
	complained time.Time
	// isOutdated means that another should be started as soon as it has ended.
	isOutdated bool
}

func smiFields() []string {
	return []string{
		"index", "uuid", "pci.bus_id", "utilization.gpu", "memory.used", "memory.total", "power.draw", "power.limit", "temperature.gpu",
		"ecc.errors.uncorrected.volatile.total", "remapped_rows.failure", "gpu_recovery_action", "utilization.memory",
		"name", // last, as it may hold a comma
	}
}

// Read returns the latest reading of each GPU that has a recent one. The error says what is wrong if some have none.
func (m *Monitor) Read(ctx context.Context, s System, maker string) ([]Reading, error) {
	if s.isAMD(maker) {
		return s.readAMD()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if r := m.run; r == nil || r.hasEnded && (r.isOutdated || time.Since(r.began) > restartPause) {
		m.start(ctx, s)
	}
	recent := m.readingsWithin(3 * m.Every)
	r := m.run
	if silence := time.Since(r.heard); !r.hasEnded && silence > 3*m.Every && (r.hasSpoken || silence > firstAnswerWait) {
		r.stop() // one that is stuck in the driver never ends, and so is never joined by a second
		m.hungSince = cmp.Or(m.hungSince, r.heard)
	}
	switch {
	case !m.hungSince.IsZero():
		return recent, fmt.Errorf("%w: it has said nothing for %s", ErrHangs, time.Since(m.hungSince).Round(time.Second))
	case r.complaint != "" && !r.isOutdated && (r.hasEnded || time.Since(r.complained) < 3*m.Every):
		return recent, errors.New(r.complaint)
	case r.hasEnded && !r.isOutdated && len(recent) == 0:
		return nil, errors.New("nvidia-smi has ended without listing a GPU")
	}
	return recent, nil
}

// readingsWithin returns the latest readings that are younger than an age. It needs the lock.
func (m *Monitor) readingsWithin(age time.Duration) (recent []Reading) {
	for _, index := range slices.Sorted(maps.Keys(m.readings)) {
		if reading := m.readings[index]; time.Since(reading.At) < age {
			recent = append(recent, reading)
		}
	}
	return recent
}

// Pause ends nvidia-smi until the next Read, as a driver cannot be replaced while it is in use.
func (m *Monitor) Pause() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.run != nil {
		m.run.stop()
		m.run.isOutdated, m.readings = true, nil
	}
}

// start needs the lock.
func (m *Monitor) start(ctx context.Context, s System) {
	ctx, stop := context.WithCancel(ctx)
	run := &smiRun{stop: stop, began: time.Now(), heard: time.Now(), hasEnded: true}
	m.run, s.Env = run, s.Env.With(s.Paths())
	folder := s.firstWith("nvidia-smi", filepath.SplitList(s.Env["PATH"]))
	if folder == "" {
		run.complaint = "the node has no nvidia-smi"
		return
	}
	fields := slices.DeleteFunc(smiFields(), func(field string) bool { return slices.Contains(m.unknown, field) })
	cmd := exec.CommandContext(ctx, s.Root+filepath.Join(folder, "nvidia-smi"),
		"--query-gpu="+strings.Join(fields, ","), "--format=csv,noheader,nounits", "-l", strconv.Itoa(int(m.Every.Seconds())))
	output, input, err := os.Pipe()
	if err == nil {
		cmd.Env, cmd.Stdout, cmd.Stderr = s.Env.List(), input, input
		err = errors.Join(cmd.Start(), input.Close())
	}
	if err != nil {
		_ = output.Close()
		run.complaint = "nvidia-smi cannot be started: " + err.Error()
		return
	}
	run.hasEnded = false
	go func() {
		defer stop()
		defer context.AfterFunc(ctx, func() { _ = output.Close() })() // a child of a script would keep the pipe open
		for lines := bufio.NewScanner(output); lines.Scan(); {
			m.hear(run, fields, strings.TrimSpace(lines.Text()))
		}
		_, _ = output.Close(), cmd.Wait() // its lines say more than its exit code
		m.mu.Lock()
		defer m.mu.Unlock()
		run.hasEnded = true
	}()
}

func (m *Monitor) hear(run *smiRun, fields []string, line string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	run.heard, run.hasSpoken, m.hungSince = time.Now(), true, time.Time{}
	reading, isReading := parseReading(fields, line)
	field := refusedField(line)
	switch {
	case run.isOutdated || line == "":
	case isReading && m.readings == nil:
		m.readings = map[int]Reading{reading.Index: reading}
	case isReading:
		m.readings[reading.Index] = reading
	case slices.Contains(fields[1:], field): // an older driver refuses the whole query
		m.unknown, run.isOutdated = append(m.unknown, field), true
	case !strings.HasPrefix(line, "WARNING:"): // such as that of a damaged infoROM, with which a GPU works
		run.complaint, run.complained = fmt.Sprintf("nvidia-smi says: %.200s", line), time.Now()
	}
}

func parseReading(fields []string, line string) (_ Reading, ok bool) {
	cells := strings.SplitN(line, ", ", len(fields))
	index, err := strconv.Atoi(cells[0])
	if err != nil || len(cells) < len(fields) {
		return Reading{}, false
	}
	text := func(field string) string {
		if i := slices.Index(fields, field); i >= 0 && !strings.HasPrefix(cells[i], "[") && cells[i] != "N/A" {
			return cells[i]
		}
		return ""
	}
	r := Reading{
		Index: index, UUID: text("uuid"), BusID: text("pci.bus_id"), Name: text("name"), At: time.Now(),
		Use: number(text("utilization.gpu")), MemoryMiB: number(text("memory.used")), MemoryTotalMiB: number(text("memory.total")),
		Watts: number(text("power.draw")), PowerLimit: number(text("power.limit")), Celsius: number(text("temperature.gpu")),
		UncorrectedErrors: number(text("ecc.errors.uncorrected.volatile.total")), MemoryTraffic: number(text("utilization.memory")),
	}
	switch action, remapFailure := text("gpu_recovery_action"), text("remapped_rows.failure"); {
	case strings.Contains(line, "[GPU is lost]"):
		r.Fault = "it is lost"
	case strings.Contains(line, "[GPU requires reset]"):
		r.Fault = "it needs a reset"
	case remapFailure == "Yes" || number(remapFailure) > 0:
		r.Fault = "it could not remap a failed row of its memory"
	case action != "" && action != "None":
		r.Fault = "its driver asks for: " + action
	}
	return r, true
}

func number(text string) float64 {
	if value, err := strconv.ParseFloat(strings.TrimSpace(text), 64); err == nil {
		return value
	}
	return math.NaN()
}
