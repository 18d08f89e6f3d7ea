// Package accelerator names devices the way task files do.
package accelerator

import (
	"regexp"
	"slices"
	"strings"
)

var (
	migSuffix = regexp.MustCompile(`(?i)[-_ ]MIG[-_ ](.+)$`)
	size      = regexp.MustCompile(`^\d+GB?$`)
	// noise is the vendors, form factors and editions that make no difference to a task.
	noise = regexp.MustCompile(`^(NVIDIA|TESLA|GEFORCE|QUADRO|AMD|INSTINCT|SXM\d*|PCIE|NVL|NVLINK|HBM\w*|OAM|VF|AC|` +
		`BLACKWELL|SERVER|WORKSTATION|EDITION|GENERATION)$`)
	series      = regexp.MustCompile(`^(RTX|GTX)-(?:(PRO)-)?(\d)`)
	ampereRTX   = regexp.MustCompile(`^RTX-?(A\d+)`)
	instinctNoX = regexp.MustCompile(`^MI(325|350|355)$`)
	gravitonT4  = regexp.MustCompile(`^T4G$`)
	word        = regexp.MustCompile(`\b(TI|ADA|RADEON|PRO)\b`)
)

const sharedSuffix = "-SHARED"

// Name turns a product name, as a driver or a node label gives it, into the
// name that tasks use. A name is its own name.
func Name(product string) string {
	if IsTPU(product) {
		return strings.ToLower(product)
	}
	product = strings.TrimSuffix(strings.ToUpper(strings.TrimSpace(product)), sharedSuffix)
	if slice := migSuffix.FindStringSubmatch(product); slice != nil {
		return Name(strings.TrimSuffix(product, slice[0])) + "-MIG-" + strings.ToLower(slice[1])
	}

	var tokens, sizes []string
	for _, token := range strings.FieldsFunc(product, func(r rune) bool { return strings.ContainsRune("-_ ", r) }) {
		switch {
		case size.MatchString(token):
			sizes = append(sizes, token)
		case !noise.MatchString(token):
			tokens = append(tokens, token)
		}
	}
	name := strings.Join(tokens, "-")
	switch {
	case name == "":
		return product
	case name == "H100-MEGA", name == "A100" && slices.Contains(sizes, "80GB"):
		return name + "-80GB"
	case name == "V100" && slices.Contains(sizes, "32GB"):
		return name + "-32GB"
	}
	name = series.ReplaceAllString(name, "$1$2$3")
	name = ampereRTX.ReplaceAllString(name, "$1")
	name = instinctNoX.ReplaceAllString(name, "${0}X")
	name = gravitonT4.ReplaceAllString(name, "T4g")
	return word.ReplaceAllStringFunc(name, func(w string) string { return w[:1] + strings.ToLower(w[1:]) })
}

// Matches reports whether a device, given by its name or its product name,
// satisfies a request. A plain model accepts its larger variant, but not the reverse.
func Matches(request, device string) bool {
	if strings.EqualFold(request, device) {
		return true
	}
	if tpu, ok := ParseTPU(request); ok {
		return slices.Contains(tpu.Families(), strings.ToLower(device))
	}
	wanted, has := Name(request), Name(device)
	if wanted == has {
		return true
	}
	// A request that states a size, as A100-40GB does, means that size only.
	return strings.EqualFold(request, wanted) && (has == "A100-80GB" || has == "V100-32GB" || has == "H100-MEGA-80GB") &&
		wanted == has[:len("A100")]
}

// IsShared reports whether a product is time-sliced, so that a node counts replicas and not devices.
func IsShared(product string) bool { return strings.HasSuffix(strings.ToUpper(product), sharedSuffix) }

// IsUnusable reports whether a product's devices are partitioned in a way that the driver rejects.
func IsUnusable(product string) bool { return strings.HasSuffix(Name(product), "-MIG-invalid") }

// IsAMD reports whether a name is one of AMD's.
func IsAMD(name string) bool {
	name = strings.ToUpper(name)
	return strings.HasPrefix(name, "MI") || strings.HasPrefix(name, "RX") || strings.HasPrefix(name, "RADEON")
}
