package accelerator

import (
	"regexp"
	"slices"
	"strings"
)

var (
	nvidiaName = regexp.MustCompile(`(?i)^(rtx|gtx|titan|(gb|gh|[abhklptv])\d+[a-z]{0,3}(-|$))`)
	awsName    = regexp.MustCompile(`(?i)^(inferentia|trainium)`)
)

// Maker says who makes an accelerator, such as "nvidia" or "amd". It is empty if the name does not tell.
func Maker(name string) string {
	if device, known := Lookup(name); known {
		return device.Maker
	}
	switch name = Name(name); {
	case IsTPU(name):
		return "google"
	case awsName.MatchString(name):
		return "aws"
	case strings.HasPrefix(name, "GAUDI"):
		return "intel"
	case IsAMD(name), name == "V520", name == "V620", name == "V710":
		return "amd"
	case nvidiaName.MatchString(name):
		return "nvidia"
	}
	return ""
}

// NeedsClosedDriver reports whether a GPU is from before Turing, which NVIDIA's open kernel modules cannot run.
func NeedsClosedDriver(name string) bool {
	return slices.Contains([]string{"K80", "M60", "P4", "P40", "P100", "V100", "V100-32GB"}, Name(name))
}
