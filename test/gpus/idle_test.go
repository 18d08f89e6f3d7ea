package gpus_test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

func TestAnIdleClusterEndsWhileABusyOneStays(t *testing.T) {
	w := onLab(t)
	timer := []string{"launch", "-y", "-d", "--gpus", "H100:1", "--down", "-i", "1", "--wait-for", "gpu"}
	w.Must(append(timer, "-c", "busy", play("utilization.gpu", 97)+"echo training; sleep 3600")...)
	w.Must(append(timer, "-c", "idle", "echo a forgotten notebook; sleep 3600")...)
	w.has(w.until(`^head/0 +H100\S* \S* \S* +97% +▁*█+ .* 71W +31°C +1$`, "top", "busy"), `^1 +sky-cmd +97% `)
	w.has(w.Run("logs", "idle", "1").Output(), "the GPUs of idle are idle, so it will be removed in 30s", "autodown ends this job")
	w.has(w.until("idle is gone: autodown after 1 idle minute", "status", "-r"), `^busy .* UP +1m GPU \(down\) .* \d\d% +1m ago$`)
}

func TestUseIsShownAndIdlenessIsReported(t *testing.T) {
	w := onLocal(t)
	w.has(w.Run("launch", "-y", "--down", "--wait-for", "gpu", "true").Stderr, "cannot honour `wait_for: gpu`")
	w.has(w.Run("jobs", "launch", "-y", "--gpus", "H100", w.Write("job.yaml", "{run: 'true', resources: {autostop: {wait_for: gpu}}}")).Stderr,
		"cannot honour `wait_for: gpu` in a managed job")
	warnings := make(chan string, 1)
	hook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		warnings <- string(body)
	}))
	defer hook.Close()
	w.Write("~/.aloft/config.yaml", "tools: {supply: false}\nworkspaces: {default: {autostop: {wait_for: gpu, idle_minutes: 1, down: true}}}")

	script := play("0.utilization.gpu", 80) + play("0.memory.used", 2048) + "sleep 12; rm -r ~/.gpu"
	launch := w.Run("launch", "-y", "-c", "dev", "--gpus", "H100:2", w.Write("task.yaml", "notify: "+hook.URL+"\nrun: "+script))
	w.has(launch.Output(), `^Used: peak memory [\d.]+ MiB, mean GPU use [1-4]\d%, peak GPU memory 2(\.0)? GiB\.$`)
	w.has(w.Run("autostop", "-y", "dev", "--cancel").Stderr, "The workspace default still ends dev")
	select {
	case warning := <-warnings:
		w.has(warning, `"cluster":"dev".*"status":"IDLE".*will be removed`)
	case <-time.After(patience):
		t.Fatal("the webhook was not called")
	}

	var clusters []struct {
		Nodes []struct {
			IdleFor time.Duration `json:"gpus_idle_for"`
			History []struct{ GPUs []struct{ Use *float64 } }
		}
	}
	if err := json.Unmarshal([]byte(w.Must("top", "-o", "json", "--history", "1h")), &clusters); err != nil {
		t.Fatal(err)
	}
	if n := clusters[0].Nodes[0]; n.IdleFor < 30*time.Second || len(n.History) < 8 || len(n.History[7].GPUs) != 2 {
		t.Errorf("top says %+v", n)
	}
	w.Must("down", "-y", "dev")
	var costs []struct {
		Measured float64 `json:"measured_gpu_hours"`
		Idle     float64 `json:"idle_gpu_hours"`
	}
	if err := json.Unmarshal([]byte(w.Must("cost-report", "-o", "json")), &costs); err != nil || costs[0].Idle < 60.0/3600 ||
		costs[0].Idle >= costs[0].Measured {
		t.Errorf("the cost report says %+v: %v", costs, err)
	}
}

func TestTheGPUsOfAWorkerWhoseScriptHasEndedStillCount(t *testing.T) {
	w := onLab(t)
	script := `if [ $SKYPILOT_NODE_RANK = 0 ]; then sleep 18; else ` + play("utilization.gpu", 90) + "fi"
	launch := w.Run("launch", "-y", "--down", "-c", "ray", "--gpus", "H100:1", "--num-nodes", "2", script)
	w.has(launch.Output(), `^Used: .*mean GPU use [2-5]\d%`)
}
