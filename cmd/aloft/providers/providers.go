// Package providers lists the providers that aloft is built with. No other package names one.
package providers

import (
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/aws"
	"github.com/aloft-run/aloft/internal/provider/azure"
	"github.com/aloft-run/aloft/internal/provider/cudo"
	"github.com/aloft-run/aloft/internal/provider/digitalocean"
	"github.com/aloft-run/aloft/internal/provider/fluidstack"
	"github.com/aloft-run/aloft/internal/provider/gcp"
	"github.com/aloft-run/aloft/internal/provider/hyperbolic"
	"github.com/aloft-run/aloft/internal/provider/ibm"
	"github.com/aloft-run/aloft/internal/provider/kubernetes"
	"github.com/aloft-run/aloft/internal/provider/lambda"
	"github.com/aloft-run/aloft/internal/provider/local"
	"github.com/aloft-run/aloft/internal/provider/nebius"
	"github.com/aloft-run/aloft/internal/provider/runpod"
	"github.com/aloft-run/aloft/internal/provider/slurm"
	"github.com/aloft-run/aloft/internal/provider/sshpool"
	"github.com/aloft-run/aloft/internal/provider/vast"
)

// All returns each provider's descriptor. Among equally cheap places, the order decides.
func All() []provider.Descriptor {
	return []provider.Descriptor{
		kubernetes.Describe(),
		sshpool.Describe(),
		slurm.Describe(),
		cudo.Describe(),
		digitalocean.Describe(),
		fluidstack.Describe(),
		hyperbolic.Describe(),
		ibm.Describe(),
		lambda.Describe(),
		nebius.Describe(),
		runpod.Describe(),
		vast.Describe(),
		aws.Describe(),
		gcp.Describe(),
		azure.Describe(),
		local.Describe(),
	}
}
