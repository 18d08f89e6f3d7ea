package upgrade_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

// work is one of each thing that outlives a command.
type work struct {
	*testenv.User
	t *testing.T
	// shared is a folder that all the nodes have, and settings is the part of a task file that gives it to them.
	shared, settings string
	endpoint         string
}

// script notes each of its runs in the shared folder, and goes on until the file "go" is there.
func (w *work) script(name string) string {
	return fmt.Sprintf("run: |\n  echo %[1]s-$SKYPILOT_NODE_RANK >>%[2]s/runs\n  echo before\n"+
		"  until [ -e %[2]s/go ]; do sleep 0.2; done\n  echo after with ${#KEY} characters\n", name, w.shared)
}

func (w *work) await(command string, pattern string) {
	w.t.Helper()
	testenv.Eventually(w.t, 3*time.Minute, func() error {
		if output := w.Run(strings.Fields(command)...).Output(); !regexp.MustCompile("(?s)" + pattern).MatchString(output) {
			return fmt.Errorf("aloft %s: want %s in:\n%s", command, pattern, output)
		}
		return nil
	})
}

func (w *work) start() {
	w.t.Cleanup(func() {
		w.Run("jobs", "cancel", "-a", "-y")
		w.Run("jobs", "pool", "down", "-a", "-y")
	})
	const secret = "secrets: {KEY: sealed}\n"
	w.Write("notes/note", "the uploaded file")
	w.Must("jobs", "pool", "apply", "-y", "-p", "workers",
		w.Write("pool.yaml", w.settings+"pool: {workers: 1}\nfile_mounts: {~/notes: notes}\n"))
	w.Must("jobs", "launch", "-y", "-d", "-n", "train", w.Write("train.yaml",
		"name: pipeline\n---\n"+w.settings+secret+w.script("managed")+"---\nworkdir: notes\nrun: cat note\n"))
	w.Must("jobs", "launch", "-y", "-d", "-p", "workers", w.Write("pooled.yaml", secret+w.script("pooled")))
	w.Must("jobs", "launch", "-y", "-d", "-p", "workers", "cat ~/notes/note")
	w.Must("launch", "-y", "-d", "-c", "dev", w.Write("dev.yaml", w.settings+secret+"num_nodes: 2\n"+w.script("cluster")))
	for _, log := range []string{"logs dev 1", "jobs logs 1", "jobs logs 2"} {
		w.await(log+" --no-follow", `\) before`)
	}
}

func (w *work) startService() {
	w.WithReplicaProgram()
	service := w.Write("web.yaml",
		"service: {replicas: 1}\nresources: {ports: 8081}\nworkdir: app\nenvs: {VERSION: A}\nrun: ./replica $ALOFT_SERVE_PORT\n")
	testenv.WithSpareEndpointPort(w.t.Context(), func() { w.Must("serve", "up", "-y", "-n", "web", service) })
	w.await("serve status web", `web +1 +\S+ +READY`)
	w.endpoint = strings.TrimSpace(w.Must("serve", "status", "web", "--endpoint"))
}

// variables lists those that aloft gives a job.
func (w *work) variables() names {
	all := names{}
	for _, name := range regexp.MustCompile(`\b(SKY|ALOFT)\w+=`).FindAllString(w.Must("exec", "dev", "env"), -1) {
		all[strings.TrimSuffix(name, "=")] = true
	}
	return all
}

// answer is the outcome of one request to the service.
type answer struct {
	sent, came time.Time
	text       string
}

// underLoad returns the answers that the service gave while something else was done.
func (w *work) underLoad(meanwhile func()) (answers []answer) {
	ctx, stop := context.WithCancel(w.t.Context())
	var mu sync.Mutex
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	for range 3 {
		clients.Go(func() {
			client := &http.Client{Transport: &http.Transport{}, Timeout: time.Minute}
			defer client.CloseIdleConnections()
			for ctx.Err() == nil {
				a := answer{sent: time.Now(), text: ask(client, w.endpoint+"/?pause=50ms")}
				a.came = time.Now()
				mu.Lock()
				answers = append(answers, a)
				mu.Unlock()
				time.Sleep(20 * time.Millisecond)
			}
		})
	}
	meanwhile()
	stop()
	clients.Wait()
	return answers
}

func ask(client *http.Client, url string) string {
	request, _ := http.NewRequestWithContext(context.Background(), http.MethodGet, url, nil) // the URL is the test's own
	response, err := client.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return string(text)
}

// swap runs an upgrade under load, and then what follows it. Requests may fail only from the upgrade's start until the service is back.
func (w *work) swap(upgrade, afterwards func()) {
	const firstReplica = "A 1"
	var began, back time.Time
	answers := w.underLoad(func() {
		time.Sleep(200 * time.Millisecond)
		began = time.Now()
		upgrade()
		testenv.Eventually(w.t, time.Minute, func() error {
			// Once the new server listens, it must hold a request until it has found the replica.
			if text := ask(http.DefaultClient, w.endpoint); strings.Contains(text, "connection refused") {
				return fmt.Errorf("the service is not back: %s", text)
			} else if text != firstReplica {
				w.t.Errorf("the new server's first answer is %q", text)
			}
			return nil
		})
		back = time.Now()
		afterwards()
	})
	var sinceBack int
	for _, a := range answers {
		if a.sent.After(back) {
			sinceBack++
		}
		if a.text != firstReplica && (a.came.Before(began) || a.sent.After(back)) {
			w.t.Fatalf("%s after the upgrade began, a request got %q", a.sent.Sub(began), a.text)
		}
	}
	if sinceBack == 0 {
		w.t.Error("no request followed the upgrade")
	}
	w.t.Logf("the service was away for at most %s", back.Sub(began))
}

// finish lets the jobs end, and checks that each ran once, and that what the release stored can still make new machines.
func (w *work) finish() {
	w.Must("exec", "dev", "touch "+w.shared+"/go")
	for _, log := range []string{"logs dev 1", "jobs logs 1", "jobs logs 2"} {
		output := w.Must(strings.Fields(log)...)
		testenv.Match(w.t, output, `\) before\n.*\) after with 6 characters\n`, `!after.*before`, `!recovered`)
	}
	testenv.Match(w.t, w.Must("jobs", "logs", "1", "1"), "the uploaded file")
	testenv.Match(w.t, w.Must("jobs", "logs", "3"), "the uploaded file")
	testenv.Match(w.t, w.Must("exec", "dev", "echo $(sort "+w.shared+"/runs)"), `\) cluster-0 cluster-1 managed-0 pooled-0$`)
	w.Must("jobs", "pool", "apply", "-y", "-p", "workers", "--workers", "2")
	w.await("jobs pool status workers", `2/2`)
}

var listings = []string{
	"status", "status -v", "queue dev", "jobs queue", "jobs queue -v", "jobs pool status", "cost-report", "check",
	"validate dev.yaml",
}

func TestOneUsersWorkCarriesOn(t *testing.T) {
	t.Parallel()
	u := testenv.NewUser(t)
	u.Write("~/.aloft/config.yaml", "allowed_clouds: [local]\ntools: {supply: false}\n")
	upgrade := installRelease(t, u)
	t.Cleanup(func() { u.Run("api", "stop") })
	w := &work{User: u, t: t, shared: t.TempDir()}
	w.start()
	fields, variables := printed(t, u, listings...), w.variables()
	upgrade() // while the release's private server runs
	awaitKept(t, "JSON fields", fields, func() names { return printed(t, u, listings...) })
	expectKept(t, "jobs' variables", variables, w.variables())
	u.Must("api", "rotate-key")
	w.finish()
}

func TestATeamsWorkCarriesOn(t *testing.T) {
	t.Parallel()
	lab := testenv.Kubernetes(t)
	t.Cleanup(func() {
		if left := lab.Leftovers(); len(left) > 0 {
			t.Errorf("left behind: %v", left)
		}
	})
	oldKey, newKey := strings.Repeat("o", 32), strings.Repeat("n", 32)
	database := testenv.Postgres(t)(t)
	sh, _, _ := testenv.Images()
	admin := lab.NewUser(sh)
	admin.Vars["SKYPILOT_DB_CONNECTION_URI"], admin.Vars["ALOFT_SECRET_KEY"] = database, oldKey
	upgradeServer := installRelease(t, admin)
	// On an address of its own, no other test's service can take the endpoint's port while the server is away.
	server := admin.StartAPIServer("--host", fmt.Sprintf("127.24.%d.%d", os.Getpid()>>8&0xff, os.Getpid()&0xff))
	server.Token = strings.TrimSpace(admin.Must("api", "tokens", "create")) // the one that it starts with ends with it
	address, _ := url.Parse(server.Endpoint)
	restart := func() {
		admin.Must("api", "stop")
		admin.Must("api", "start", "--host", address.Hostname(), "--port", address.Port(), "--grace", "1s")
	}
	t.Cleanup(func() { admin.Run("down", "-u", "-y"); admin.Run("volumes", "delete", "-y", "shared") })

	ann := server.NewMember("ann", "user")
	upgradeClient := installRelease(t, ann)
	ann.Must("volumes", "apply", "-y",
		ann.Write("volume.yaml", "{name: shared, type: k8s-pvc, size: 1Gi, config: {access_mode: ReadWriteMany}}"))
	w := &work{User: ann, t: t, shared: "/shared", settings: "volumes: {/shared: shared}\n"}
	w.startService()
	w.start()
	ofTeams := append([]string{
		"serve status", "volumes ls", "gpus list", "api info", "api status -a", "api tokens", "workspace info",
	}, listings...)
	ofAdmins := []string{"api users", "api audit"}
	fields, adminsFields, routes := printed(t, ann, ofTeams...), printed(t, admin, ofAdmins...), served(t, server)
	printedForAnn := func() names { return printed(t, ann, ofTeams...) }

	w.swap(func() {
		upgradeServer()
		admin.Vars["ALOFT_SECRET_KEY"], admin.Vars["ALOFT_PREVIOUS_SECRET_KEY"] = newKey, oldKey
		restart()
	}, func() {
		awaitKept(t, "JSON fields of the release's client", fields, printedForAnn)
		testenv.Match(t, ann.Must("exec", "dev", "--workdir", "notes", "cat note"), "the uploaded file")
		awaitKept(t, "routes, their fields and the metrics", routes, func() names { return served(t, server) })
		upgradeClient()
		awaitKept(t, "JSON fields", fields, printedForAnn)
		expectKept(t, "JSON fields for admins", adminsFields, printed(t, admin, ofAdmins...))
		admin.Must("api", "rotate-key")
	})
	w.swap(func() {
		delete(admin.Vars, "ALOFT_PREVIOUS_SECRET_KEY")
		restart()
	}, w.finish)
}
