package task

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
)

const (
	// MaxSweepSize bounds the jobs of a sweep.
	MaxSweepSize = 10_000
	// MaxVariantTasks bounds the tasks of all of a sweep's variants together, as each is sent and stored whole.
	MaxVariantTasks = 1000
	maxAxes         = 32
	maxAxisValue    = 4 << 10
)

// Axis is one variable of a sweep.
type Axis struct {
	Name   string   `json:"name"`
	Values []string `json:"values"`
	// Substituted means that the file has the variable in its workdir, its mounts or its volumes.
	Substituted bool `json:"substituted,omitempty"`
}

// Sweep is a grid with a job at each point. The points are in the order of nested loops, with the first axis outermost.
// The jobs that agree on the substituted axes differ only in their environment, and share a variant of the file's tasks.
type Sweep []Axis

// ParseSweep reads flags of the form NAME=VALUE,VALUE. A backslash before a comma makes the comma part of a value.
func ParseSweep(flags []string) (Sweep, error) {
	var sweep Sweep
	for _, flag := range flags {
		name, list, _ := strings.Cut(flag, "=")
		axis := Axis{Name: name}
		for _, part := range strings.Split(list, ",") {
			if last := len(axis.Values) - 1; last >= 0 && strings.HasSuffix(axis.Values[last], `\`) {
				axis.Values[last] = strings.TrimSuffix(axis.Values[last], `\`) + "," + part
			} else if list != "" {
				axis.Values = append(axis.Values, part)
			}
		}
		sweep = append(sweep, axis)
	}
	if err := sweep.Check(); err != nil {
		return nil, err
	}
	for _, axis := range sweep {
		if err := axis.checkCommas(); err != nil {
			return nil, err
		}
	}
	return sweep, nil
}

// checkCommas refuses the slips of a typed list, each of which would run jobs with values that nobody meant.
func (a Axis) checkCommas() error {
	isPadded := func(value string) bool { return value != strings.TrimSpace(value) }
	switch {
	case a.Values[len(a.Values)-1] == "":
		return fmt.Errorf("--sweep %s ends with a comma; remove it, or for an empty value write %[1]s=,VALUE", a.Name)
	case slices.ContainsFunc(a.Values, isPadded):
		return fmt.Errorf(`--sweep %s: a value starts or ends with a space; remove it, or write \, for a comma inside a value`, a.Name)
	}
	return nil
}

// Check says what is wrong with a sweep. It quotes no value, as one may be a credential.
func (s Sweep) Check() error {
	if len(s) > maxAxes {
		return fmt.Errorf("--sweep: a sweep can have at most %d variables", maxAxes)
	}
	size := 1
	for i, axis := range s {
		size *= len(axis.Values)
		isLong := func(value string) bool { return len(value) > maxAxisValue }
		isBinary := func(value string) bool { return strings.Contains(value, "\x00") || !utf8.ValidString(value) }
		switch name := axis.Name; {
		case !variableName().MatchString(name):
			return errors.New("--sweep takes NAME=VALUE,VALUE, where NAME is made of letters, digits and _ and does not start with a digit")
		case hasAnyPrefix(name, "SKYPILOT_", "ALOFT_"):
			return fmt.Errorf("--sweep %s: names that start with SKYPILOT_ or ALOFT_ are aloft's own; choose another", name)
		case len(axis.Values) == 0:
			return fmt.Errorf("--sweep %s has no values; write %[1]s=VALUE,VALUE", name)
		case slices.ContainsFunc(s[:i], func(earlier Axis) bool { return earlier.Name == name }):
			return fmt.Errorf("--sweep %s is given twice; list all its values in one flag", name)
		case size > MaxSweepSize:
			return fmt.Errorf("--sweep: the grid is over the limit of %d jobs; split it into several launches", MaxSweepSize)
		case slices.ContainsFunc(axis.Values, isLong):
			return fmt.Errorf("--sweep %s: a value is over 4 KiB; put it in a file, and sweep the file's name", name)
		case slices.ContainsFunc(axis.Values, isBinary):
			return fmt.Errorf("--sweep %s: a value is not UTF-8 text; put it in a file, and sweep the file's name", name)
		case len(slices.Compact(slices.Sorted(slices.Values(axis.Values)))) < len(axis.Values):
			return fmt.Errorf("--sweep %s lists a value twice; to repeat each job, add a variable such as --sweep TRIAL=1,2", name)
		}
	}
	return nil
}

// CheckTask refuses the variables that could not differ between the jobs of a task.
func (s Sweep) CheckTask(t *Task) error {
	for _, axis := range s {
		if _, secret := t.Secrets[axis.Name]; secret {
			return fmt.Errorf("--sweep %s: that is one of the task's secrets or in its env file, which would win; remove it there", axis.Name)
		} else if len(t.Credentials) > 0 && hasAnyPrefix(axis.Name, "AWS_", "AZURE_", "GOOGLE_", "CLOUDSDK_", "KUBECONFIG") {
			return fmt.Errorf("--sweep %s: the task's credentials are collected once for all its jobs; launch each value by itself", axis.Name)
		}
	}
	return nil
}

func hasAnyPrefix(text string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}

// Size is the number of points, which is 1 if there is no axis.
func (s Sweep) Size() int {
	size := 1
	for _, axis := range s {
		size *= len(axis.Values)
	}
	return size
}

// Point returns the value of each variable at a rank.
func (s Sweep) Point(rank int) map[string]string {
	point := make(map[string]string, len(s))
	for _, axis := range slices.Backward(s) {
		point[axis.Name], rank = axis.Values[rank%len(axis.Values)], rank/len(axis.Values)
	}
	return point
}

// Variants is the grid of the substituted axes alone.
func (s Sweep) Variants() Sweep {
	return slices.DeleteFunc(slices.Clone(s), func(axis Axis) bool { return !axis.Substituted })
}

// Variant returns the rank in Variants of the point at a rank.
func (s Sweep) Variant(rank int) (variant int) {
	weight := 1
	for _, axis := range slices.Backward(s) {
		count := len(axis.Values)
		if axis.Substituted {
			variant, weight = variant+weight*(rank%count), weight*count
		}
		rank /= count
	}
	return variant
}

// WithEnvs returns the YAML of a task with some of its envs replaced. Text that is no task stays as it is.
func WithEnvs(text string, values map[string]string) string {
	var report yamlfile.Report
	documents := report.Parse("", []byte(text))
	if len(documents) != 1 || !documents[0].Is(yamlfile.Map) {
		return text
	}
	root := documents[0]
	if root.Get("envs") == nil {
		root.Set("envs", report.NewMap(root.Pos))
	}
	envs := root.Get("envs")
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if envs.Is(yamlfile.Map) {
			envs.Set(name, report.NewText(root.Pos, values[name]))
		} else { // a list, in which a later entry wins
			envs.Children = append(envs.Children, report.NewText(root.Pos, name+"="+values[name]))
		}
	}
	return root.YAML()
}

// MaskEnvs is MaskEnv for each of some variables.
func MaskEnvs(values map[string]string) map[string]string { return (&Task{Envs: values}).ShownEnvs() }
