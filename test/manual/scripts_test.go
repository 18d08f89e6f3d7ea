package manual_test

import (
	"path/filepath"
	"strings"

	"github.com/aloft-run/aloft/internal/testenv"
)

// referenceOfAPI is the help's examples under `aloft api`. They have a reader of their own, as signing in redirects every later command.
const referenceOfAPI = reference + " api"

const (
	sayHostname = "echo on `hostname`"
	// serveHTTP leaves a server on the head at each port that the pages forward.
	serveHTTP = `aloft exec dev 'for port in 8888 6006; do setsid python3 -m http.server $port >/dev/null 2>&1 & done'`
	// makeCertificate makes cert.pem for localhost, and key.pem.
	makeCertificate = `openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost ` +
		`-out cert.pem -keyout key.pem`
	// resultsTask leaves files on its nodes for cp to fetch.
	resultsTask = "run: mkdir -p checkpoints && echo weights | tee checkpoints/1 >model.pt"
)

var aTask = map[string]string{"task.yaml": "run: echo trained"}

// anyDay keeps a deadline far enough off, on whichever day the test runs.
var anyDay = map[string]string{"'fri 18:00'": "3d"}

func run(text string) func(*reader) { return func(r *reader) { r.sh(text) } }

// scripts has what each page needs and should print, by the page's path.
var scripts = map[string]script{
	"README.md": {
		steps: map[string]step{
			"examples/train":            {want: "epoch 20 of 20"},
			"demo:model.json":           {check: "grep hidden model.json"},
			"examples/project":          {want: "epoch 3 of 3"},
			"nvidia-smi":                {want: h100},
			"exec dev examples/project": {before: run("echo echo edited >>examples/project/train.sh"), want: `\) edited$`},
			"ssh dev":                   {input: sayHostname, want: `^on \S*dev`},
			"dev:results":               {check: "grep epochs=3 results/summary.txt"},
			"pipeline.yaml":             {want: "training as .*scoring"},
			"--endpoint":                {want: `^http://127\.0\.0\.1:\d+$`},
		},
	},
	"docs/autodown.md": {place: aws, files: aTask, steps: map[string]step{
		"task.yaml": {want: "trained"},
		"-i 120":    {want: "stopped after 120 idle minutes"},
		"--cancel":  {want: "will stay up"},
	}},
	"docs/catalog.md": {place: aws, steps: map[string]step{
		"gpus list":         {want: "H100"},
		"gpus list H100":    {want: `p5\.48xlarge .*\$50\.000`},
		"gpus list -o json": {want: `"instance_type": "p5\.48xlarge"`},
	}},
	"docs/clouds.md": {place: aws, files: aTask, steps: map[string]step{
		"aloft check": {want: "AWS: enabled"},
		"--use-spot":  {want: "p5.48xlarge.*trained"},
		"aloft stop":  {check: "aloft status -r dev | grep STOPPED"},
		"aloft start": {check: "aloft status -r dev | grep UP"},
		"cost-report": {want: "dev "},
	}},
	"docs/dashboard.md": {place: nothing, steps: map[string]step{
		"aloft dashboard": {want: `http://127\.0\.0\.1:\d+/`},
	}},
	"docs/deadlines.md": {
		place: aws, files: map[string]string{"train.yaml": "run: echo trained"}, standIns: anyDay,
		steps: map[string]step{
			"jobs launch":   {want: "Likely cost.*trained"},
			"jobs queue":    {want: "100% +met"},
			"jobs simulate": {want: "Failover to the cheapest spot"},
		},
	},
	"docs/deploying.md": { // the image holds no aloft, so the server never starts
		standIns: map[string]string{
			"-n aloft": "-n $NAMESPACE --set taskNamespaces={$NAMESPACE-tasks}", "registry.example.com/aloft:1": "$IMAGE",
		},
		setUp: func(r *reader) {
			r.Vars["PATH"] += ":" + filepath.Dir(testenv.Server(r.t, "helm", "helm"))
			r.t.Cleanup(func() {
				r.sh("helm uninstall aloft --ignore-not-found; kubectl delete namespace $NAMESPACE-tasks --ignore-not-found --wait=false")
			})
		},
		steps: map[string]step{"helm install": {want: "aloft api login", check: "kubectl get deployments -o name | grep aloft"}},
	},
	"docs/files.md": {
		place: nothing, files: map[string]string{"task.yaml": resultsTask, "data/a.csv": "rows"},
		setUp: run("aloft launch -y -c dev --num-nodes 2 task.yaml"),
		steps: map[string]step{
			"dev:checkpoints": {check: "grep weights checkpoints/1"},
			"dev-worker1":     {check: "ssh dev-worker1 grep rows in/a.csv"},
			"dev:*.pt":        {check: "grep weights models/model.pt"},
		},
	},
	"docs/healing.md": {
		place: nothing,
		setUp: run(`aloft launch -y -d -c dev 'sleep 600' && aloft jobs launch -y -d 'sleep 601' &&
			until aloft jobs debug 1 | grep -q 'sleep 601' && aloft debug dev | grep -q 'sleep 600'; do sleep 0.5; done`),
		steps: map[string]step{
			"aloft debug dev": {want: "sleep 600"},
			"jobs debug":      {want: "sleep 601"},
			"debug-dump":      {check: "python3 -m zipfile -l dump.zip | grep jobs/1/ranks.txt"},
		},
	},
	"docs/http-api.md": {
		setUp: func(r *reader) {
			server := r.StartAPIServer()
			r.Vars["URL"], r.Vars["TOKEN"] = server.Endpoint, server.Token
		},
		steps: map[string]step{
			"clusters/launch": {want: `"result":`},
			"queue/logs":      {want: h100},
			"clusters/down":   {check: "aloft status -o json | grep -Fx []"},
		},
	},
	"docs/jobs.md": {place: nothing, setUp: run("aloft launch -y -c dev"), steps: map[string]step{
		"aloft exec":   {check: "aloft queue dev | grep RUNNING"},
		"aloft queue":  {want: "^1 .*RUNNING"},
		"aloft logs":   {endless: true, want: "Job started"},
		"aloft cancel": {check: "aloft queue dev | grep CANCELLED"},
	}},
	"docs/kubernetes.md": {
		standIns: map[string]string{"pytorch/pytorch:latest": "$IMAGE", "-n research": "-n $NAMESPACE"},
		steps: map[string]step{
			"gpus list":    {want: "L4"},
			"aloft launch": {want: h100},
			"--kubernetes": {want: "dev "},
			"rolebinding":  {check: "kubectl auth can-i create pods --as USER"},
		},
	},
	"docs/local.md": {place: nothing, steps: map[string]step{"launch": {want: `rank 1 of 2; the first node is at 127\.0\.0\.1$`}}},
	"docs/monitoring.md": {place: nothing, setUp: run("aloft launch -y -c dev"), steps: map[string]step{
		"--history": {want: `^head `},
	}},
	"docs/managed-jobs.md": {steps: map[string]step{
		"jobs queue":  {want: "train"},
		"jobs logs":   {endless: true, want: "attempt 1 starts at step 0"},
		"jobs cancel": {check: "aloft jobs queue | grep CANCELLED"},
	}},
	"docs/migrating.md": {place: aws, files: aTask, steps: map[string]step{
		"ln -s":    {check: "sky --version"},
		"--dryrun": {want: "m6i.2xlarge"},
	}},
	"docs/results.md": {
		place: nothing, setUp: func(r *reader) { r.Write("task.yaml", shownFile(r.t, "docs/results.md", "task.yaml")) },
		steps: map[string]step{
			"1:metrics.json": {check: "grep loss metrics.json"},
			"1: results":     {check: "grep weights results/checkpoints/last.pt"},
			"train*":         {check: "grep loss results/1/metrics.json"},
			"ssh debug-2":    {before: run("aloft jobs wait 2 || test $? = 100"), want: "^clue$"},
			"jobs cancel":    {want: "Cancelling 1 managed job"},
		},
	},
	"docs/server.md": {
		place: nothing, standIns: map[string]string{"aloft.example.com": "localhost"}, setUp: withCertificate,
		steps: map[string]step{
			"tokens create": {want: `sky_\w+`},
			"api login":     {before: becomeAnn, input: "$TOKEN", check: "aloft api info | grep ann"},
		},
	},
	"docs/services.md": {steps: map[string]step{
		"curl":           {want: "parrot"},
		"serve update":   {want: "version 2"},
		"serve rollback": {want: "version 3"},
	}},
	"docs/slurm.md": {
		place: slurm, files: map[string]string{"train.yaml": "run: echo GPUs $CUDA_VISIBLE_DEVICES"},
		steps: map[string]step{
			"check slurm":  {want: "partition main"},
			"gpus list":    {want: "H100"},
			"aloft launch": {want: `GPUs \d,\d`},
			"aloft down":   {want: "stay in"},
		},
	},
	"docs/ssh-pools.md": {
		place: sshHosts, files: map[string]string{"train.yaml": "run: echo GPUs $CUDA_VISIBLE_DEVICES"}, setUp: withThePoolShown,
		steps: map[string]step{
			"check ssh":    {want: "H100.*H100"},
			"ssh up":       {want: "H100.*H100"},
			"ssh down":     {check: `ssh -i ~/.ssh/lab "ada@$HOST1" '! ls -d .aloft-hosts/*'`},
			"aloft launch": {want: "GPUs 0,1"},
		},
	},
	"docs/ssh.md": {
		place: sshHosts, files: map[string]string{"task.yaml": resultsTask, "data.csv": "rows"},
		setUp: func(r *reader) {
			withThePoolShown(r)
			r.sh("aloft launch -y -c dev --num-nodes 2 task.yaml; " + serveHTTP)
		},
		steps: map[string]step{
			"ssh dev":              {input: sayHostname, want: `^on host\d`},
			"scp":                  {check: "grep weights model.pt"},
			"ssh -L":               {input: sayHostname, want: `^on host\d`},
			"aloft ssh dev nvidia": {want: h100},
			"dev:checkpoints":      {check: "grep weights checkpoints/1"},
			"data.csv":             {check: "ssh dev-worker1 grep rows in/data.csv"},
			"port-forward":         {endless: true, want: "9000", check: "curl -f localhost:8888/model.pt localhost:9000/model.pt"},
		},
	},
	"docs/sweeps.md": {
		place: nothing,
		setUp: func(r *reader) {
			for _, file := range []string{"train.yaml", "nightly.yaml"} {
				r.Write(file, shownFile(r.t, "docs/sweeps.md", file))
			}
		},
		steps: map[string]step{
			"--sweep LR":     {want: `6 managed jobs \(2 LR × 3 SEED\), at most 2 at a time.*IDs: 1-6`},
			"queue -n sweep": {want: "LR=0.01 SEED=3"},
			"wait -n sweep":  {want: "Job 6 is FAILED.*Retrying 6 as 7"},
			"logs 1-2":       {want: "rate 0.1 and seed 1.*rate 0.1 and seed 2"},
			"--after":        {want: "compared"},
			"nightly.yaml":   {want: "in Europe/Berlin, next on"},
			"jobs cancel":    {want: "Cancelling 1 managed job"},
		},
	},
	"docs/task-file.md": {
		place: nothing,
		setUp: func(r *reader) {
			r.Vars["HF_TOKEN"] = "anything"
			r.Write("task.yaml", shownFile(r.t, "docs/task-file.md", "task.yaml"))
		},
		steps: map[string]step{"validate": {want: "H100:8.*EPOCHS=3"}},
	},
	"docs/tutorial.md": {
		place: nothing,
		setUp: func(r *reader) {
			for _, file := range []string{"train.sh", "task.yaml"} {
				r.Write(file, shownFile(r.t, "docs/tutorial.md", file))
			}
		},
		steps: map[string]step{
			"aloft launch": {want: "epoch 3 of 3"},
			"aloft status": {want: "^demo .*UP"},
			"aloft logs":   {want: "epoch 3 of 3"},
			"EPOCHS=2":     {want: "epoch 2 of 2.*saved the model"},
			"EPOCHS=600":   {check: "aloft queue demo | grep RUNNING"},
			"aloft queue":  {want: "^3 .*RUNNING.*^2 .*SUCCEEDED"},
			"aloft cancel": {check: "aloft queue demo | grep CANCELLED"},
			"cat results":  {want: "^trained for 2 epochs$"},
			"ssh demo":     {want: `^train\.sh$`},
			"jobs launch":  {want: "epoch 3 of 3.*saved the model"},
			"jobs queue":   {want: "train .*SUCCEEDED"},
			"jobs logs":    {want: "saved the model"},
			"aloft down":   {check: "aloft status -o json | grep -Fx []"},
		},
	},
	"docs/volumes.md": {files: map[string]string{"data/a.csv": "rows"}, steps: map[string]step{
		"*.csv":      {check: "grep rows tables/inputs/data/a.csv"},
		"volumes ls": {want: "checkpoints .*100Gi"},
	}},

	reference: {
		place: aws, standIns: anyDay,
		files: map[string]string{
			"task.yaml":  "{workdir: ., num_nodes: 2, resources: {accelerators: 'H100:8'}, " + resultsTask + "}",
			"train.yaml": "run: echo trained", "shard.yaml": "run: echo shard $SKYPILOT_JOB_RANK",
			"train.py": "print('trained')", "eval.py": "print('evaluated')", "data.csv": "rows",
		},
		setUp: func(r *reader) {
			r.Vars["HF_TOKEN"] = "anything"
			r.sh("aloft launch -y -c dev task.yaml; " + serveHTTP + "; aloft jobs pool apply -y -p eval examples/managed/pool.yaml --cpus 8")
		},
		steps: map[string]step{
			"dev:checkpoints":       {check: "grep weights checkpoints/1"},
			"dev:*.pt":              {check: "grep weights models/model.pt"},
			"data.csv":              {check: "ssh dev-worker1 grep rows inputs/data.csv"},
			"eval.py":               {want: "evaluated"},
			"train.yaml":            {want: "trained"},
			"shard.yaml":            {check: "aloft jobs logs 3 | grep 'shard 0'"},
			"port-forward dev 8888": {endless: true, want: "8888", check: "curl -f localhost:8888/model.pt"},
			"port-forward dev 9000": {endless: true, want: "8265", check: "curl -f localhost:9000/model.pt"},
			"-o json":               {want: `"MODEL": ?"small"`},
		},
	},
	referenceOfAPI: {
		place: nothing, standIns: map[string]string{"aloft.example.com": "localhost"},
		setUp: func(r *reader) {
			withCertificate(r)
			r.sh("aloft api start --port 443 --tls-cert cert.pem --tls-key key.pem; aloft api users add ann")
			becomeAnn(r)
			r.Write("token.txt", r.Vars["TOKEN"])
		},
		steps: map[string]step{
			"api login": {input: "$TOKEN", check: "aloft api info | grep ann && aloft api logout"},
		},
	},

	"examples/hello.yaml":      {place: nothing, steps: map[string]step{"launch": {want: "Setup runs first.*Hello from .*job 1"}}},
	"examples/multi-node.yaml": {steps: map[string]step{"launch": {want: `rank 1 of 2; the first node is at [\d.]+$`}}},
	"examples/project/task.yaml": {place: nothing, steps: map[string]step{
		"aloft launch": {want: "The key has 8 characters.*epoch 3 of 3"},
		"aloft cp":     {check: "grep epochs=5 results/summary.txt"},
	}},
	"examples/train/task.yaml": {place: nothing, steps: map[string]step{
		"launch":   {want: "epoch 40 of 40"},
		"aloft cp": {check: "grep hidden model.json"},
	}},
	"examples/sweep/task.yaml": {place: nothing, steps: map[string]step{
		"jobs cp": {want: "Fetched 30 files", check: "test $(cut -d' ' -f6- results/*/metrics.txt | sort -u | wc -l) = 30"},
		"sort -g": {want: `^0\.000\d+ is the loss for LR=`},
	}},
	"examples/service/task.yaml":       {steps: map[string]step{"curl": {want: `"hello ".*"there ".*\[DONE\]`}}},
	"examples/managed/checkpoint.yaml": {steps: map[string]step{"jobs launch": {endless: true, want: "attempt 1 starts at step 0"}}},
	"examples/managed/group.yaml":      {steps: map[string]step{"jobs launch": {want: "reached the buffer"}}},
	"examples/managed/pipeline.yaml":   {place: nothing, steps: map[string]step{"jobs launch": {want: "training as sky-managed-.*scoring"}}},
	"examples/managed/pool.yaml":       {steps: map[string]step{"jobs launch": {want: "the weights"}}},
}

func withCertificate(r *reader) {
	r.sh(makeCertificate)
	r.Vars["SSL_CERT_FILE"] = r.Dir + "/cert.pem"
}

// becomeAnn moves the reader from the server's machine to one with no state, and gives them Ann's token as $TOKEN.
func becomeAnn(r *reader) {
	r.Vars["TOKEN"] = strings.TrimSpace(r.Must("api", "tokens", "create", "--user", "ann"))
	r.Vars["ALOFT_HOME"] = r.t.TempDir()
	r.t.Cleanup(func() { delete(r.Vars, "ALOFT_HOME") })
}

// withThePoolShown writes the pool's file as its page has it, but for the hosts' addresses.
func withThePoolShown(r *reader) {
	const file = "~/.sky/ssh_node_pools.yaml"
	hosts := strings.NewReplacer("gpu1", r.Vars["HOST1"], "192.0.2.7", r.Vars["HOST2"])
	r.Write(file, hosts.Replace(shownFile(r.t, "docs/ssh-pools.md", file)))
	r.sh(`cp "$KEY" ~/.ssh/lab; cp "$KEY" ~/.ssh/other`)
}
