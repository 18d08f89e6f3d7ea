package dashboard_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

// markup would leave an element of the class injected, if it were ever taken for more than text.
const markup = `"><img class=injected src=x onerror=alert(1)></script>&amp;`

const hostileLog = `echo '` + markup + `'
printf '\033[1;31mred\033[0m \033]8;;javascript:alert(1)\033\\link\033]8;;\033\\ \033]0;title\007\033[2J\377end\n'
printf 'step 1 of 3\rstep 3 of 3\n'
echo 'see https://runs.test/42, or https://other.test/ or javascript:runs.test'
until [ -e "$GATE" ]; do sleep 0.1; done
echo resumed
until [ -e "$GATE.2" ]; do sleep 0.1; done
seq 200000
sleep 600`

// TestOwnDashboard goes through the pages as someone with no server of their own making.
func TestOwnDashboard(t *testing.T) {
	t.Parallel()
	user := testenv.NewUser(t).WithReplicaProgram()
	user.Write("~/.aloft/config.yaml", `{allowed_clouds: [local], tools: {supply: false}, `+
		`dashboard: {external_links: [{label: '`+markup+`', regex: 'runs\.test'}]}}`)
	user.Vars["USER"] = markup + "\x1b[31m" // a cluster, a job or a service cannot be given such a name
	b := newBrowser(t)

	// What would be the browser notes its arguments, where the link must not be.
	user.Vars["BROWSER"] = user.Write("browser", "#!/bin/sh\necho \"$@\" > opened.new && mv opened.new opened\n")
	if err := os.Chmod(user.Vars["BROWSER"], 0o700); err != nil {
		t.Fatal(err)
	}
	site, _, _ := strings.Cut(user.Must("ui"), "/auth/")
	var opened []byte
	testenv.Eventually(t, patience, func() (err error) {
		opened, err = os.ReadFile(filepath.Join(user.Dir, "opened"))
		return err
	})
	if strings.Contains(string(opened), "code=") {
		t.Errorf("the link is in the browser's arguments: %s", opened)
	}
	b.open(string(opened))
	b.sees("main", "Nothing is running")

	b.step("empty pages name a command", func() {
		for key, command := range map[string]string{
			"c": "aloft launch", "j": "aloft jobs launch", "p": "aloft jobs pool", "s": "aloft serve up",
			"g": "aloft gpus", "v": "aloft volumes", "m": "aloft cost-report",
		} {
			b.press("g" + key)
			b.sees(".empty code", command)
		}
		b.open(site + "/clusters/%3Cimg%20class=injected%3E")
		b.sees("main", "<img class=injected>", "no such cluster")
		b.lacks(".injected", "")
	})

	b.step("an open page holds a call", func() {
		if held := must(b, script[int](`navigator.locks.query().then((locks) => locks.held.length)`)); held != 1 {
			t.Errorf("%d tabs keep the server up", held)
		}
		const race = `fetch('/presence').then((r) => Promise.race([r.text().then(() => true), fetch('/api/v1/health').then(() => false)]))`
		if ended := must(b, script[bool](race)); ended {
			t.Error("the call that keeps the server up has ended")
		}
	})

	// It starts now, to have samples of traffic by the time they are wanted.
	user.Must("serve", "up", "-y", "-n", "web",
		user.Write("web.yaml", "service: {replicas: 1}\nresources: {ports: 8082}\nworkdir: app\nrun: ./replica $ALOFT_SERVE_PORT"))

	gate := filepath.Join(user.Dir, "gate")
	b.step("a cluster and its log", func() {
		b.press("gc")
		user.Must("launch", "-y", "-d", "-c", "dev", "--env", "GATE="+gate, hostileLog)
		b.use("td a", "dev")
		b.sees(".who", user.Vars["USER"])
		b.sees("details", "<img class=injected")
		b.sees(".log a", markup)
		b.sees(".lines div", markup, "red link \ufffdend", "step 3 of 3", "other.test")
		b.lacks(".lines", "step 1", "\x1b", "title")
		b.await(`getComputedStyle(`+find+`).color === 'rgb(255, 138, 128)'`, ".lines span", "red")
		b.await(`[...document.querySelectorAll('.log a')].map((a) => a.href).join() === 'https://runs.test/42'`)
		b.lacks(".injected", "")
		b.lacks("button", "Stop")

		// This cuts the stream, as hiding the tab does.
		must(b, script[bool](`document.dispatchEvent(new Event('visibilitychange'))`))
		user.Write("gate", "")
		b.sees(".lines > :last-child", "resumed")
		if log := must(b, script[string](`document.querySelector('.lines').textContent`)); strings.Count(log, markup) != 1 {
			t.Errorf("after a cut the log is:\n%s", log)
		}

		user.Write("gate.2", "")
		b.sees(".lines > :last-child", "200000")
		if lines := must(b, script[int](`document.querySelectorAll('.lines div').length`)); lines > 5000 {
			t.Errorf("the page holds %d lines", lines)
		}
	})

	b.step("an update keeps focus, scroll and a dialog", func() {
		b.use("td button", "Cancel")
		must(b, script[int](`document.querySelector('.lines').scrollTop = 300`))
		user.Must("exec", "dev", "-d", "-n", "second", "true")
		b.sees("td", "second")
		b.await(`document.activeElement.matches('dialog[open] button') && document.querySelector('.lines').scrollTop === 300`)
		b.use("dialog button", "Go back")
		b.await(`document.activeElement.textContent === 'Cancel'`)
		b.sees("td", "Running")
		b.use("td button", "Cancel")
		b.use("dialog button", "Cancel the job")
		b.sees("td", "Cancelled")
	})

	b.step("other sites cannot act", func() {
		other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<!doctype html><body>") }))
		defer other.Close()
		const body = `{"request": {"clusters": ["dev"]}}`
		// Another port is the same site to a cookie, which the browser therefore sends.
		for _, origin := range []string{other.URL, strings.Replace(other.URL, "127.0.0.1", "localhost", 1)} {
			b.open(origin)
			answered := must(b, script[int](`Promise.allSettled(['cors', 'no-cors'].map((mode) =>
				fetch(%s, {method: 'POST', mode, credentials: 'include', headers: {'Content-Type': 'application/json'}, body: %s})))
				.then((all) => all.filter((r) => r.value?.ok).length)`, site+"/api/v1/clusters/down", body))
			if answered != 0 {
				t.Errorf("%s was answered", origin)
			}
			// Signing out needs no body, so only the check of the origin stands in its way.
			must(b, script[bool](`document.body.appendChild(Object.assign(document.createElement('form'), `+
				`{method: 'post', action: %s})).submit(), true`, site+"/auth/sign-out"))
			b.sees("body", "another site's page cannot")
		}
		b.open(site + "/clusters")
		b.sees("td", "dev")
		b.press("ga")
		b.sees("td", "queue/cancel")
		b.lacks("td", "clusters/down")
		b.press("gc")
		b.use("td button", "Down")
		b.use("dialog button", "Take it down")
		b.sees("main", "No clusters")
	})

	b.step("a managed job shows each attempt", func() {
		b.open(user.Must("jobs", "dashboard", "--no-browser"))
		user.Must("jobs", "launch", "-y", "-d", "-n", "train", "--env", "GATE="+gate, user.Write("job.yaml", `
resources: {job_recovery: {max_restarts_on_errors: 1}}
run: if rm "$GATE"; then echo first try; exit 7; fi; echo second try; sleep 600`))
		b.use("td a", "train")
		b.sees(".lines", "first try", "second try")
		b.await(`document.querySelector('.timeline rect.failed') && document.querySelector('.timeline rect.running')`)
		b.sees("td", "code 7")
		b.use(".heading button", "Cancel")
		b.use("dialog button", "Cancel the job")
		b.sees(".heading .status", "Cancelled")
	})

	b.step("a failed job offers its artifacts and its machines", func() {
		user.Must("jobs", "launch", "-y", "-d", user.Write("kept.yaml", `
{name: kept, artifacts: [out, absent], keep_failed: 1h,
 run: 'mkdir out; echo weights >"out/<img class=injected>"; touch out/empty; exit 1'}`))
		b.open(site + "/jobs/2")
		b.sees("td", "out/<img class=injected>", "8 B")
		b.sees(".notice", "wrote nothing at absent", "aloft ssh kept-2")
		b.lacks(".injected", "")
		must(b, script[bool](`window.saved = [], URL.createObjectURL = (blob) => (blob.text().then((text) => saved.push(text)), '#'),
			HTMLAnchorElement.prototype.click = () => {}, true`))
		b.use("td button", "Download")
		b.await(`saved[0] === 'weights\n'`)
		must(b, script[bool](`document.querySelector('[aria-label="Download empty"]').click(), true`))
		b.await(`saved[1] === ''`)
		b.use("header button", "Download all")
		b.await(`saved[2]?.includes('out/empty') && saved[2].includes('weights')`)
		b.use(".heading button", "Cancel")
		b.use("dialog button", "Cancel the job")
		b.await(`!document.querySelector('main').textContent.includes('aloft ssh')`)
	})

	b.step("a service charts its traffic", func() {
		b.press("gs")
		b.use("td a", "web")
		b.use("td button", "Replica 1")
		b.sees(".lines", "listening as")
		endpoint := must(b, script[string](`document.querySelector('.facts code').textContent`))
		testenv.Eventually(b.t, patience, func() error {
			request, _ := http.NewRequestWithContext(b.t.Context(), http.MethodGet, endpoint, nil)
			if response, err := http.DefaultClient.Do(request); err == nil {
				_ = response.Body.Close()
			}
			if rate := must(b, script[string](`document.querySelector('.chart b')?.textContent ?? '0'`)); rate == "0" {
				return fmt.Errorf("no request to %s is charted", endpoint)
			}
			return nil
		})
		b.sees(".chart .series", " ms")
	})

	b.step("a job shows how it stands against its deadline", func() {
		user.Must("jobs", "launch", "-dy", "-n", "timed", "--deadline", "3h", "--duration", "1h", "--budget", "7",
			"echo checkpoint 25% >>$ALOFT_PROGRESS_FILE; sleep 600")
		b.press("gj")
		b.sees("td", "25% · 2h", "to spare")
		b.use("td a", "timed")
		b.sees(".facts", "$7.00", "25% of 1h 0m", "Checkpointed")
		b.sees(".timeline", "Attempt 1 · owned", "Deadline:")
		user.Must("jobs", "cancel", "-y", "-n", "timed")
	})

	b.step("what was shown outlasts the server", func() {
		user.Must("serve", "down", "-y", "web")
		b.press("gj")
		b.sees("td", "Cancelled")
		user.Must("api", "stop")
		b.sees("[role=alert]", "aloft dashboard")
		b.sees("td", "Cancelled")
	})
}
