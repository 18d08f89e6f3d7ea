package config_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/cmd/aloft/providers"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/task"
)

func TestADescriptorAgreesWithItsProvider(t *testing.T) {
	inFile, _ := rules().Keys()
	for _, d := range providers.All() {
		traits := d.New(provider.Env{Config: config.Empty(rules(), nil)}).Traits()
		if traits.Name != d.Name {
			t.Errorf("the descriptor of %s makes the provider %s", d.Name, traits.Name)
		}
		for _, key := range strings.Fields(d.TaskKeys + " " + d.MemberKeys) {
			if !slices.ContainsFunc(inFile, func(known string) bool { return config.Under(known, d.Name+"."+key) }) || d.Section[key] == nil {
				t.Errorf("%s.%s is not in the schema", d.Name, key)
			}
		}
	}
}

func TestEachProvidersWayToNameAPlace(t *testing.T) {
	for resources, want := range map[string]string{
		"infra: K8s/arn:cluster/prod":  "kubernetes|arn:cluster/prod||",
		"infra: k8s, image_id: alpine": "kubernetes|||alpine",
		"infra: ssh/rack":              "ssh|ssh-rack||",
		"infra: ssh/rack/a":            "has too many parts; write ssh/POOL",
		"infra: do/nyc1/a":             "do|nyc1|a|",
		"infra: aws/a/b/c":             "has too many parts; write CLOUD/REGION/ZONE",
		"infra: k9s":                   `did you mean "k8s"?`,
		"accelerators: TPU-v2-8":       "gcp|||",
		"accelerators: tpu-v5p-slice":  "kubernetes|||",
		"infra: aws, memory: 0":        "must be above 0",
		"infra: slurm/a/b, memory: 0":  "slurm|a|b|",
		"infra: oci":                   "does not support oci, and the task can run nowhere else; name one of aws, azure, cudo, do,",
	} {
		file, err := task.Parse("t.yaml", []byte("resources: {"+resources+"}"), task.Options{Providers: rules(), RefuseUnsupported: true})
		got := fmt.Sprint(err)
		if err == nil {
			r := file.Tasks[0].Resources[0]
			got = strings.Join([]string{r.Cloud, r.Region, r.Zone, r.Image.Container}, "|")
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", resources, got, want)
		}
	}
	_, err := task.ParseVolume("v.yaml", []byte("{name: a, type: k8s-pvc, size: 1, infra: aws}"), nil, rules())
	if !strings.Contains(fmt.Sprint(err), "a volume of this type is on Kubernetes; write k8s, or k8s/CONTEXT") {
		t.Errorf("a volume on AWS: %v", err)
	}
}

func TestWhatAMemberMaySetOfEachProvider(t *testing.T) {
	var got []string
	for _, p := range rules() {
		for key := range strings.FieldsSeq(p.MemberKeys) {
			got = append(got, p.Name+"."+key)
		}
	}
	slices.Sort(got)
	// Each of these is a decision about what a team's server trusts its users with.
	want := strings.Fields(`aws.labels azure.labels gcp.enable_gvnic gcp.labels gcp.placement_policy kubernetes.apt_mirrors
		kubernetes.auto_mounts kubernetes.cache_volume kubernetes.custom_metadata kubernetes.default_gpu_image kubernetes.default_image
		kubernetes.dws kubernetes.networking kubernetes.pod_config kubernetes.post_provision_runcmd kubernetes.provision_timeout
		slurm.cpu_partition slurm.provision_timeout slurm.sbatch_options slurm.time_limit_notice ssh.provision_timeout`)
	if !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}
