package tools

import (
	"net/url"
	"strings"

	"github.com/aloft-run/aloft/internal/base/environ"
)

// JobShellVariable holds the ID of a job's shell, whose output is where a shim says what it installs.
const JobShellVariable = "ALOFT_JOB_SHELL"

// Environment adds to Env what jobs and terminals need to find tools, mirrors and caches.
func (n Node) Environment() environ.Vars {
	defaults := n.cacheVariables()
	if !n.SharesMachine || n.isPythonReadOnly() {
		// Distributions lock their Python to protect the system. This system is the task's own, or else pip can write only to the node's home.
		defaults["PIP_BREAK_SYSTEM_PACKAGES"], defaults["UV_BREAK_SYSTEM_PACKAGES"] = "1", "1"
	}
	if n.Settings.CondaChannel != "" {
		defaults["CONDARC"] = n.condaMirrorFile()
	}
	env := defaults.With(n.Env)
	if index, err := url.Parse(n.Settings.PipIndexURL); err == nil && index.Host != "" {
		env["PIP_INDEX_URL"], env["UV_DEFAULT_INDEX"] = index.String(), index.String()
		if index.Scheme == "http" {
			env["PIP_TRUSTED_HOST"] = index.Host
		}
	}
	if !n.Settings.Off {
		env["PATH"] = n.pathWithShims()
	}
	if env.LookPath(conda) != "" {
		env["BASH_FUNC_conda%%"] = CondaFunction // this is how bash inherits a function
	}
	return env
}

// Path lists the folders into which tasks install programs. They come after the image's, so they never shadow its programs.
func Path(home string) []string {
	// Installers such as uv's write no `env` file if they find their folder on PATH. With the slash they do not find it.
	return []string{home + "/.local/bin/", Node{Home: home}.base("bin")}
}

func (n Node) pathWithShims() string {
	if n.find("python3") != "" { // `python` and `pip` must stay the image's Python when conda has brought another
		return strings.Join([]string{n.pathWithout(n.base("bin")), n.shims(), n.base("bin")}, ":")
	}
	return n.Env["PATH"] + ":" + n.shims()
}
