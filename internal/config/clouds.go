package config

import "strings"

// Clouds lists every name of infrastructure that a task may use.
func Clouds() []string {
	return strings.Fields(`aws azure cudo do fluidstack gcp hyperbolic ibm kubernetes lambda local mithril nebius oci
		paperspace primeintellect runpod scp seeweb shadeform slurm ssh vast verda vsphere yotta`)
}

// CloudName returns the one spelling of a cloud's name.
func CloudName(name string) string {
	if name = strings.ToLower(strings.TrimSpace(name)); name == "k8s" {
		return "kubernetes"
	}
	return name
}

func cloudsAndStores() []string {
	return append(Clouds(), "cloudflare", "coreweave", "vastdata", "huggingface")
}
