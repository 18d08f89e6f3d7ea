package kubernetes

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/provider/kubernetes/diagnose"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubesettings"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/manifest"
)

func launchOf(t *testing.T, nodes int, settings kubesettings.Context) *launch {
	l := &launch{}
	l.Request.NumNodes, l.Settings = nodes, settings
	l.timeout = l.schedulingTimeout(t.Context(), false)
	return l
}

func TestHowLongPodsMayWaitToBeScheduled(t *testing.T) {
	type settings = kubesettings.Context
	queueLabel := []json.RawMessage{[]byte(`{"metadata": {"labels": {"` + manifest.LabelQueue + `": "q"}}}`)}
	for name, c := range map[string]struct {
		nodes    int
		settings settings
		want     time.Duration
		isLong   bool
	}{
		"one node":                {1, settings{}, 10 * time.Second, false},
		"more nodes":              {11, settings{}, 12 * time.Second, false},
		"very many nodes":         {5000, settings{}, time.Minute, false},
		"an autoscaler":           {1, settings{Autoscaler: "gke", ProvisionTimeout: new(5)}, time.Minute, false},
		"an autoscaler, for ever": {1, settings{Autoscaler: "gke", ProvisionTimeout: new(-1)}, -time.Second, true},
		"a queue":                 {1, settings{Queue: "q"}, 24 * time.Hour, true},
		"a queue in pod_config":   {1, settings{PodConfig: queueLabel}, 24 * time.Hour, true},
		"a queue and a timeout":   {1, settings{Queue: "q", ProvisionTimeout: new(30)}, 30 * time.Second, false},
		"flex start":              {7, settings{DWS: kubesettings.DWS{Enabled: true}}, 21 * time.Minute, true},
	} {
		l := launchOf(t, c.nodes, c.settings)
		if l.timeout != c.want || l.mayWaitLong() != c.isLong {
			t.Errorf("%s: got %v (long: %v), want %v", name, l.timeout, l.mayWaitLong(), c.want)
		}
		// The first pod to run must still be waiting for its agent when the last one is scheduled and has pulled its image.
		if wait := time.Duration(l.agentWait()) * time.Second; c.nodes > 1 && wait <= l.timeout+diagnose.PatienceForWork {
			t.Errorf("%s: a pod waits only %v for its agent", name, wait)
		}
	}
}

func TestProvisionTimeoutOnlyExtendsThePatienceForAStartingPod(t *testing.T) {
	for _, c := range []struct {
		seconds *int
		waited  time.Duration
		want    bool
	}{
		{nil, time.Minute, false}, {nil, 3 * time.Minute, true},
		{new(5), time.Minute, false}, {new(5), 3 * time.Minute, true},
		{new(600), 9 * time.Minute, false}, {new(600), 11 * time.Minute, true},
		{new(-1), 1000 * time.Hour, false},
	} {
		l := launchOf(t, 1, kubesettings.Context{ProvisionTimeout: c.seconds})
		if got := l.hasWaitedTooLong(c.waited, 2*time.Minute); got != c.want {
			t.Errorf("after %v with a timeout of %v: got %v", c.waited, l.timeout, got)
		}
	}
}

func TestOnlyPodsThatSoonGiveUpAreLeftInAQueue(t *testing.T) {
	for name, c := range map[string]struct {
		nodes    int
		settings kubesettings.Context
		want     bool
	}{
		"one node, for ever":        {1, kubesettings.Context{ProvisionTimeout: new(-1)}, true},
		"several, for ever":         {8, kubesettings.Context{ProvisionTimeout: new(-1)}, false},
		"several, through Kueue":    {8, kubesettings.Context{Queue: "q", ProvisionTimeout: new(-1)}, true},
		"several, by an autoscaler": {8, kubesettings.Context{Autoscaler: "gke"}, true},
	} {
		if l := launchOf(t, c.nodes, c.settings); l.mayBeLeftWaiting() != c.want {
			t.Errorf("%s: a pod waits %d seconds for its agent", name, l.agentWait())
		}
	}
}
