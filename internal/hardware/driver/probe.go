package driver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"
)

// probeTimeout bounds what the end of a failed job waits for a driver.
const probeTimeout = 15 * time.Second

// ErrLost means that the driver knows of a GPU that it can no longer reach.
var ErrLost = errors.New("the driver cannot reach a GPU")

// Probe reads the GPUs now, and waits for the driver. It may return some readings along with ErrLost.
func (m *Monitor) Probe(ctx context.Context, s System, maker string) (readings []Reading, _ error) {
	if s.isAMD(maker) {
		return s.readAMD()
	}
	s.Env = s.Env.With(s.Paths())
	m.mu.Lock()
	fields := slices.DeleteFunc(smiFields(), func(field string) bool { return slices.Contains(m.unknown, field) })
	m.mu.Unlock()
	for {
		output, err := s.runSMI(ctx, probeTimeout, "--query-gpu="+strings.Join(fields, ","), "--format=csv,noheader,nounits")
		if at := slices.Index(fields, refusedField(output)); at > 0 {
			fields = slices.Delete(fields, at, at+1)
			continue
		}
		for line := range strings.Lines(output) {
			if reading, ok := parseReading(fields, strings.TrimSpace(line)); ok {
				readings = append(readings, reading)
			}
		}
		switch {
		case strings.Contains(output, "Unable to determine the device handle"):
			return readings, ErrLost
		case len(readings) > 0:
			return readings, nil
		case errors.Is(err, fs.ErrNotExist):
			return nil, errors.New("the node has no nvidia-smi")
		case ctx.Err() != nil: // the driver was not given its time
			return nil, context.Cause(ctx)
		case errors.Is(err, ErrHangs):
			return m.unlessStillHeard(err)
		}
		return nil, fmt.Errorf("nvidia-smi says: %.200s", strings.Join(strings.Fields(output), " "))
	}
}

// unlessStillHeard tells a driver that hangs from a node that is slow to start a program, as it is when its memory has run out.
func (m *Monitor) unlessStillHeard(hang error) ([]Reading, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if recent := m.readingsWithin(2 * m.Every); len(recent) > 0 && len(recent) == len(m.readings) {
		return recent, nil
	}
	return nil, hang
}

// refusedField returns the field for which an older driver has refused a whole query, or "".
func refusedField(output string) string {
	_, quoted, _ := strings.Cut(output, `Field "`)
	if field, _, isUnknown := strings.Cut(quoted, `" is not a valid field`); isUnknown {
		return field
	}
	return ""
}
