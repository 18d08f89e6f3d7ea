package server

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/wire"
)

func TestMetricsHaveWhatWasMeasuredForThoseWhoMaySeeIt(t *testing.T) {
	t.Parallel()
	f := start(t, "workspaces: {lab: {private: true, allowed_users: [ann]}}")
	c := &store.Cluster{Name: "dev", ID: "1", OwnerName: "ann", Workspace: "lab", Status: store.Up}
	node := wire.NodeMetrics{GPUs: []wire.GPU{{Index: 3}}, Now: &wire.Sample{GPUs: []wire.GPUSample{{Use: 50, Watts: wire.Missing()}}}}
	must(0, f.state.AddCluster(t.Context(), c, store.Keys{}))
	must(0, f.state.SaveReading(t.Context(), c, store.Activity{Taken: time.Now()}, []wire.NodeMetrics{node}))
	scrape := func(name string) string {
		_, text := f.visit(plain(), http.MethodGet, "/metrics", nil, "Authorization", "Bearer "+f.member(name, auth.Viewer).Secret)
		return text
	}
	anns, bobs := scrape("ann"), scrape("bob")
	testenv.Match(t, anns, `^aloft_gpu_use_ratio\{cluster="dev",gpu="3",node="head",user="ann",workspace="lab"\} 0.5$`)
	if strings.Contains(anns, "aloft_gpu_power_watts{") || strings.Contains(bobs, `"dev"`) {
		t.Errorf("Ann is shown\n%s\nand Bob\n%s", anns, bobs)
	}
}
