package slurm_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

func TestATaskCallsSrunOnTypedGPUs(t *testing.T) {
	account := newAccount(t)
	user := account.NewUser()
	// Of these, only the first variable may reach the job.
	account.Write(".profile", "export FROM_PROFILE=site; set -u -o noclobber; IFS=:; sleep() { exit; }; exec /bin/sh\n")
	account.Write(".bashrc", "echo welcome; export SBATCH_CLUSTERS=other SBATCH_GPUS_PER_NODE=8\n")
	user.Write("task.yaml", `
resources: {infra: slurm/lab/short, accelerators: "H100:2", cpus: 4}
num_nodes: 2
config: {slurm: {sbatch_options: {comment: "it's $HOME; `+"`id`"+`", time: 20}}}
setup: echo $SKYPILOT_SETUP_NODE_RANK >>~/setups
run: |
  echo "rank $SKYPILOT_NODE_RANK set up $(cat ~/setups) with $FROM_PROFILE" | tee result
  [ $SKYPILOT_NODE_RANK = 1 ] || srun --ntasks-per-node=2 sh -c 'echo "task $SLURM_PROCID sees $CUDA_VISIBLE_DEVICES"'
`)
	out := user.Must("launch", "-y", "-c", "duo", "task.yaml")
	for _, line := range []string{"rank 0 set up 0 with site$", "rank 1 set up 1 with site$", `task 0 sees \d,\d$`, `task 3 sees \d,\d$`} {
		testenv.Match(t, out, line)
	}
	const want = "it's $HOME; `id` 20:00 gres:gpu:nvidia_h100_80gb_hbm3:2"
	if got := account.Run("squeue --me -ho '%k %l %b'"); got != want {
		t.Errorf("Slurm was given %q, want %q", got, want)
	}
	testenv.Match(t, user.Must("gpus", "list", "--infra", "slurm"), `^node1 +H100 +[0-6] of 8 free +in main, short`)
	await(t, `worker1/1 +H100`, func() string { return user.Must("top", "duo") })

	testenv.Match(t, user.Must("down", "-y", "duo"), `The files of duo stay in /home/\w+/aloft-clusters/duo/lab-\d+ on lab`)
	if kept, _ := filepath.Glob(filepath.Join(account.Home, "aloft-clusters/duo/*/*/sky_workdir/result")); len(kept) != 2 {
		t.Errorf("the outputs that are left are %v", kept)
	}
}

// The node with untyped GPUs is also the one that the login host reaches only through Slurm.
func TestUntypedGPUsBehindAFirewall(t *testing.T) {
	account := newAccount(t)
	user := account.NewUser()
	refused(t, user, `GPUs of no type, whose model slurm.gpu_partition_map can name`,
		"launch", "-y", "--infra", "slurm", "--gpus", "L4", "true")
	user.Write("~/.sky/config.yaml",
		"slurm: {gpu_partition_map: {l4: untyped}, cluster_configs: {lab: {workdir: '$HOME/a b%j', tmpdir: /var/tmp}}}")
	user.Write("data/big", strings.Repeat("\x00\xff\r\n\x03", 400_000))
	out := user.Must("launch", "-y", "-c", "dev", "--gpus", "L4", "--workdir", "data",
		`echo "$PWD has $(wc -c <big) for $CUDA_VISIBLE_DEVICES"`)
	testenv.Match(t, out, `/a b%j/aloft-clusters/dev/lab-\d+/head/sky_workdir has 2000000 for \d$`)
	if got := account.Run("squeue --me -aho '%P %b'"); got != "untyped gres:gpu:1" {
		t.Errorf("Slurm was given %q", got)
	}
	if marks, _ := filepath.Glob(filepath.Join(account.Home, "a b%j/.aloft-slurm/clusters/lab/*/firewalled")); len(marks) != 1 {
		t.Error("the firewall was not noted, so each command waits for it")
	}
	// The cluster is found where it was made, whatever the config says now.
	if err := os.Remove(user.Vars.ExpandHome("~/.sky/config.yaml")); err != nil {
		t.Fatal(err)
	}
	testenv.Match(t, user.Must("status", "--refresh"), `^dev .* UP `)
}

func TestWhatCanNeverStartIsRefusedAtOnce(t *testing.T) {
	account := newAccount(t)
	user := account.NewUser()
	for setting, pattern := range map[string]string{
		"sbatch_options={time: '5:00:00'}":        `time is 5:00:00, and the partition allows 04:00:00`,
		"sbatch_options={gres: 'gpu:1'}":          `cannot honour slurm.sbatch_options.gres: set accelerators`,
		"sbatch_options={cluster: other}":         `cannot honour slurm.sbatch_options.cluster: name them in infra`,
		"sbatch_options={constraint: absent}":     `Slurm refused the job: .*Invalid feature specification`,
		"sbatch_options={colour: red}":            `Slurm refused the job: .*unrecognized option '--colour=red'`,
		"cluster_configs.lab.workdir=/tmp/x$USER": `set slurm.cluster_configs.lab.workdir to a folder that the nodes share`,
		"cluster_configs.lab.workdir=$NOWHERE":    `NOWHERE: is not set on the cluster`,
		`cluster_configs.lab.workdir=/a\b`:        `workdir has a backslash`,
		"cluster_configs.lab.tmpdir=/absent":      `failed: .*/absent/aloft-.*No such file`,
	} {
		refused(t, user, pattern, "launch", "-y", "--infra", "slurm/lab/main", "--config", "slurm."+setting, "true")
	}
	refused(t, user, `no partition absent, which the task names; its partitions are: main, short`,
		"launch", "-y", "--infra", "slurm/lab/absent")
	testenv.Match(t, user.Must("status"), "No existing clusters")

	// A managed job fails with Slurm's words, and does not take them for a lack of room.
	withController(t, user).Run("jobs", "launch", "-y", "--infra", "slurm/lab/main",
		"--config", "slurm.sbatch_options={constraint: absent}", "true")
	await(t, `(?s)FAILED.*Invalid feature`, func() string { return user.Must("jobs", "queue", "-v", "-o", "json") })
}

// An allocation must not hold its nodes once nothing runs there that could end it.
func TestAnAllocationEndsWithItsAgent(t *testing.T) {
	account := newAccount(t)
	user := account.NewUser()
	launch := []string{"launch", "-y", "-c", "duo", "--infra", "slurm/lab/short", "--num-nodes", "2", "true"}
	user.Must(launch...)
	user.Run("ssh", "duo-worker1", "kill -KILL $(ps -o ppid= -p $PPID)")
	awaitNoJobs(t, account)
	testenv.Match(t, user.Must(launch...), "SUCCEEDED")

	// A login that leads elsewhere must not make a running cluster look gone.
	user.Write("~/.slurm/config", account.HostBlock(testenv.SlurmCluster, "other"))
	refused(t, user, `(?i)permission denied|now leads to other on lab`, "down", "-y", "duo")
	account.Admit(user)

	account.Run("scancel --me")
	awaitNoJobs(t, account)
	testenv.Match(t, user.Run("status", "--refresh").Output(), `duo is gone: Slurm's job \d+ was cancelled`)
}
