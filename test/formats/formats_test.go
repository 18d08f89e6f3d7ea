// Package formats_test opens the state that released versions wrote. Each folder of testdata is
// one format's, and is never changed. `go test ./test/formats -freeze NAME` adds this version's.
package formats_test

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

var freeze = flag.String("freeze", "", "write this version's state to testdata/`NAME`")

// newOwner is the user of every fixture, with the state in PostgreSQL if a URL is given.
func newOwner(t *testing.T, url string) *testenv.User {
	u := testenv.NewUser(t)
	u.Vars["SKYPILOT_USER_ID"] = "0123abcd"
	u.Write("~/.aloft/config.yaml", "allowed_clouds: [local]\njobs: {controller: {task_logs_gc_retention_hours: -1}}\n")
	if url != "" {
		u.Vars["SKYPILOT_DB_CONNECTION_URI"], u.Vars["ALOFT_SECRET_KEY"] = url, strings.Repeat("fixture-", 4)
	}
	return u
}

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func postgres(t *testing.T, u *testenv.User, program string, args ...string) string {
	result := testenv.Capture(t, u.Program(testenv.Server(t, "pg", program), args...))
	if result.Code != 0 {
		t.Fatal(result.Output())
	}
	return result.Stdout
}

func TestFreeze(t *testing.T) {
	if *freeze == "" {
		t.Skip("pass -freeze NAME")
	}
	dir := filepath.Join("testdata", *freeze)
	check(t, os.MkdirAll("testdata", 0o755), os.Mkdir(dir, 0o755), os.Mkdir(filepath.Join(dir, "home"), 0o755))
	for name, url := range map[string]string{"sqlite": "", "postgresql": testenv.Postgres(t)(t)} {
		u := newOwner(t, url)
		token := fillState(u)
		check(t, os.WriteFile(filepath.Join(dir, name+".token"), []byte(token), 0o644))
		if url != "" {
			check(t, os.WriteFile(filepath.Join(dir, "postgresql.sql"), []byte(postgres(t, u, "pg_dump", "--no-owner", url)), 0o644))
		} else {
			u.Must("api", "logout")
			u.Must("status") // the last one to close the database folds its log into it
			for _, file := range []string{"state.db", "secret.key"} {
				text, err := os.ReadFile(filepath.Join(u.Vars.StateDir(), file))
				check(t, err, os.WriteFile(filepath.Join(dir, "home", file), text, 0o644))
			}
			check(t, os.CopyFS(filepath.Join(dir, "home", "blobs"), os.DirFS(filepath.Join(u.Vars.StateDir(), "blobs"))))
		}
		u.StartAPIServer("--single-user")
		u.Must("jobs", "cancel", "-a", "-y")
		u.Must("jobs", "pool", "down", "-y", "workers")
	}
}

// fillState leaves one of each kind of record that needs no infrastructure, and returns a member's token.
func fillState(u *testenv.User) string {
	u.StartAPIServer()
	u.Must("api", "users", "add", "reader", "--role", "viewer")
	token := u.Must("api", "tokens", "create", "--user", "reader", "--label", "kept", "--expires", "never")
	u.Must("api", "stop")

	u.StartAPIServer("--single-user")
	u.Must("launch", "-y", "-c", "removed", "true")
	u.Must("down", "-y", "removed")
	u.Must("launch", "-y", "-c", "kept", "--num-nodes", "2", "--cpus", "1", "--secret", "KEY=sealed", "true")
	u.Must("jobs", "launch", "-y", "-n", "passed", "echo the stored log")
	u.Run("jobs", "launch", "-y", "-n", "failed", "exit 3")
	u.Write("notes/note", "the uploaded file")
	u.Must("jobs", "pool", "apply", "-y", "-p", "workers",
		u.Write("pool.yaml", "pool: {min_workers: 0, max_workers: 2}\nfile_mounts: {~/notes: notes}\nsetup: echo ready\n"))
	u.Must("jobs", "launch", "-y", "-d", "-n", "swept", "--sweep", "LR=1,2", "--budget", "5", u.Write("sweep.yaml",
		"workdir: notes\nenvs: {LR: 0}\nartifacts: result\nrun: echo $LR of $(cat note) >result; [ $LR = 1 ]\n"))
	u.Run("jobs", "wait")
	// However old the fixture gets, no time that it has missed starts a run.
	u.Must("jobs", "launch", "-y", "-d", "-n", "leap", u.Write("leap.yaml", "schedule: {cron: 0 0 29 2 *, if_missed: skip}\nrun: date\n"))
	u.Must("jobs", "launch", "-y", "-d", "-n", "timely", "--deadline", "48h", "--duration", "1h", "true")
	u.Must("jobs", "wait")
	u.Must("api", "stop")
	return token
}

func TestEveryReleasedStateOpens(t *testing.T) {
	versions, _ := filepath.Glob("testdata/*")
	if len(versions) == 0 {
		t.Fatal("there is no fixture")
	}
	for _, dir := range versions {
		dir, _ = filepath.Abs(dir)
		t.Run(filepath.Base(dir)+"/sqlite", func(t *testing.T) {
			t.Parallel()
			u := newOwner(t, "")
			check(t, os.CopyFS(u.Vars.StateDir(), os.DirFS(filepath.Join(dir, "home"))))
			expectAllOfIt(t, u, dir, "sqlite")
		})
		t.Run(filepath.Base(dir)+"/postgresql", func(t *testing.T) {
			t.Parallel()
			url := testenv.Postgres(t)(t)
			u := newOwner(t, url)
			postgres(t, u, "psql", "--set", "ON_ERROR_STOP=1", "--file", filepath.Join(dir, "postgresql.sql"), url)
			expectAllOfIt(t, u, dir, "postgresql")
		})
	}
}

func expect(t *testing.T, u *testenv.User, command, pattern string) {
	t.Helper()
	if output := u.Run(strings.Fields(command)...).Output(); !regexp.MustCompile(pattern).MatchString(output) {
		t.Errorf("aloft %s: want %s in:\n%s", command, pattern, output)
	}
}

func expectAllOfIt(t *testing.T, u *testenv.User, dir, database string) {
	server := u.StartAPIServer()
	token, err := os.ReadFile(filepath.Join(dir, database+".token"))
	check(t, err)
	reader := testenv.NewUser(t)
	reader.Must("api", "login", "--endpoint", server.Endpoint, "--token", strings.TrimSpace(string(token)))
	expect(t, reader, "api info", `reader.*viewer`)
	expect(t, u, "api tokens -u", `reader.*kept`)
	u.Must("api", "stop")

	u.StartAPIServer("--single-user")
	expect(t, u, "status --no-show-pools", `kept .* 2x`)
	expect(t, u, "cost-report --days 0 --all", `(?m)^removed `)
	expect(t, u, "jobs queue --all", `failed .* FAILED.*\n.* passed .* SUCCEEDED`)
	expect(t, u, "jobs logs 1", `the stored log`)
	expect(t, u, "jobs pool status", `(?m)^workers +1 `)
	// A new version is made from the sealed one.
	u.Must("jobs", "pool", "apply", "-y", "-p", "workers", "--workers", "1")
	if filepath.Base(dir) == "1" {
		expect(t, u, "jobs launch -y echo new", `Job ID: 3`)
	} else {
		expectWhatTheSecondFormatAdded(t, u)
	}
	u.Must("jobs", "pool", "down", "-y", "workers")
	u.Must("down", "-y", "kept")
}

func expectWhatTheSecondFormatAdded(t *testing.T, u *testenv.User) {
	expect(t, u, "jobs queue --all", `timely .* SUCCEEDED.*\n.* leap .* PENDING`)
	expect(t, u, "jobs queue --all -o json", `(?s)"deadline".*"cron": *"0 0 29 2 \*".*"LR": *"2"`)
	expect(t, u, "jobs launch -y -p workers cat ~/notes/note", `(?s)ID: 7\n.*the uploaded file`)
	for job, want := range map[string]string{"3": "1 of the uploaded file\n", "4": "2 of the uploaded file\n"} {
		u.Must("jobs", "cp", job+":result", "result"+job)
		if got, err := os.ReadFile(filepath.Join(u.Dir, "result"+job)); string(got) != want {
			t.Errorf("the artifact of job %s is %q, want %q (%v)", job, got, want, err)
		}
	}
	u.Must("jobs", "cancel", "-y", "-n", "leap")
}

// The first release wrote testdata/1/uploads, which has a pool with a workdir and a job with a long log.
func TestUploadsAndLogsOfTheFirstFormatLeaveTheDatabase(t *testing.T) {
	t.Parallel()
	u := newOwner(t, "")
	check(t, os.CopyFS(u.Vars.StateDir(), os.DirFS("testdata/1/uploads")))
	u.StartAPIServer("--single-user")
	testenv.Eventually(t, time.Minute, func() error {
		// These are the files' contents, their listing and the log.
		if chunks, _ := filepath.Glob(filepath.Join(u.Vars.StateDir(), "blobs", strings.Repeat("?", 64))); len(chunks) < 3 {
			return fmt.Errorf("only %d chunks have been saved", len(chunks))
		}
		return nil
	})
	if log := u.Must("jobs", "logs", "1", "--tail", "0"); strings.Count(log, "(sky-cmd, pid=") != 10_000 {
		t.Errorf("the log of 10,000 lines has %d bytes", len(log))
	}
	u.Must("jobs", "pool", "apply", "-y", "-p", "workers", "--workers", "1")
	output := u.Must("jobs", "launch", "-y", "--pool", "workers", "cat ~/note; seq 50000 | cmp - ~/numbers")
	if !strings.Contains(output, "the uploaded file") {
		t.Errorf("the worker lacks the pool's files:\n%s", output)
	}
	u.Must("jobs", "pool", "down", "-y", "workers")
}
