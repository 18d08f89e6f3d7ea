package workdirs

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/aloft-run/aloft/internal/base/shellquote"
	"github.com/aloft-run/aloft/internal/wire"
)

// A job that names ~/sky_workdir means its own files, and would silently get the worker's. An unprivileged
// node cannot mount the job's folder at that path, so the path is replaced wherever the job would read it.

const sharedName = "/sky_workdir"

// replacer returns a function that puts a job's folder in the place of the home's sky_workdir, and of no other.
func (f *Folders) replacer(folder string) func(string) string {
	home := `((?:^|[^\w./-])` + regexp.QuoteMeta(f.Home) + `|~|\$HOME"?|\$\{HOME\}"?|\$\(HOME\))`
	path := regexp.MustCompile(home + sharedName + `($|[^\w.-])`)
	fromHome, _ := filepath.Rel(f.Home, folder) // both are absolute
	return func(text string) string {
		for range 2 { // a match takes the character that the next may need, as in a list of paths
			text = path.ReplaceAllString(text, "${1}/"+fromHome+"${2}")
		}
		return text
	}
}

// redirectFiles replaces the path in the folder's small text files, which are the job's own copies.
func (f *Folders) redirectFiles(folder string) error {
	replace := f.replacer(folder)
	return filepath.Walk(folder, func(path string, info fs.FileInfo, err error) error {
		switch {
		case err != nil:
			return err
		case info.IsDir() && info.Name() == ".git":
			return filepath.SkipDir
		case !info.Mode().IsRegular() || info.Size() > smallFile:
			return nil
		}
		text, err := os.ReadFile(path)
		if err != nil || !bytes.Contains(text, []byte(sharedName)) || bytes.IndexByte(text, 0) >= 0 {
			return err
		}
		if err := os.Remove(path); err != nil { // it may be read-only
			return err
		}
		return os.WriteFile(path, []byte(replace(string(text))), info.Mode().Perm())
	})
}

// redirectExports is for bash, and replaces $1 with $2 in the variables that ~/.bashrc has exported.
const redirectExports = `for aloft_name in $(compgen -e); do aloft_value=${!aloft_name}:; ` +
	`aloft_value=${aloft_value//"$1/"/"$2/"}; aloft_value=${aloft_value//"$1:"/"$2:"}; ` +
	`[ "$aloft_value" = "${!aloft_name}:" ] || export "$aloft_name=${aloft_value%:}"; done; unset aloft_name aloft_value`

// Redirect makes a script run in its own folder. What it adds stands on the script's first line, so that line numbers hold.
func (f *Folders) Redirect(spec wire.ProcSpec) wire.ProcSpec {
	spec.Workdir = f.Path(spec.Workdir)
	replace := f.replacer(spec.Workdir)
	env := make(map[string]string, len(spec.Env))
	for name, value := range spec.Env {
		env[name] = replace(value)
	}
	prefix := `if [ -n "${BASH_VERSION-}" ]; then set -- ` + shellquote.Join(f.Shared, spec.Workdir) +
		"; eval " + shellquote.Word(redirectExports) + "; set --; fi; "
	// After a `pip install -e .` in the worker's setup, Python would import the worker's version of the job's code.
	if exists(filepath.Join(f.Shared, "pyproject.toml")) || exists(filepath.Join(f.Shared, "setup.py")) {
		own := strings.Join([]string{spec.Workdir, filepath.Join(spec.Workdir, "src")}, ":")
		prefix += "export PYTHONPATH=" + shellquote.Word(own) + `"${PYTHONPATH:+:$PYTHONPATH}"; `
	}
	spec.Env, spec.Script = env, prefix+replace(spec.Script)
	return spec
}
