package kubernetes

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/aloft-run/aloft/internal/provider/kubernetes/fleet"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubeapi"
)

// ignoreNoDRA accepts that a cluster is too old for DRA, or that the user may not use it.
func ignoreNoDRA(err error) error {
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) { // a gateway refuses in words of its own
		return nil
	}
	return err
}

// ensureGPUTemplate makes the template of the pods' claims, where GPUs are served through DRA.
func (l *launch) ensureGPUTemplate(ctx context.Context) error {
	if !fleet.IsClaimed(l.Placement.Resource) {
		return nil
	}
	if err := createOnce(ctx, l.client.ResourceClaimTemplates(), l.GPUClaimTemplate()); err != nil {
		return fmt.Errorf("claiming GPUs through DRA: %w", err)
	}
	return nil
}

// readClaims tells a fleet which of its claimed GPUs are taken.
func readClaims(ctx context.Context, client *kubeapi.Client, nodes *fleet.Fleet) error {
	if !nodes.UsesDRA() {
		return nil
	}
	claims, err := client.ResourceClaims().In("").List(ctx, kubeapi.Filter{})
	if err == nil {
		nodes.SetClaims(claims)
	}
	return err
}
