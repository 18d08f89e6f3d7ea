package commands

import (
	"regexp"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/hardware/accelerator"
)

// AnyGPU is the name of GPUs that have no type. A task that asks for it takes a GPU of any kind.
const AnyGPU = "GPU"

var migProfile = regexp.MustCompile(`\d+g\.\d+gb`)

// parts splits a name as sites write it, without its maker.
func parts(name string) []string {
	all := strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return r == '-' || r == '_' })
	if len(all) > 1 && slices.Contains([]string{"nvidia", "amd", "intel", "tesla"}, all[0]) {
		return all[1:]
	}
	return all
}

// Matches reports whether a type of GRES, which is the site's own word, is the GPU that a task names.
// It is if the parts of the shorter name appear in order in the longer. A slice of a GPU is not that GPU.
func Matches(request, gresType string) bool {
	if gresType == "" || migProfile.FindString(strings.ToLower(request)) != migProfile.FindString(strings.ToLower(gresType)) {
		return false
	}
	short, long := parts(request), parts(gresType)
	if len(short) > len(long) {
		short, long = long, short
	}
	for _, part := range long {
		if len(short) > 0 && short[0] == part {
			short = short[1:]
		}
	}
	return len(short) == 0 || accelerator.Matches(request, gresType)
}

// IsExact reports whether a type of GRES is spelled as a task spells it, but for case and maker.
func IsExact(request, gresType string) bool { return slices.Equal(parts(request), parts(gresType)) }

// NameOf is what tasks call a type of GRES.
func NameOf(gresType string) string {
	if gresType == "" {
		return AnyGPU
	} else if migProfile.MatchString(strings.ToLower(gresType)) {
		return accelerator.Name(gresType)
	}
	for _, candidate := range append([]string{gresType}, parts(gresType)...) {
		if _, known := accelerator.Lookup(candidate); known {
			return accelerator.Name(candidate)
		}
	}
	return accelerator.Name(gresType)
}
