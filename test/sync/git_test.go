// Package sync_test checks file sync and git workdirs through the real binary.
package sync_test

import (
	"io/fs"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/testenv/sshhost"
)

func shell(t *testing.T, user *testenv.User, script string) string {
	t.Helper()
	result := testenv.Capture(t, user.Program("sh", "-ec", script))
	if result.Code != 0 {
		t.Fatalf("%s: %s", script, result.Output())
	}
	return strings.TrimSpace(result.Stdout)
}

func wantIn(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("want %q in:\n%s", want, text)
		}
	}
}

func wantFailure(t *testing.T, result testenv.Result, wanted ...string) {
	t.Helper()
	wantIn(t, strings.Join(strings.Fields(result.Stderr), " "), wanted...)
	if result.Code == 0 {
		t.Errorf("the command succeeded:\n%s", result.Output())
	}
}

// serveGit serves the repositories in a folder with git's own backend, to those who have the token.
func serveGit(t *testing.T, root, token string) string {
	git, _ := exec.LookPath("git")
	backend := &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1"}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != token {
			w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
			http.Error(w, "no", http.StatusUnauthorized)
			return
		}
		backend.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestPrivateRepositoryOverHTTP(t *testing.T) {
	t.Parallel()
	testenv.NeedPrograms(t, "git")
	const token = "tok-$(false)'7f3a9c"
	user := testenv.NewUser(t)
	trace := filepath.Join(t.TempDir(), "trace")
	user.Vars["ALOFT_CACHE_DIR"], user.Vars["GIT_TRACE"] = filepath.Join(user.Home, "cache"), trace
	user.Write("~/.gitconfig", "[user]\nname = tester\nemail = tester@example.com\n[credential]\nhelper = store\n")
	first := shell(t, user, `git init -q -b trunk app; git init -q other; git -C other commit -q --allow-empty -m other; cd app
mkdir old; echo one >version; echo x >old/module.py; git add .; git commit -qm one; git tag v1; git rev-parse HEAD`)
	server := serveGit(t, user.Dir, token)
	launch := []string{"launch", "-y", "-c", "dev", "--infra", "local", "--num-nodes", "2", "--git-url", server + "/app"}

	wantFailure(t, user.Run(append(launch, "true")...), "set GIT_TOKEN")
	user.Vars["GIT_TOKEN"] = token
	wantFailure(t, user.Run(append(launch, "--git-ref", "nope", "true")...), `no branch, tag or commit "nope"`)
	withPassword := user.Run("launch", "-y", "--infra", "local", "--git-url", strings.Replace(server, "//", "//me:hunter2@", 1)+"/app", "true")
	wantFailure(t, withPassword, "holds credentials")
	if strings.Contains(withPassword.Output(), "hunter2") {
		t.Errorf("the password was shown:\n%s", withPassword.Output())
	}
	wantIn(t, user.Must("status"), "No existing clusters")

	const report = `echo "$SKYPILOT_NODE_RANK:" $(cat version) $(ls) "[$(git status --short --branch -uno)] ` +
		`$GIT_BRANCH,$GIT_TAG,$GIT_COMMIT_HASH,${#GIT_TOKEN}"`
	wantIn(t, user.Must(append(launch, "echo $GIT_URL; touch output; git fsck && ! grep -F /cache/ .git/config && "+report)...),
		server+"/app\n", "1: one old output version [## trunk...origin/trunk] ,,,19")

	shell(t, user, `cd app; git rm -rq old; echo two >version; git commit -qam two`)
	at := func(ref string) string {
		return user.Must("exec", "dev", "--num-nodes", "2", "--git-url", server+"/app", "--git-ref", ref, report+"; echo edited >version")
	}
	wantIn(t, at("trunk"), "0: two output version [## trunk...origin/trunk] trunk,,,19", "1: two output version [")
	wantIn(t, at("v1"), "1: one old output version [## HEAD (no branch)] ,v1,,19")
	wantIn(t, at(first[:10]), "1: one old output version [## HEAD (no branch)] ,,"+first[:10])

	wantFailure(t, user.Run("exec", "dev", "--git-url", server+"/other", "true"), "holds a clone of 127.0.0.1/app", "another cluster")
	wantIn(t, user.Must("ssh", "dev", "cat ~/sky_workdir/version"), "edited")

	// The trace has the arguments of all that git ran. The home folder has the records, the cache and the nodes.
	for _, root := range []string{trace, user.Home} {
		_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				if text, _ := os.ReadFile(path); strings.Contains(string(text), "7f3a9c") {
					t.Errorf("the token is in %s", path)
				}
			}
			return nil
		})
	}
}

func TestPrivateRepositoryOverSSH(t *testing.T) {
	t.Parallel()
	testenv.NeedPrograms(t, "git")
	network := sshhost.NewNetwork(t)
	host := network.AddHost(sshhost.Options{})
	host.Must(`cd /home/` + sshhost.Login + `; git init -q app; cd app; echo by ssh >file; git add .
git -c user.name=tester -c user.email=tester@example.com commit -qm one; chown -R ` + sshhost.Login + ` .`)
	user := testenv.NewUser(t)
	config := network.Admit(user)
	shell(t, user, "sed -i 's|IdentityFile .*|IdentityFile none|' "+config)
	user.Vars["ALOFT_CACHE_DIR"], user.Vars["GIT_SSH_COMMAND"] = t.TempDir(), "ssh -F "+config
	user.Write("task.yaml", "workdir: {url: '"+sshhost.Login+"@"+host.Name+":app'}\n"+
		"run: cat file; echo \"$GIT_SSH_KEY\" | grep -c 'PRIVATE KEY'\n")
	launch := []string{"launch", "-y", "-c", "dev", "--infra", "local", "task.yaml"}

	wantFailure(t, user.Run(launch...), "Permission denied", "GIT_SSH_KEY_PATH")
	user.Vars["GIT_SSH_KEY_PATH"] = "~/my key"
	wantFailure(t, user.Run(launch...), "GIT_SSH_KEY_PATH must name a private key")
	shell(t, user, "cp -p "+network.Key+" ~/'my key'")
	wantIn(t, user.Must(launch...), ") by ssh\n", ") 2\n")
}

func TestResyncKeepsWhatNodesAddedToGit(t *testing.T) {
	t.Parallel()
	testenv.NeedPrograms(t, "git")
	user := testenv.NewUser(t)
	user.Vars["ALOFT_CACHE_DIR"], user.Vars["GIT_TOKEN"] = filepath.Join(user.Home, "cache"), "token"
	user.Write("~/.gitconfig", "[user]\nname = tester\nemail = tester@example.com\n")
	shell(t, user, `git init -q -b trunk app; cd app; echo one >version; git add .; git commit -qm one`)
	url := serveGit(t, user.Dir, "token") + "/app"
	user.Must("launch", "-y", "-c", "dev", "--infra", "local", "--num-nodes", "2", "--git-url", url, `set -e
git config user.name node$SKYPILOT_NODE_RANK; git config user.email node@example.com; git remote add fork /fork
git checkout -qb feat2; git commit -q --allow-empty -m work$SKYPILOT_NODE_RANK; echo edit >version; git stash -q; git gc -q
git checkout -q trunk; git commit -q --allow-empty -m ahead; git branch wip; mkdir -p .git/hooks; echo hook >.git/hooks/mine`)

	// The cached clone packs its refs too.
	shell(t, user, `cd app; echo two >version; git commit -qam two; git tag v2; git branch next; git branch wip/x
cd "$ALOFT_CACHE_DIR"/git/*/; git fetch -q "$OLDPWD" tag v2; git gc -q`)
	const report = `git fsck && echo $(git config user.name) $(git log -1 --format=%s feat2) $(git log -1 --format=%s trunk) $(git remote) \
$(git stash list | wc -l) $(git reflog feat2 | wc -l) $(cat .git/hooks/mine version) $(git tag) $(git status --short --branch)`
	at := func(ref string) []string {
		return []string{"exec", "dev", "--num-nodes", "2", "--git-url", url, "--git-ref", ref, report}
	}
	const kept = " fork origin 1 2 hook two v2 ## "
	wantIn(t, user.Must(at("next")...), "node0 work0 ahead"+kept+"next...origin/next\n", "node1 work1 ahead"+kept+"next...origin/next\n")
	wantIn(t, user.Must(at("trunk")...), "node0 work0 two"+kept+"trunk...origin/trunk\n", "node1 work1 two"+kept+"trunk...origin/trunk\n")
	wantFailure(t, user.Run(at("wip/x")...), "refs/heads/wip", "work done on the node")
}
