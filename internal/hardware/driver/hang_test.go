package driver

import (
	"errors"
	"strings"
	"testing"
	"time"
)

func TestAMonitorWhoseToolHangsSaysSoAndStartsNoSecond(t *testing.T) {
	stopped, long := 0, time.Now().Add(-time.Hour)
	stuck := &smiRun{stop: func() { stopped++ }, began: long, heard: long}
	m := &Monitor{Every: time.Second, run: stuck, readings: map[int]Reading{0: {At: long}}}
	readings, err := m.Read(t.Context(), System{Root: t.TempDir()}, NVIDIA)
	if len(readings) > 0 || err == nil || !strings.HasPrefix(err.Error(), "nvidia-smi hangs") || stopped == 0 || m.run != stuck {
		t.Errorf("got %v and %v, after %d attempts to stop it", readings, err, stopped)
	}
}

func TestASlowProbeIsNoHangWhileEveryGPUIsStillHeard(t *testing.T) {
	for age, want := range map[time.Duration]error{0: nil, time.Hour: ErrHangs} {
		m := &Monitor{Every: time.Minute, readings: map[int]Reading{0: {At: time.Now()}, 1: {At: time.Now().Add(-age)}}}
		if readings, err := m.unlessStillHeard(ErrHangs); !errors.Is(err, want) || (len(readings) == 2) != (want == nil) {
			t.Errorf("with a reading of the age %s: got %v, %v", age, readings, err)
		}
	}
}

func TestAHangIsReportedFromTheFirstMinuteUntilTheToolSpeaksAgain(t *testing.T) {
	lately := time.Now().Add(-10 * time.Second)
	m := &Monitor{Every: time.Second, run: &smiRun{stop: func() {}, began: lately, heard: lately, hasSpoken: true}}
	check := func(when string, want error) {
		t.Helper()
		if _, err := m.Read(t.Context(), System{}, NVIDIA); !errors.Is(err, want) {
			t.Errorf("%s: got %v", when, err)
		}
	}
	check("the first has gone silent", ErrHangs)
	m.run = &smiRun{began: time.Now(), heard: time.Now()}
	check("another has been started", ErrHangs)
	m.hear(m.run, []string{"index"}, "0")
	check("that has answered", nil)
}
