//go:build bench

package bench_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
	"github.com/aloft-run/aloft/internal/testenv/sshhost"
)

// instantCloud is as much of Lambda's API as one launch needs. Its machine runs the moment that it is asked for.
type instantCloud struct {
	world *vmtest.World

	mu        sync.Mutex
	name, key string
	machine   *vmtest.VM
	answering time.Time
}

func (c *instantCloud) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var asked struct {
		Name string
		Key  string `json:"public_key"`
	}
	_ = json.NewDecoder(req.Body).Decode(&asked) // a GET has no body
	switch call := req.Method + " " + path.Base(req.URL.Path); {
	case call == "POST ssh-keys":
		c.name, c.key = asked.Name, asked.Key
		fmt.Fprint(w, `{"data": {}}`)
	case call == "GET ssh-keys" && c.key != "":
		fmt.Fprintf(w, `{"data": [{"id": "1", "name": %q, "public_key": %q}]}`, strings.TrimSuffix(c.name, "-0"), c.key)
	case call == "POST firewall-rulesets":
		fmt.Fprint(w, `{"data": {"id": "1"}}`)
	case call == "POST launch":
		c.name, c.machine = asked.Name, c.world.Boot("ubuntu", c.key)
		c.answering = time.Now()
		fmt.Fprint(w, `{"data": {"instance_ids": ["1"]}}`)
	case call == "POST terminate":
		c.machine.Off()
		c.machine = nil
		fmt.Fprint(w, `{"data": {}}`)
	case call == "GET instances" && c.machine != nil:
		fmt.Fprintf(w, `{"data": [{"id": "1", "name": %q, "status": "active", "ip": %q}]}`, c.name, c.machine.PublicIP())
	default:
		fmt.Fprint(w, `{"data": []}`)
	}
}

func TestFromSSHDToFirstOutput(t *testing.T) {
	w := vmtest.NewWorld(t, "lambda",
		"InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,GpuInfo,Price,SpotPrice,Region\ncpu,,,32,128,,1,,us-east-1\n")
	cloud, plain := &instantCloud{world: w}, w.AddHost(sshhost.Options{})
	w.User.Vars["LAMBDA_API_KEY"], w.User.Vars["ALOFT_LAMBDA_URL"] = "test", w.Serve(cloud)

	var floor, ours []time.Duration
	for round := range 10 {
		start := time.Now()
		succeed(t, w.User.Program("ssh", "-F", "/dev/null", "-i", w.Key, "-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null",
			sshhost.Login+"@"+plain.IP, "true"))
		logIn := time.Since(start)

		launch := w.User.Command("launch", "-y", "-c", "dev", "--infra", "lambda", "echo first-$((6*7))")
		launch.Stderr = os.Stderr
		output, err := launch.StdoutPipe()
		if err != nil || launch.Start() != nil {
			t.Fatal("the launch did not start: ", err)
		}
		var printed time.Time
		for lines := bufio.NewScanner(output); lines.Scan(); {
			if strings.HasSuffix(lines.Text(), "first-42") {
				printed = time.Now()
			}
		}
		if err := launch.Wait(); err != nil || printed.IsZero() {
			t.Fatal("the launch printed nothing: ", err)
		}
		cloud.mu.Lock()
		if round > 0 {
			floor, ours = append(floor, logIn), append(ours, printed.Sub(cloud.answering))
		}
		cloud.mu.Unlock()
		w.User.Must("down", "-y", "dev")
	}
	judge(t, "from a new machine's sshd to the first output", 3, floor, ours)
}
