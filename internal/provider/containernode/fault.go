package containernode

import (
	"regexp"
	"strings"
	"sync"

	"github.com/aloft-run/aloft/internal/provider"
)

// badImage matches what Docker says of an image that no host could run. A registry's throttling is not among it.
var badImage = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)manifest unknown|manifest for \S+ not found|no matching manifest|invalid reference format|` +
		`pull access denied|repository does not exist|unauthorized: |incorrect username or password|exec format error`)
})

var cudaInName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\bcu(?:da[:-]?(1\d)\.|(1\d))(\d)`) })

// CUDAOf returns the version of CUDA, such as 12.8, that an image's name states, or "". Such an image may not start under an older driver.
func CUDAOf(image string) string {
	if found := cudaInName().FindStringSubmatch(image); found != nil {
		return found[1] + found[2] + "." + found[3]
	}
	return ""
}

// FaultIn returns the error for a container whose log or status shows that it will never start. Otherwise it is nil.
func FaultIn(log string) error {
	for line := range strings.Lines(log) {
		line = strings.TrimSpace(line)
		_, lack, isOurs := strings.Cut(line, cannotStart)
		switch {
		case isOurs:
		case strings.Contains(line, Shell) && strings.Contains(line, "no such file"):
			lack = "it has no " + Shell
		case badImage().MatchString(line):
			return provider.Errorf(provider.TheRequest,
				"the image cannot be run: %.300s; check image_id, and for a private image the SKYPILOT_DOCKER_ variables", line)
		case strings.Contains(line, "OCI runtime create failed"), strings.Contains(line, "unsatisfied condition"): // as of a driver too old
			return provider.Errorf(provider.ThisOffer, "the host cannot start the container: %.500s", line)
		default:
			continue
		}
		return provider.Errorf(provider.TheRequest, "%s%.300s; use an image with a shell and either coreutils or BusyBox", cannotStart, lack)
	}
	return nil
}
