package slurm

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/slurm/commands"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/testenv"
)

const site = `ClusterName             = big
SelectTypeParameters    = CR_CORE_MEMORY
SLURM_VERSION           = 21.08.8
PartitionName=gpu AllowGroups=ALL Default=NO MaxNodes=2 MaxTime=2-00:00:00 State=UP SelectTypeParameters=NONE
PartitionName=cpu AllowGroups=ALL Default=YES MaxNodes=UNLIMITED MaxTime=UNLIMITED DefaultTime=NONE State=UP SelectTypeParameters=CR_CORE
PartitionName=tiny AllowGroups=staff Default=NO MaxTime=00:10:00 State=UP
PartitionName=theirs AllowGroups=physics Default=NO MaxTime=UNLIMITED State=UP
NodeName=c1 Arch=x86_64 CPUTot=16 Gres=(null) RealMemory=64000 State=IDLE Partitions=cpu,theirs
NodeName=t1 Arch=x86_64 CPUTot=1 Gres=(null) RealMemory=1 State=IDLE Partitions=tiny
NodeName=g1 Arch=aarch64 CPUTot=24 Gres=gpu:nvidia_h100_80gb_hbm3:8 GresUsed=gpu:nvidia_h100_80gb_hbm3:5 RealMemory=65536 Partitions=gpu
NodeName=g2 CPUTot=24 Gres=gpu:nvidia_h100_80gb_hbm3:8 RealMemory=65536 State=IDLE+CLOUD+POWERED_DOWN Partitions=gpu
NodeName=g3 Arch=x86_64 CPUTot=24 Gres=gpu:h100:2 RealMemory=65536 State=IDLE+DRAIN Partitions=gpu
Groups=ada,staff User=ada Arch=x86_64
Runtime=pyxis
`

func surveyOf(t *testing.T) survey {
	parsed, err := commands.ParseSite(site)
	if err != nil {
		t.Fatal(err)
	}
	return survey{Site: parsed, account: account{shared: &shared{}}}
}

// offered has a line for each offer's options and price, and then for each refusal.
func offered(t *testing.T, settings, taskFile string) string {
	providers := config.Providers{Describe().Provider}
	user := testenv.UserAt(t, t.TempDir(), nil)
	user.Vars = environ.Vars{"HOME": user.Home}
	user.Write("~/.aloft/config.yaml", "slurm: {"+settings+"}")
	loaded, err := config.Load(config.Sources{Vars: user.Vars, Providers: providers, ReadFile: os.ReadFile})
	if err != nil {
		t.Fatal(err)
	}
	file, err := task.Parse("t.yaml", []byte(taskFile), task.Options{Providers: providers})
	if err != nil {
		t.Fatal(err)
	}
	req := provider.Request{Resources: file.Tasks[0].Resources[0], NumNodes: max(file.Tasks[0].NumNodes, 1)}
	offers, refusals := surveyOf(t).offers(req, config.SettingsOf[Settings](loaded, name).For("a"))
	var lines []string
	for _, offer := range offers {
		var pl placement
		_ = json.Unmarshal(offer.Placement, &pl)
		lines = append(lines, fmt.Sprint(strings.Join(pl.Options, " "), " ", pl.Arches, " $", offer.HourlyCost))
	}
	for _, refusal := range refusals {
		lines = append(lines, refusal.Zone+": "+refusal.Reason)
	}
	return strings.Join(lines, "\n")
}

func TestWhatSbatchIsGiven(t *testing.T) {
	const levels = `sbatch_options: {qos: low, account: all, exclusive: true, mail_type: END}, pricing: {cpu: 1},
cluster_configs: {a: {sbatch_options: {account: vision, mail-type: null},
  partition_configs: {gpu: {sbatch_options: {qos: high, exclusive: false}, pricing: {accelerators: {H100: 2}}}}}}`
	for _, c := range []struct{ settings, task, want string }{
		// No time is asked for where there is no limit, and no memory where Slurm does not count it or takes the nodes to have 1 MB.
		{"", "run: x", `\A--partition=cpu --nodes=1 --cpus-per-task=2 --signal=B:USR1@300 .*` +
			`\n--partition=gpu --nodes=1 --cpus-per-task=2 --mem=2048M --time=2-00:00:00 --signal=B:USR1@300 .*` +
			`\n--partition=tiny --nodes=1 --cpus-per-task=1 --time=00:10:00 --signal=B:USR1@60 [^\n]*\z`},
		{"", "resources: {infra: slurm/a/tiny, memory: 8}", `cpus-per-task=1 --time`},
		{"", "resources: {infra: slurm/a/gpu, memory: 0}", `cpus-per-task=2 --time`},
		{"sbatch_options: {mem_per_cpu: 1G}", "resources: {infra: slurm/a/gpu}", `--mem-per-cpu=1G .*cpus-per-task=2 --time`},
		{"", "resources: {accelerators: H100:8}", `--cpus-per-task=24 --mem=65536M --gres=gpu:nvidia_h100_80gb_hbm3:8 .*\[aarch64\]`},
		{"", "resources: {accelerators: H100}", `--gres=gpu:h100:1 `},
		{"", "resources: {accelerators: '80GB+'}", `--gres=gpu:nvidia_h100_80gb_hbm3:1 `},
		{"", "resources: {accelerators: 'GPU:2'}", `--gres=gpu:2 `},
		{"gpu_partition_map: {A100: [absent, gpu]}", "resources: {accelerators: a100}", `\A--partition=gpu [^\n]*--gres=gpu:1 [^\n]*\z`},
		{"cpu_partition: tiny, time_limit_notice: 7", "run: x", `\A--partition=tiny [^\n]*USR1@7 [^\n]*\z`},
		{levels, "resources: {infra: slurm/a/cpu}", `\A--account=vision --exclusive --qos=low --partition=cpu .*\$2\z`},
		{levels, "resources: {accelerators: 'H100:2'}", `\A--account=vision --qos=high --partition=gpu [^\n]*\$4$`},

		{"", "resources: {accelerators: L4}", `no node has L4:1; the partition has h100 and nvidia_h100`},
		{"", "resources: {accelerators: 'H100:16'}", `no node has H100:16; the largest has 8 of them`},
		{"", "resources: {infra: slurm/a/cpu, accelerators: H100}", `the partition has no GPUs`},
		{"", "resources: {infra: slurm/a/gpu, memory: 65}", `memory is 65, and a job can have 64 GB`},
		{"", "{num_nodes: 3, resources: {infra: slurm/a/gpu}}", `num_nodes is 3, and the partition allows 2`},
		{"", "resources: {infra: slurm/a/theirs}", `not open to ada`},
		{"sbatch_options: {time: UNLIMITED}", "resources: {infra: slurm/a/gpu}", `the partition allows 2-00:00:00`},
		{"sbatch_options: {'-p': x}", "run: x", `not the long name of an option`},
		{"time_limit_notice: 600", "resources: {infra: slurm/a/tiny}", `told to stop as it starts`},
		{"", "{num_nodes: 2, resources: {accelerators: H100, image_id: 'docker:a'}}", `steps that share GPUs, which Slurm 21.08.8 lacks`},
	} {
		testenv.Match(t, offered(t, c.settings, c.task), c.want)
	}
}

func TestAJobStaysOnItsOwnClusterOfAFederation(t *testing.T) {
	s := surveyOf(t)
	var err error
	if s.Site, err = commands.ParseSite(site + "Federated=YES\n"); err != nil {
		t.Fatal(err)
	}
	offers, _ := s.offers(provider.Request{NumNodes: 1}, ClusterSettings{})
	testenv.Match(t, string(offers[0].Placement), `"--clusters=big"`)
}

func TestARefusalNamesTheSettingToChange(t *testing.T) {
	testenv.Match(t, adviceFor("QOSMaxWallDurationPerJobLimit"), `sbatch_options.time`)
	testenv.Match(t, adviceFor("Invalid account or account/partition combination specified"), `sbatch_options.account`)
}

// A cloud node that is powered down can be asked for, but its GPUs are not there.
func TestFreeGPUs(t *testing.T) {
	var got []string
	for _, row := range surveyOf(t).gpus(ClusterSettings{}) {
		got = append(got, fmt.Sprint(row.Node, " ", row.Accelerator, " ", row.Free, "/", row.Total, " ", row.Requestable))
	}
	if want := "[g1 H100 3/8 [1 2 4 8] g2 H100 0/0 [1 2 4 8] g3 H100 0/2 [1 2]]"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}

// Slurm 23.02 refuses a step that asks for GPUs of no type in an allocation whose GPUs have one.
func TestNoStepAsksForGPUs(t *testing.T) {
	testenv.Match(t, batchScript, `srun --overlap`, `!--gres=[^n]|--gpus`)
}

func TestImageNames(t *testing.T) {
	for given, want := range map[[2]string]string{
		{"pyxis", "nvcr.io/nvidia/pytorch:25"}: "nvcr.io#nvidia/pytorch:25", {"pyxis", "pytorch/pytorch"}: "pytorch/pytorch",
		{"pyxis", "/a/b.sqsh"}: "/a/b.sqsh", {"apptainer", "ubuntu:24.04"}: "docker://ubuntu:24.04", {"apptainer", "/a.sif"}: "/a.sif",
		{"podman", "ubuntu"}: "docker.io/ubuntu", {"podman", "localhost/a"}: "localhost/a",
	} {
		if got := imageFor(given[0], given[1]); got != want {
			t.Errorf("%q: got %s, want %s", given, got, want)
		}
	}
}

func TestOnlyVariablesExpandInAPath(t *testing.T) {
	const want = `"$HOME"/'a b/'"${X:?is not set on the cluster}"'y/$(id)/'"${Z:?is not set on the cluster}"`
	if got := expanding("~/a b/${X}y/$(id)/$Z"); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAPersonCannotChooseWhomAServerBecomes(t *testing.T) {
	s := surveyOf(t)
	s.account.Person = "bea"
	al, err := (&Provider{accounts: &accounts{}}).allocation(provider.Ref{Place: s.place("gpu")})
	if err != nil || al.Person != "bea" {
		t.Errorf("a login that calls itself %s led to %q, %v", s.User, al.Person, err)
	}
}
