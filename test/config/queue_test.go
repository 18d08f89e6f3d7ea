package config_test

import (
	"strings"
	"testing"
	"time"
)

func TestTheRulesOfTheQueue(t *testing.T) {
	server := world{files: map[string]string{aloftFile: `
queue: {weights: {Ann: 2}, max_priority: {user: 0}, preemption_grace: 90}
workspaces: {vision: {weight: 3, guaranteed_gpus: {h100: 16}}}`}}.mustLoad(t).Server
	most, isBounded := server.Queue.MaxPriority["user"]
	if q := server.Queue; q.WeightOf("ANN") != 2 || most != 0 || !isBounded || len(q.MaxPriority) != 1 || q.PreemptionGrace != 90*time.Second {
		t.Errorf("the queue has %+v", q)
	}
	if w := server.Workspaces["vision"]; w.Weight != 3 || w.GuaranteedGPUs["H100"] != 16 {
		t.Errorf("the workspace has %+v", w)
	}
	for text, complaint := range map[string]string{
		"queue: {weights: {ann: 0}}":            "expected a number from 0.001",
		"queue: {preemption_grace: 2h}":         "from 1s to 1h",
		"queue: {max_priority: {users: 5}}":     "users",
		"workspaces: {a: {guaranteed_gpus: 8}}": "guaranteed_gpus",
	} {
		if _, err := (world{files: map[string]string{aloftFile: text}}).load(); err == nil || !strings.Contains(err.Error(), complaint) {
			t.Errorf("%s gives %v", text, err)
		}
	}
}
