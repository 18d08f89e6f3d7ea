package config

import (
	"strings"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
)

// adminPolicyPattern matches the two forms of admin_policy: a URL, and package.Class. An empty value turns the policy off.
const adminPolicyPattern = `^(https?://.+|[\pL_][\pL\pN_]*(\.[\pL_][\pL\pN_]*)+)?$`

// HasPythonPolicy reports whether the admin policy is a Python class.
func (s Server) HasPythonPolicy() bool { return isPythonClass(s.AdminPolicy) }

func isPythonClass(policy string) bool { return policy != "" && !strings.Contains(policy, "://") }

// refusePythonPolicy is for a file that came with the current folder, and so may be a stranger's. Importing a module runs its code.
func refusePythonPolicy(file *yamlfile.Node) {
	if policy := file.Get("admin_policy"); policy.Is(yamlfile.Scalar) && isPythonClass(policy.Value) {
		policy.Errorf("a project's file cannot name Python code to run; move admin_policy to ~/.aloft/config.yaml, " +
			"or if you trust this file, set SKYPILOT_PROJECT_CONFIG=.sky.yaml")
	}
}
