package gcp_test

import (
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/api/listing"
	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/testenv"
)

// The job adds up the numbers to 5000. It checkpoints after one step, and does another that it saves only on SIGTERM.
// It does the rest once the test lets it.
const summingTask = `
name: sum
resources: {infra: gcp}
outputs: {"%[1]s/checkpoint": 50}
notify: {url: "%[1]s/hook", states: [AT_RISK]}
run: |
  read -r step sum <<< "$(curl -sf %[1]s/checkpoint)"
  work() { step=$((step + 1)) sum=$((sum + step)); }
  save() { curl -sf -d "$step $sum" %[1]s/checkpoint && echo "checkpoint $step/5000" >> $ALOFT_PROGRESS_FILE; }
  trap 'save; exit' TERM
  echo "attempt $ALOFT_JOB_ATTEMPT from step $step"
  work; save; work
  echo "progress $step/5000" >> $ALOFT_PROGRESS_FILE
  until [ -e /var/tmp/go ]; do sleep 0.2 & wait; done
  while [ $step -lt 5000 ]; do work; done
  echo "the sum is $sum"
`

// Hours pass here by moving the times on record back, while no controller runs.
func TestAJobWithADeadline(t *testing.T) {
	t.Parallel()
	w, api := subject().Setup(t)
	f, user := api.(*fake), w.User
	t.Cleanup(func() { user.Run("api", "stop") })
	var mu sync.Mutex
	posted := map[string]string{"/checkpoint": "0 0"}
	storage := w.Serve(http.HandlerFunc(func(res http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		mu.Lock()
		defer mu.Unlock()
		if req.Method == http.MethodPost {
			posted[req.URL.Path] = string(body)
		} else {
			_, _ = io.WriteString(res, posted[req.URL.Path])
		}
	}))
	setSpotPrices := func(us, europe int) {
		user.Write("~/prices/gcp/vms.csv", fmt.Sprintf(`InstanceType,vCPUs,MemoryGiB,AcceleratorName,AcceleratorCount,GpuInfo,Region,`+
			`AvailabilityZone,Price,SpotPrice
n2-standard-8,8,32,,,,us-central1,us-central1-a,80,%d
n2-standard-8,8,32,,,,europe-west4,europe-west4-a,90,%d
`, us, europe))
	}
	onMachines := func(do func(*vmtest.VM)) {
		f.with(func() {
			for _, m := range f.machines {
				do(m.hosts[0])
			}
		})
	}
	var job listing.ManagedTask
	eventually := func(what string, holds func() bool) {
		t.Helper()
		testenv.Eventually(t, 2*time.Minute, func() error {
			var all []listing.ManagedTask
			if err := json.Unmarshal([]byte(user.Must("jobs", "queue", "-o", "json")), &all); err != nil {
				return err
			}
			job = all[0]
			if !holds() {
				return errors.New("not yet: " + what + "\n" + user.Run("jobs", "logs", "--controller", "--no-follow").Output())
			}
			return nil
		})
	}
	reaches := func(step float64) {
		t.Helper()
		eventually(fmt.Sprint("a checkpoint of step ", step), func() bool { return job.Deadline.Saved == step/5000 })
	}
	pass := func(d time.Duration) {
		var controller struct{ PID int }
		notice, _ := os.ReadFile(filepath.Join(user.Vars.StateDir(), "server", "private.json"))
		must(t, json.Unmarshal(notice, &controller))
		must(t, syscall.Kill(controller.PID, syscall.SIGKILL))
		state, err := store.Open(t.Context(), user.Vars.StateDir())
		must(t, err)
		defer state.Close()
		record, err := state.ClaimJob(t.Context(), job.JobID)
		must(t, err)
		record.Submitted = record.Submitted.Add(-d)
		must(t, state.SaveJob(t.Context(), record, record.Epoch))
		db, err := sql.Open("sqlite", filepath.Join(user.Vars.StateDir(), "state.db"))
		must(t, err)
		defer db.Close()
		_, err = db.ExecContext(t.Context(), `UPDATE sightings SET seen_at = seen_at - $1`, d.Milliseconds())
		must(t, err)
	}

	setSpotPrices(20, 40)
	file := user.Write("task.yaml", fmt.Sprintf(summingTask, storage))
	launch := func(flags ...string) testenv.Result {
		return user.Run(slices.Concat([]string{"jobs", "launch", "-dy", "--duration", "10h", file}, flags)...)
	}
	vmtest.Want(t, launch("--deadline", "10h").Stderr, "the nearest that can is 10h10m0s")
	vmtest.Want(t, launch("--deadline", "20h", "--budget", "100").Stderr, "a budget of $100.00 cannot be kept", "$817.34 is sure to")
	vmtest.Want(t, launch("--deadline", "20h", "--budget", "900").Output(), "Likely cost", "On-demand: $813.33", "controller that stays on")
	reaches(1)

	f.SellOut("us-central1")
	f.SellOut("europe-west4")
	onMachines((*vmtest.VM).Off)
	eventually("it waits", func() bool { return job.Details != nil && strings.Contains(*job.Details, "time to wait") })
	f.with(func() { clear(f.refusals) })
	pass(time.Hour)
	reaches(2)

	setSpotPrices(70, 5)
	pass(time.Hour)
	reaches(4)

	pass(time.Duration(job.Deadline.Slack)*time.Second - 5*time.Minute)
	reaches(6)
	onMachines(func(m *vmtest.VM) { m.Must("touch /var/tmp/go") })

	vmtest.Want(t, user.Must("jobs", "logs"), "attempt 4 from step 5", "the sum is 12502500")
	eventually("its machines are removed", func() bool { return len(f.Leftovers()) == 0 })
	table := user.Must("jobs", "queue", "-v")
	vmtest.Want(t, table, "100%", " met", "moved to spot on GCP (europe-west4-a), as it costs $5.00", "moved to on-demand on GCP")
	mu.Lock()
	defer mu.Unlock()
	vmtest.Want(t, posted["/hook"], `"status":"AT_RISK"`)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
