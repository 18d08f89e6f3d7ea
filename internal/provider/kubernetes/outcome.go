package kubernetes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubeapi"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/manifest"
	"github.com/aloft-run/aloft/internal/wire"
)

// PrepareOutcome implements provider.OutcomeRecorder. The pods go, and the anchor stays with a ConfigMap that holds the outcome.
func (p *Provider) PrepareOutcome(ctx context.Context, ref provider.Ref, nodes []provider.Node) (*wire.HTTPCall, []wire.Recipe, error) {
	client, err := p.client(ref.Place)
	if err != nil {
		return nil, nil, err
	}
	var anchor *corev1.ConfigMap
	var head *corev1.Pod
	err = callAll(
		func() (err error) { anchor, err = client.ConfigMaps().Get(ctx, ref.CloudName); return err },
		func() (err error) { head, err = client.Pods().Get(ctx, nodes[0].ID); return err },
	)
	if err == nil && (!isAnchor(anchor, ref) || head == nil) {
		err = errors.New("its head or its anchor is gone")
	} else if err == nil {
		err = canAutodown(head)
	}
	if err != nil {
		return nil, nil, err
	}

	cluster := manifest.Cluster{Spec: provider.Spec{Ref: ref}, Settings: p.settings.For(ref.Region), AnchorUID: anchor.UID}
	role, binding := cluster.OutcomeRights(head.Spec.ServiceAccountName, len(nodes))
	err = callAll(
		func() error { return applyOwn(ctx, client.ConfigMaps(), cluster.OutcomeMap()) },
		func() error { return grant(ctx, client, role, binding) },
	)
	if err != nil {
		return nil, nil, fmt.Errorf("letting the pods record the job's outcome: %w", err)
	}
	report := new(ownCall(ref, nodes[0], http.MethodPatch, "configmaps/"+manifest.OutcomeName(ref)))
	report.Body = fmt.Sprintf(`{"binaryData":{%q:%q}}`, manifest.OutcomeKey, wire.OutcomeMark)
	report.Headers = map[string]string{"Content-Type": "application/merge-patch+json"}
	var recipes []wire.Recipe
	for _, node := range nodes {
		recipes = append(recipes, deletion(ref, node, "pods/"+node.ID))
	}
	return report, recipes, nil
}

// readOutcome returns nil if the head has recorded none.
func readOutcome(ctx context.Context, client *kubeapi.Client, ref provider.Ref) (outcome *wire.Outcome, err error) {
	kept, err := client.ConfigMaps().Get(ctx, manifest.OutcomeName(ref))
	if err != nil || kept == nil || json.Unmarshal(kept.BinaryData[manifest.OutcomeKey], &outcome) != nil {
		return nil, err
	}
	return outcome, nil
}
