// Package controller_test runs managed jobs and services on controllers that aloft launches, as users do.
package controller_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

const (
	jobsController  = "sky-jobs-controller-abcd1234"
	serveController = "sky-serve-controller-abcd1234"

	// summing saves one more number in each attempt, and prints their sum in the last.
	summing = `
name: sum
resources: {cpus: 0.1, memory: 0.1}
volumes: {/ckpt: ckpt}
run: |
  echo $ALOFT_JOB_ATTEMPT >> /ckpt/numbers
  echo "attempt $ALOFT_JOB_ATTEMPT has begun"
  [ $ALOFT_JOB_ATTEMPT = %d ] || sleep 600
  echo sum $(( $(tr '\n' + < /ckpt/numbers) 0 ))
`
)

type lab struct {
	*testenv.Cluster
	*testenv.User
	t *testing.T
}

// onTheLab makes a user with only the documented Role, and adds to their config. Only root can write to the lab's volumes.
func onTheLab(t *testing.T, asRoot bool, config string) *lab {
	t.Parallel()
	cluster := testenv.Kubernetes(t)
	rootImage, _, image := testenv.Images()
	l := &lab{cluster, cluster.NewLimitedUser(image), t}
	if asRoot {
		image = rootImage
		l.Kubectl("label", "--overwrite", "namespace", l.Namespace, "pod-security.kubernetes.io/enforce=baseline")
	}
	l.Vars["SKYPILOT_USER_ID"] = "abcd1234"
	l.Write("~/.aloft/config.yaml", fmt.Sprintf("kubernetes: {default_image: %s, ports: podip}\ntools: {supply: false}\n%s", image, config))
	return l
}

func (l *lab) has(output string, parts ...string) {
	l.t.Helper()
	for _, part := range parts {
		if !strings.Contains(output, part) {
			l.t.Errorf("%q is missing from:\n%s", part, output)
		}
	}
}

func (l *lab) refused(why string, args ...string) {
	l.t.Helper()
	if result := l.typing("delete\n", args...); result.Code == 0 || !strings.Contains(result.Output(), why) {
		l.t.Errorf("%q exited with %d, and should have been refused with %q:\n%s", args, result.Code, why, result.Output())
	}
}

func (l *lab) typing(input string, args ...string) testenv.Result {
	cmd := l.Command(args...)
	cmd.Stdin = strings.NewReader(input)
	return testenv.Capture(l.t, cmd)
}

func (l *lab) await(what string, happened func() bool) {
	l.t.Helper()
	testenv.Eventually(l.t, 3*time.Minute, func() error {
		if !happened() {
			return fmt.Errorf("still waiting until %s", what)
		}
		return nil
	})
}

// pods lists a field of each running pod whose name has a prefix.
func (l *lab) pods(prefix, field string) (found []string) {
	table := l.Kubectl("get", "pods", "--no-headers", "--field-selector=status.phase=Running", "-o", "custom-columns=:.metadata.name,:"+field)
	for line := range strings.Lines(table) {
		if words := strings.Fields(line); len(words) == 2 && strings.HasPrefix(words[0], prefix) {
			found = append(found, words[1])
		}
	}
	return found
}

func (l *lab) pod(prefix string) string {
	l.t.Helper()
	var names []string
	l.await("one pod of "+prefix+" runs", func() bool { names = l.pods(prefix, ".metadata.name"); return len(names) == 1 })
	return names[0]
}

// awaitAttempt looks at the volume, so that no command of aloft's can have helped.
func (l *lab) awaitAttempt(attempt int) {
	l.t.Helper()
	l.await(fmt.Sprint("attempt ", attempt, " has saved its number"), func() bool {
		pods := l.pods("sum-", ".metadata.name")
		if len(pods) != 1 {
			return false
		}
		saved := testenv.Capture(l.t, l.Program("kubectl", "--kubeconfig", l.Kubeconfig, "exec", pods[0], "--", "cat", "/ckpt/numbers"))
		return len(strings.Fields(saved.Stdout)) == attempt
	})
}

func (l *lab) killServer() {
	l.Kubectl("exec", l.pod("sky-"), "--", "sh", "-c", `kill -9 $(sed 's/.*"pid": *\([0-9]*\).*/\1/' /.aloft/resident/process.json)`)
}

func (l *lab) remove(controller string) {
	l.t.Helper()
	if result := l.typing("delete\n", "down", controller); result.Code != 0 {
		l.t.Fatal(result.Output())
	}
	l.Must("volumes", "delete", "-a", "-y")
	l.awaitNothingLeft()
}

func (l *lab) awaitNothingLeft() {
	l.t.Helper()
	l.await("nothing is left", func() bool { return len(l.Leftovers()) == 0 && l.Kubectl("get", "deployments", "-o", "name") == "" })
}

// page follows the link of a dashboard command as a browser would, and then calls an operation as its page does.
func (l *lab) page(group, operation string) string {
	l.t.Helper()
	cmd := l.Command(group, "dashboard", "--no-browser")
	output, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		l.t.Fatal(err)
	}
	defer func() { _, _ = cmd.Process.Signal(os.Interrupt), cmd.Wait() }()
	link, _ := bufio.NewReader(output).ReadString('\n')
	jar, _ := cookiejar.New(nil)
	request, _ := http.NewRequestWithContext(l.t.Context(), http.MethodGet, strings.TrimSpace(link), nil)
	browser := &http.Client{Jar: jar, Timeout: time.Minute}
	response, err := browser.Do(request)
	if err != nil {
		l.t.Fatal(err)
	}
	defer response.Body.Close()
	request, _ = http.NewRequestWithContext(l.t.Context(), http.MethodPost, "http://"+request.Host+"/api/v1/"+operation, nil)
	request.Header.Set("Content-Type", "application/json")
	answer, err := browser.Do(request)
	if err != nil {
		l.t.Fatal(err)
	}
	defer answer.Body.Close()
	result, _ := io.ReadAll(answer.Body)
	return response.Status + " " + response.Request.URL.Path + "\n" + string(result)
}

func (l *lab) submitSum(attempts int) string {
	l.t.Helper()
	l.Must("volumes", "apply", "-y", "-n", "ckpt", "--type", "k8s-pvc", "--size", "1Gi")
	result := l.Run("jobs", "launch", "-y", "-d", l.Write("sum.yaml", fmt.Sprintf(summing, attempts)))
	if result.Code != 0 {
		l.t.Fatal(result.Output())
	}
	return result.Output()
}

func TestJobsOutliveTheLoginAndTheController(t *testing.T) {
	l := onTheLab(t, true, "jobs: {bucket: 's3://unused', controller: {resources: {infra: k8s, cpus: 0.2, memory: 0.3}}}")
	l.has(l.submitSum(3), "service account of its own", "jobs.bucket has no effect", "Managed Job ID: 1")
	if _, err := os.Stat(filepath.Join(l.Vars.StateDir(), "server")); err == nil {
		t.Error("a server was started on the user's machine")
	}
	l.has(l.Must("status"), jobsController, "sum")
	l.refused("reserved for a controller", "launch", "-y", "-c", jobsController, "true")
	l.refused("is a controller", "exec", jobsController, "true")
	l.refused("is a controller", "stop", "-y", jobsController)
	l.refused("is a controller", "autostop", "-y", "--down", jobsController)
	l.refused("name it alone", "down", "-y", "sky-*")
	l.refused("unfinished managed jobs", "down", "-y", "--purge", jobsController)
	l.refused("identity only on Kubernetes", "jobs", "launch", "-y", "--infra", "local", "true")
	l.refused("cannot change", "jobs", "launch", "-y", "--config", "jobs.controller.high_availability=true", "true")
	l.has(l.Must("down", "-a", "-y"), "No existing clusters")
	l.refused("in use by job 1", "volumes", "delete", "-y", "ckpt")

	l.awaitAttempt(1)
	l.Kubectl("delete", "rolebinding", "aloft")
	l.killServer()
	l.Kubectl("delete", "pod", l.pod("sum-"))
	l.awaitAttempt(2)
	l.Kubectl("create", "rolebinding", "aloft", "--role=aloft", "--serviceaccount="+l.Namespace+":aloft")

	// Another machine takes the controller up.
	l.Vars["ALOFT_HOME"], l.Vars["SKYPILOT_GLOBAL_CONFIG"] = t.TempDir(), l.Vars.ExpandHome("~/.aloft/config.yaml")
	l.Kubectl("delete", "pod", l.pod("sum-"))
	l.has(l.Must("status", "--discover"), "sky-jobs-controller")
	l.has(l.Must("jobs", "logs", "1"), "attempt 1 has begun", "sum 6")
	delete(l.Vars, "ALOFT_HOME")

	// Only the controller has the records of a job's artifacts and of its cluster.
	l.Run("jobs", "launch", "-y", "--keep-failed", "1h",
		l.Write("kept.yaml", "{name: kept, resources: {cpus: 0.1, memory: 0.1}, artifacts: clue, run: echo found >clue; exit 1}"))
	l.has(l.Must("jobs", "cp", "2:clue", ".")+l.Must("ssh", "kept-2", "cat ~/sky_workdir/clue"), "Fetched 1 file", "found")
	l.Must("jobs", "cancel", "-y", "2")

	l.await("the job's cluster has gone", func() bool { return len(l.pods("sum-", ".metadata.name")) == 0 })
	l.await("the controller asks for the word", func() bool {
		result := l.typing("yes\n", "down", "-y", jobsController)
		return result.Code != 0 && strings.Contains(result.Stdout, "erases")
	})
	l.remove(jobsController)
}

func TestHighAvailability(t *testing.T) {
	l := onTheLab(t, true, "jobs: {controller: {high_availability: true, resources: {cpus: 0.2, memory: 0.3, disk_size: 1}}}")
	l.refused("cannot honour high_availability", "jobs", "launch", "-y", "true")
	if left := l.Leftovers(); len(left) > 0 {
		t.Errorf("a refused launch left %v", left)
	}
	l.Kubectl("patch", "role", "aloft", "--type=json", "-p", `[{"op": "add", "path": "/rules/-", `+
		`"value": {"apiGroups": ["apps"], "resources": ["deployments"], "verbs": ["get", "create", "delete"]}}]`)
	l.submitSum(2)
	l.awaitAttempt(1)

	starts := func() int {
		return strings.Count(l.Kubectl("get", "events", "-o", "custom-columns=:.involvedObject.name", "--field-selector=reason=Started"), "sum-")
	}
	first, before := l.pod("sky-"), starts()
	l.Kubectl("delete", "pod", first, l.pod("sum-"))
	l.await("the next controller has relaunched the job, with no command's help", func() bool { return starts() > before })
	if l.pod("sky-") == first {
		t.Error("the controller's pod was not replaced")
	}
	l.has(l.Must("jobs", "logs", "1"), "sum 3")
	l.has(l.Must("status", "-r", jobsController), "UP")
	l.await("the job has been cleaned up", func() bool { return strings.Contains(l.typing("", "down", jobsController).Stdout, "erases") })
	l.remove(jobsController)
}

func TestServices(t *testing.T) {
	l := onTheLab(t, false, "serve: {bucket: 's3://unused', "+
		"controller: {task_logs_gc_retention_hours: 5, resources: {infra: k8s, cpus: 0.2, memory: 0.3}}}")
	l.Write("site/index.html", "from the workdir\n")
	up := []string{"serve", "up", "-y", "-n", "web", l.Write("web.yaml",
		"{workdir: site, resources: {cpus: 0.1, memory: 0.1, ports: 8080}, service: {readiness_probe: /, replicas: 1}, run: httpd -f -p 8080}")}

	// An installation that fails is finished by the next submission, and hinders nothing meanwhile.
	l.Vars["ALOFT_CONTROLLER_BINARY"] = l.Write("not-aloft", "")
	l.refused("ALOFT_CONTROLLER_BINARY", up...)
	l.has(l.Must("serve", "status"), "No existing services")
	l.Vars["ALOFT_CONTROLLER_BINARY"] = testenv.Binary(t)
	l.has(l.Run(up...).Output(), "Endpoint: http://", "serve.bucket has no effect")
	l.has(l.Kubectl("exec", l.pod("sky-"), "--", "sh", "-c", "cat /proc/[0-9]*/cmdline; true"),
		"serve.controller.task_logs_gc_retention_hours=5")
	endpoint := strings.TrimSpace(l.Must("serve", "status", "--endpoint", "web"))
	token := strings.TrimSpace(l.Must("serve", "status", "--token", "web"))
	answers := func() bool {
		fetch := l.Program("kubectl", "--kubeconfig", l.Kubeconfig, "exec", l.pod("web-"), "--", "timeout", "5", "wget", "-qO-",
			"--header", "Authorization: Bearer "+token, endpoint)
		return testenv.Capture(t, fetch).Stdout == "from the workdir\n"
	}
	l.await("the endpoint answers", answers)
	l.refused("1 service", "down", serveController)

	l.killServer()
	l.await("the endpoint answers again", answers)
	l.has(l.Must("status"), serveController, endpoint)
	l.has(l.page("serve", "services/addresses"), "200 OK /services", `"30001":"`+strings.TrimPrefix(endpoint, "http://")+`"`)

	// With its node the records are lost, but no cluster is.
	l.Kubectl("delete", "pod", l.pod("sky-"))
	l.refused("status --discover", "serve", "status")
	l.Must("status", "--discover")
	l.Must("down", "-a", "-y")
	l.awaitNothingLeft()
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	l := &lab{User: testenv.NewUser(t), t: t}
	service := l.Write("web.yaml", "{resources: {ports: 8080}, service: {readiness_probe: /}, run: 'true'}")
	for config, why := range map[string]string{
		"jobs: {controller: {resources: {infra: local}}}":                           "cannot have an identity",
		"jobs: {controller: {resources: {use_spot: true}}}":                         "use_spot",
		"jobs: {controller: {resources: {cpus: 2}, autostop: {wait_for: none}}}":    "wait_for",
		"jobs: {controller: {autostop: 5}}":                                         "jobs.controller.autostop",
		"jobs: {controller: {high_availability: true, consolidation_mode: true}}":   "jobs.controller.high_availability",
		"serve: {controller: {consolidation_mode: false, high_availability: true}}": "placing the controller",
	} {
		l.Write("~/.aloft/config.yaml", config)
		if strings.HasPrefix(config, "jobs") {
			l.refused(why, "jobs", "launch", "-y", "true")
		} else {
			l.refused(why, "serve", "up", "-y", service)
		}
	}
	l.Write("~/.aloft/config.yaml", "jobs: {controller: {resources: {cpus: 2}}}")
	l.refused("jobs.controller.resources", "api", "start", "--port", "0")
}
