// Package gitrepo fetches git workdirs into aloft's cache on the client. The
// checkout is then synced like any folder, so a node needs no git, network or credentials.
package gitrepo

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/filelock"
)

// Revision is a commit that has been fetched.
type Revision struct {
	Commit string
	// Env and Secrets are the variables that tell a task about its repository.
	Env, Secrets map[string]string

	git    runner
	branch string // empty for a tag or a commit
}

// Fetch brings the cached clone of a repository up to date, and finds a branch,
// tag or commit in it, or the default branch. The credentials are GIT_TOKEN and
// GIT_SSH_KEY_PATH among the variables, and otherwise whatever git is set up to use.
func Fetch(ctx context.Context, address, ref string, vars environ.Vars) (*Revision, error) {
	if err := checkAddress(address); err != nil {
		return nil, err
	}
	rev := &Revision{Env: map[string]string{"GIT_URL": address}}
	vars, err := rev.takeCredentials(address, vars)
	if err != nil {
		return nil, err
	}
	dir, err := filepath.Abs(filepath.Join(vars.CacheDir(), "git", fmt.Sprintf("%.10x", sha256.Sum256([]byte(address)))))
	if err != nil {
		return nil, err
	}
	rev.git = newRunner(dir, address, vars)
	lock, err := rev.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if err := rev.prepare(ctx, address); err != nil {
		return nil, err
	}
	const branches, tags = "+refs/heads/*:refs/remotes/origin/*", "+refs/tags/*:refs/tags/*"
	if _, err := rev.git.run(ctx, "fetch", "--quiet", "--force", "--prune", "origin", branches, tags); err != nil {
		return nil, fmt.Errorf("fetching %s: %w\n%s", address, err, accessAdvice(address))
	}
	if ref == "" {
		err = rev.findDefault(ctx)
	} else {
		err = rev.find(ctx, ref)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", address, err)
	}
	return rev, nil
}

// takeCredentials passes on to the task only what the user named, never a key that ssh found by itself.
func (r *Revision) takeCredentials(address string, vars environ.Vars) (environ.Vars, error) {
	token, keyPath := strings.TrimSpace(vars["GIT_TOKEN"]), vars["GIT_SSH_KEY_PATH"]
	if isHTTP(address) && token != "" {
		r.Secrets = map[string]string{"GIT_TOKEN": token}
	}
	if !isHTTP(address) && keyPath != "" {
		keyPath, _ = filepath.Abs(vars.ExpandHome(keyPath)) // reading it reports a failure
		key, err := os.ReadFile(keyPath)
		if err != nil {
			return nil, fmt.Errorf("GIT_SSH_KEY_PATH must name a private key: %w", err)
		}
		r.Secrets = map[string]string{"GIT_SSH_KEY": string(key)}
	}
	return vars.With(environ.Vars{"GIT_TOKEN": token, "GIT_SSH_KEY_PATH": keyPath}), nil
}

func accessAdvice(address string) string {
	if isHTTP(address) {
		return "Check the URL. For a private repository, set GIT_TOKEN to a token that can read it."
	}
	return "Check that `git ls-remote` reaches it without asking anything: " +
		"add the key to ssh-agent or set GIT_SSH_KEY_PATH, and accept the host's key."
}

// lock admits one process to the clone.
func (r *Revision) lock(ctx context.Context) (io.Closer, error) {
	ctx, cancel := context.WithTimeout(ctx, gitTimeout)
	defer cancel()
	if err := errors.Join(os.MkdirAll(filepath.Dir(r.git.dir), 0o700), os.MkdirAll(r.git.dir, 0o755)); err != nil {
		return nil, fmt.Errorf("making the cache of git workdirs: %w", err)
	}
	lock, err := filelock.Acquire(ctx, r.git.dir+".lock")
	if err != nil {
		return nil, fmt.Errorf("waiting for the clone in %s: %w", r.git.dir, err)
	}
	return lock, nil
}

func (r *Revision) prepare(ctx context.Context, address string) error {
	if origin, _ := Origin(r.git.dir); origin != "" {
		return nil
	}
	_, err := r.git.run(ctx, "init", "--quiet", "--template=")
	if err == nil {
		_, err = r.git.run(ctx, "remote", "add", "origin", address)
	}
	return err
}

func (r *Revision) findDefault(ctx context.Context) error {
	out, err := r.git.run(ctx, "ls-remote", "--symref", "origin", "HEAD")
	if err != nil {
		return err
	}
	head, _, _ := strings.Cut(out, "\t")
	r.branch = strings.TrimPrefix(head, "ref: refs/heads/")
	if !r.resolve(ctx, "refs/remotes/origin/"+r.branch) {
		return errors.New("the repository has no default branch; name a branch with `ref` or --git-ref")
	}
	return nil
}

func (r *Revision) find(ctx context.Context, ref string) error {
	isName := !strings.ContainsAny(ref, "~^:") && !strings.Contains(ref, "@{") && ref != "HEAD"
	isHash := strings.Trim(strings.ToLower(ref), "0123456789abcdef") == ""
	switch {
	case isName && r.resolve(ctx, "refs/remotes/origin/"+ref):
		r.Env["GIT_BRANCH"], r.branch = ref, ref
	case isName && r.resolve(ctx, "refs/tags/"+ref):
		r.Env["GIT_TAG"] = ref
	case isHash && (r.resolve(ctx, ref) || r.fetchCommit(ctx, ref)):
		r.Env["GIT_COMMIT_HASH"] = ref
	case ctx.Err() != nil:
		return context.Cause(ctx)
	default:
		return fmt.Errorf("there is no branch, tag or commit %q; push it, or correct `ref` or --git-ref", ref)
	}
	return nil
}

func (r *Revision) resolve(ctx context.Context, name string) bool {
	var err error
	r.Commit, err = r.git.run(ctx, "rev-parse", "--verify", "--quiet", name+"^{commit}")
	return err == nil
}

// fetchCommit asks for one that is on no branch, such as that of a pull request.
func (r *Revision) fetchCommit(ctx context.Context, hash string) bool {
	_, err := r.git.run(ctx, "fetch", "--quiet", "origin", hash)
	return err == nil && r.resolve(ctx, hash)
}

// Use checks the revision out, and keeps the folder as it is until use returns.
func (r *Revision) Use(ctx context.Context, use func(folder string) error) error {
	lock, err := r.lock(ctx)
	if err != nil {
		return err
	}
	defer lock.Close()
	steps := [][]string{{"checkout", "--quiet", "--force", "--detach", r.Commit}}
	// A branch of an earlier checkout could stand in the way, as a does of a/b.
	earlier, err := r.git.run(ctx, "for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads")
	if earlier != "" && earlier != r.branch {
		steps = append(steps, append([]string{"branch", "--quiet", "-D", "--"}, strings.Fields(earlier)...))
	}
	if r.branch != "" {
		steps = append(steps,
			[]string{"checkout", "--quiet", "-B", r.branch},
			[]string{"config", "branch." + r.branch + ".remote", "origin"},
			[]string{"config", "branch." + r.branch + ".merge", "refs/heads/" + r.branch})
	}
	for _, step := range append(steps, []string{"clean", "--quiet", "-ffdx"}) {
		if err == nil {
			_, err = r.git.run(ctx, step...)
		}
	}
	if err != nil {
		//nolint:revive,staticcheck // advice follows git's own lines
		return fmt.Errorf("checking out %.12s: %w\nIf the cached clone is damaged, delete %s.", r.Commit, err, r.git.dir)
	}
	if err := errors.Join(r.loosenRefs(), offerConfig(r.git.dir)); err != nil {
		return fmt.Errorf("preparing the clone in %s: %w", r.git.dir, err)
	}
	return use(r.git.dir)
}
