package task

import (
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
)

const (
	// maxValueSize leaves room for the name within the 128 KiB that Linux lets one variable have.
	maxValueSize = 120 << 10
	// maxVariables is per section, flag or dotenv file.
	maxVariables = 5000
)

const registryPassword = "SKYPILOT_DOCKER_PASSWORD"

var variableName = pattern(`^[a-zA-Z_][a-zA-Z0-9_]{0,255}$`)

// variable is one entry of envs or secrets.
type variable struct {
	value string
	at    yamlfile.Pos
	// required marks a null value, which a flag must replace.
	required bool
	// given marks a value from a flag or a dotenv file, and secret one to mask even in envs.
	given, secret bool
}

type variableSet map[string]variable

// givenVariables is what the flags add to every task of a file.
type givenVariables struct{ envs, secrets variableSet }

// taskVariables is a task's variables with the flags' on top.
type taskVariables struct {
	envs, secrets variableSet
	references    []SecretReference
}

// masking says which values to replace with Redacted.
type masking int

const (
	maskNothing masking = iota
	maskSecrets
	// maskCredentials also hides the envs that look like credentials.
	maskCredentials
)

func (v variable) masked(name string, level masking) string {
	switch {
	case v.secret && level >= maskSecrets:
		return Redacted
	case level >= maskCredentials:
		return MaskEnv(name, v.value)
	}
	return v.value
}

// values returns what each name stands for in the job, where a secret beats an env.
func (vars taskVariables) values(level masking) map[string]string {
	values := make(map[string]string, len(vars.envs)+len(vars.secrets))
	for _, set := range []variableSet{vars.envs, vars.secrets} {
		for name, v := range set {
			if !v.required {
				values[name] = v.masked(name, level)
			}
		}
	}
	return values
}

func (vars taskVariables) split(level masking) (envs map[string]string, secrets map[string]Secret) {
	return convert[string](vars.envs, level), convert[Secret](vars.secrets, level)
}

func convert[V ~string](set variableSet, level masking) map[string]V {
	if len(set) == 0 {
		return nil
	}
	values := make(map[string]V, len(set))
	for name, v := range set {
		values[name] = V(v.masked(name, level))
	}
	return values
}

// add checks a variable and puts it in the set. An invalid name is not quoted
// if it may be a secret with its name left off.
func (p *parser) add(set variableSet, name string, v variable) {
	v.secret = v.secret || name == registryPassword
	switch valid := variableName().MatchString(name); {
	case !valid && (v.secret || v.given || strings.ContainsAny(name, ":=")):
		p.report.Errorf(v.at, "expected a variable's name here, made of letters, digits and _ and not starting with a digit")
	case !valid:
		p.report.Errorf(v.at, "%.80q cannot name a variable; use letters, digits and _, and do not start with a digit", name)
	case len(v.value) > maxValueSize:
		p.report.Errorf(v.at, "the value of %s is over the limit of 120 KiB; send it as a file, with file_mounts", name)
	case strings.Contains(v.value, "\x00") || !utf8.ValidString(v.value):
		p.report.Errorf(v.at, "the value of %s holds a NUL or is not UTF-8; encode it, with base64 say", name)
	case len(set) >= maxVariables:
		p.report.Errorf(yamlfile.Pos{Source: v.at.Source}, "over the limit of %d variables", maxVariables)
	default:
		set[name] = v
	}
}

// addPair adds NAME=VALUE, or NAME with its value in the local environment.
func (p *parser) addPair(set variableSet, pair string, v variable) {
	name, value, hasValue := strings.Cut(pair, "=")
	if !hasValue {
		if value, hasValue = p.Environment[name]; !hasValue {
			if v.secret && name != strings.ToUpper(name) || !variableName().MatchString(name) {
				name = "the variable"
			}
			p.report.Errorf(v.at, "%s is not set in your environment; export it, or write NAME=VALUE", name)
			return
		}
	}
	v.value = value
	p.add(set, name, v)
}

func (p *parser) givenVariables() givenVariables {
	// An env file often holds tokens, so its entries are secrets as well.
	given := givenVariables{envs: p.dotenv(p.EnvFile)}
	given.secrets = maps.Clone(given.envs)
	for _, pair := range p.Envs {
		name, _, _ := strings.Cut(pair, "=")
		_, shadowed := given.secrets[name]
		p.addPair(given.envs, pair, variable{at: yamlfile.Pos{Source: "--env"}, given: true, secret: shadowed})
		if shadowed {
			given.secrets[name] = given.envs[name]
		}
	}
	maps.Copy(given.secrets, p.dotenv(p.SecretFile))
	for _, pair := range p.Secrets {
		p.addPair(given.secrets, pair, variable{at: yamlfile.Pos{Source: "--secret"}, given: true, secret: true})
	}
	return given
}

func (p *parser) variables(root *yamlfile.Node, given givenVariables) taskVariables {
	var vars taskVariables
	vars.envs = p.section(root.Get("envs"), nil)
	vars.secrets = p.section(root.Get("secrets"), &vars.references)
	vars.references = append(vars.references, readManagedSecrets(root.Get("managed_secrets"))...)
	maps.Copy(vars.envs, given.envs)
	maps.Copy(vars.secrets, given.secrets)
	p.noteRetyped(root, vars)

	for _, name := range slices.Sorted(maps.Keys(vars.envs)) {
		env := vars.envs[name]
		switch secret, shadowed := vars.secrets[name]; {
		case env.required && shadowed:
			delete(vars.envs, name)
		case env.required:
			p.report.Errorf(env.at, `envs: %s has no value; pass --env %[1]s=VALUE, or write "" for an empty one`, name)
		case env.given && shadowed && !secret.given && !secret.required:
			p.report.Warnf(env.at, "the task's secret %s wins over this; pass --secret %[1]s instead", name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(vars.secrets)) {
		if secret := vars.secrets[name]; secret.required {
			p.report.Errorf(secret.at, "secrets: %s has no value; export it and pass --secret %[1]s", name)
		}
	}
	p.checkRegistryLogin(vars)
	return vars
}

// section reads envs, or secrets if it is given a place for references. Either
// may be a map or a list of NAME=VALUE.
func (p *parser) section(n *yamlfile.Node, references *[]SecretReference) variableSet {
	set, secret := variableSet{}, references != nil
	add := func(name *yamlfile.Node, text string, v variable) {
		v.at, v.secret = name.Pos, secret
		if stored, isReference := strings.CutPrefix(text, "secrets:"); isReference && secret && v.required {
			*references = append(*references, SecretReference{Name: readReference(name, stored)})
		} else {
			p.add(set, text, v)
		}
	}
	if n.Is(yamlfile.List) {
		for _, item := range n.Items() {
			if !item.Is(yamlfile.Scalar) {
				item.Errorf("expected NAME=VALUE; for NAME: VALUE, remove the dash")
				continue
			}
			name, value, hasValue := strings.Cut(item.Value, "=")
			add(item, name, variable{value: value, required: !hasValue})
		}
		return set
	}
	for _, entry := range n.Entries() {
		if entry.Is(yamlfile.Null) {
			add(entry.Key, entry.Name(), variable{required: true})
		} else {
			add(entry.Key, entry.Name(), variable{value: entry.AsTyped()})
		}
	}
	return set
}

var referenceName = pattern(`^((personal|workspace|global)\.)?[a-zA-Z_][a-zA-Z0-9_-]*$`)

func readReference(n *yamlfile.Node, name string) string {
	if !referenceName().MatchString(name) {
		n.Errorf("expected the name of a stored secret, which may start with personal., workspace. or global.")
	}
	return name
}

func readManagedSecrets(n *yamlfile.Node) []SecretReference {
	var references []SecretReference
	for _, item := range n.Items() {
		if !item.Is(yamlfile.Map) {
			references = append(references, SecretReference{Name: readReference(item, item.Word())})
			continue
		}
		for _, entry := range item.Children {
			entry.Fields("mount_path")
			references = append(references, SecretReference{readReference(entry.Key, entry.Name()), entry.Get("mount_path").Word()})
		}
	}
	return references
}

func (p *parser) checkRegistryLogin(vars taskVariables) {
	names := []string{"SKYPILOT_DOCKER_USERNAME", registryPassword, "SKYPILOT_DOCKER_SERVER"}
	var partial *variable
	for _, set := range []variableSet{vars.envs, vars.secrets} {
		count := 0
		for _, name := range names {
			if v, ok := set[name]; ok {
				partial, count = &v, count+1
			}
		}
		if count == len(names) {
			return
		}
	}
	if partial != nil {
		p.report.Errorf(partial.at, "a registry login needs all of %s, either all under envs or all under secrets", strings.Join(names, ", "))
	}
}
