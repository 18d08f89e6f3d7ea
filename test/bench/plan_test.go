//go:build bench

package bench_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

const gpuInfo = `"{'Gpus': [{'Name': 'H100', 'Manufacturer': 'NVIDIA', 'Count': 8, 'MemoryInfo': {'SizeInMiB': 81920}}], ` +
	`'TotalGpuMemoryInMiB': 655360}"`

// priceList writes as many types as it takes for so many rows, each in every zone. One in ten has a GPU.
func priceList(cloud string, rows, regions, zones int) string {
	var list strings.Builder
	list.WriteString("InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,GpuInfo,Price,SpotPrice,Region,AvailabilityZone\n")
	for i := range rows {
		kind, region, zone := i/(regions*zones), i/zones%regions, ""
		if zones > 1 {
			zone = fmt.Sprintf("region-%d-%c", region, 'a'+i%zones)
		}
		shape := fmt.Sprintf("type-%d.xlarge,,,%d.0,%d.0,", kind, 2<<(kind%6), 8<<(kind%6))
		switch {
		case cloud == "gcp" && kind == 0:
			shape = "a3-highgpu-8g,,,208.0,1872.0,"
		case cloud == "gcp" && kind%10 == 1:
			shape = fmt.Sprintf(",H100,%d,,,%s", 8+kind/10, gpuInfo)
		case cloud != "gcp" && kind%10 == 0:
			shape = fmt.Sprintf("%dx-H100::8,H100,8.0,192.0,2048.0,%s", kind+1, gpuInfo)
			if cloud == "cudo" {
				shape = fmt.Sprintf("type-%d_8x192v2048gb,H100,8.0,192.0,2048.0,%s", kind, gpuInfo)
			}
		}
		price := 20 + float64(i*7919%10007)/100
		fmt.Fprintf(&list, "%s,%.5f,%.6f,region-%d,%s\n", shape, price, price/3, region, zone)
	}
	return list.String()
}

// planner is a user with keys to every cloud, none of which a plan needs to ask. The lists have 80,000 rows × scale.
func planner(t *testing.T, scale int) (dryRun contender) {
	lists := map[string]string{
		"aws": priceList("aws", 42_000*scale, 30, 3), "gcp": priceList("gcp", 29_000*scale, 40, 3),
		"azure": priceList("azure", 7_800*scale, 9, 1), "ibm": priceList("ibm", 200*scale, 9, 3),
	}
	for _, cloud := range []string{"cudo", "do", "fluidstack", "hyperbolic", "lambda"} {
		lists[cloud] = priceList(cloud, 200*scale, 10, 1)
	}
	// The mirror is also the proxy, so that whatever else is asked for ends here.
	mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if path.Base(r.URL.Path) != "vms.csv" {
			http.Error(w, "only price lists are served", http.StatusForbidden)
			return
		}
		_, _ = w.Write([]byte(lists[path.Base(path.Dir(r.URL.Path))]))
	}))
	t.Cleanup(mirror.Close)
	user := testenv.NewUser(t)
	user.Vars = user.Vars.With(map[string]string{
		"ALOFT_CATALOG_DIR": "", "ALOFT_CATALOG_URL": mirror.URL, "ALOFT_CACHE_DIR": t.TempDir(), "HTTPS_PROXY": mirror.URL,
		"HTTP_PROXY": mirror.URL,
	})
	giveKeys(user)
	plan := user.Must("launch", "--dryrun", "--gpus", "H100:8", "true")
	if clouds := strings.Count(plan, " H100:8 "); clouds != len(lists) {
		t.Fatalf("the plan has %d of %d clouds:\n%s", clouds, len(lists), plan)
	}
	return contender{run: func(int) { user.Must("launch", "--dryrun", "--gpus", "H100:8", "true") }}
}

func giveKeys(user *testenv.User) {
	user.Vars = user.Vars.With(map[string]string{
		"AWS_ACCESS_KEY_ID": "none", "AWS_SECRET_ACCESS_KEY": "none", "AWS_EC2_METADATA_DISABLED": "true",
		"AZURE_SUBSCRIPTION_ID": "none", "AZURE_TENANT_ID": "none", "AZURE_CLIENT_ID": "none", "AZURE_CLIENT_SECRET": "none",
		"CUDO_API_KEY": "none", "CUDO_PROJECT_ID": "none", "DIGITALOCEAN_ACCESS_TOKEN": "none",
		"FLUIDSTACK_API_KEY": "none", "HYPERBOLIC_API_KEY": "none", "LAMBDA_API_KEY": "none",
		"GOOGLE_APPLICATION_CREDENTIALS": user.Write("~/gcp.json",
			`{"type": "authorized_user", "client_id": "none", "client_secret": "none", "refresh_token": "none", "quota_project_id": "none"}`),
	})
	user.Write("~/.ibm/credentials.yaml", "iam_api_key: none\nresource_group_id: none\n")
}

func TestPlanOverAllClouds(t *testing.T) {
	user, usual := testenv.NewUser(t), planner(t, 1)
	compare(t, "launch --dryrun, 80,000 prices", 21, 10, contender{run: func(int) { user.Must("--version") }}, usual)
	compare(t, "the same with ten times the prices", 5, 10, usual, planner(t, 10))
}
