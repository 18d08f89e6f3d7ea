package trial

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/retry"
	"github.com/aloft-run/aloft/internal/task"
)

// Check is one thing that a trial proves.
type Check string

// The checks, in their order.
const (
	Login       Check = "launch and login"
	Sync        Check = "file sync"
	Driver      Check = "GPU driver"
	Port        Check = "open port"
	Bucket      Check = "bucket"
	Autodown    Check = "autodown"
	NothingLeft Check = "nothing left"
)

const (
	jobTimeout      = 10 * time.Minute
	portTimeout     = 2 * time.Minute
	autodownTimeout = 25 * time.Minute
)

// Result is how a check went. It passed if it has neither a failure nor a reason to be skipped.
type Result struct {
	Check   Check
	Failure error
	Skipped string
	// Detail is what a check that passed has seen.
	Detail string
	Took   time.Duration
}

// Run launches the machine of the plan, for at most the ceiling if there is one, and takes each check.
// It removes what it has made, even once ctx has ended.
func (t *Trial) Run(ctx context.Context, ceiling *float64) (results []Result) {
	t.ceiling = ceiling
	take := func(ctx context.Context, check Check, do func(context.Context) (string, error)) {
		result, start := Result{Check: check, Skipped: t.skipped[check]}, time.Now()
		switch {
		case result.Skipped != "":
		case ctx.Err() != nil:
			result.Skipped = "the trial was interrupted"
		case len(results) > 0 && results[0].Failure != nil && check != NothingLeft:
			result.Skipped = "there is no machine"
		default:
			result.Detail, result.Failure = do(ctx)
			result.Took = time.Since(start)
			if errors.Is(result.Failure, errNoPython) {
				result.Skipped, result.Failure = errNoPython.Error(), nil
			}
		}
		results = append(results, result)
	}
	take(ctx, Login, t.launch)
	take(ctx, Sync, t.checkSync)
	take(ctx, Driver, t.checkDriver)
	take(ctx, Port, t.checkPort)
	take(ctx, Bucket, t.checkBucket)
	take(ctx, Autodown, t.checkAutodown)
	take(context.WithoutCancel(ctx), NothingLeft, t.removeAll)
	return results
}

func (t *Trial) launch(ctx context.Context) (string, error) {
	req, err := t.request(t.wanted)
	if err != nil {
		return "", err
	}
	req.Options = t.planned.Options
	if _, err := t.API.Launch(ctx, t.Call, req, t.Files, t.Events); err != nil {
		return "", err
	}
	c, err := t.cluster(ctx, false)
	if c == nil {
		return "", errors.Join(errors.New("the cluster is not on record"), err)
	}
	return strings.TrimSpace(fmt.Sprintf("%s %s", c.Infra, c.Offer.InstanceType)), nil
}

// cluster returns nil once the cluster is gone.
func (t *Trial) cluster(ctx context.Context, refresh bool) (*api.Cluster, error) {
	found, err := t.API.Status(ctx, t.Call, api.StatusRequest{Patterns: []string{t.name}, Refresh: refresh}, nil)
	if len(found) == 0 {
		return nil, err
	}
	return &found[0], err
}

// submit queues a script, after it has synced a workdir if there is one.
func (t *Trial) submit(ctx context.Context, workdir, script string) (*api.Job, error) {
	req, err := t.request(document{Workdir: workdir, Resources: resources{Infra: t.Infra, GPUs: t.wanted.Resources.GPUs}, Run: script})
	if err != nil {
		return nil, err
	}
	return t.API.Exec(ctx, t.Call, api.ExecRequest{LaunchRequest: req}, t.Files, t.Events)
}

// output waits for a job, which must succeed and print a text.
func (t *Trial) output(ctx context.Context, job *api.Job, wanted string) (string, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, jobTimeout, fmt.Errorf("its job did not end within %s", jobTimeout))
	defer cancel()
	var log bytes.Buffer
	ended, err := t.API.Logs(ctx, t.Call, api.LogsRequest{Cluster: t.name, JobID: job.ID, Follow: true}, &log, t.Events)
	if err == nil && (ended.Status != api.JobSucceeded || !strings.Contains(log.String(), wanted)) {
		err = fmt.Errorf("its job ended as %s, and printed:\n%s", ended.Status, strings.TrimSpace(log.String()))
	}
	return log.String(), err
}

func (t *Trial) checkSync(ctx context.Context) (string, error) {
	job, err := t.submit(ctx, t.folder, "cat "+tokenFile)
	if err == nil {
		_, err = t.output(ctx, job, t.token)
	}
	return "", err
}

// listGPUs prints the first GPU after "found:", if the driver answers a job.
const listGPUs = `if command -v nvidia-smi >/dev/null; then found=$(nvidia-smi --query-gpu=name,driver_version --format=csv,noheader)
else found=$(rocm-smi --showproductname --csv); fi && echo "found:" $(echo "$found" | grep -v '^device' | head -n 1)`

func (t *Trial) checkDriver(ctx context.Context) (string, error) {
	job, err := t.submit(ctx, "", listGPUs)
	if err != nil {
		return "", err
	}
	log, err := t.output(ctx, job, "found: ")
	_, found, _ := strings.Cut(log, "found: ")
	found, _, _ = strings.Cut(found, "\n")
	return fmt.Sprintf("%.80s", found), err
}

var errNoPython = errors.New("the node has no python3 to serve the port with")

func (t *Trial) checkPort(ctx context.Context) (string, error) {
	job, err := t.submit(ctx, "", fmt.Sprintf(`command -v python3 >/dev/null || { echo "%v"; exit; }
cd $(mktemp -d) && echo %s >%s && python3 -m http.server %d`, errNoPython, t.token, tokenFile, port))
	if err != nil {
		return "", err
	}
	own := api.OnCluster{Cluster: t.name}
	endpoints, err := t.API.Endpoints(ctx, t.Call, own, t.Events)
	if err == nil {
		err = t.Events.Step("Reaching the open port", func() error {
			return retry.Policy{Pause: 200 * time.Millisecond, Growth: 1.5, MaxPause: 5 * time.Second, Limit: portTimeout}.Do(ctx, func(int) error {
				failure := t.fetchToken(ctx, endpoints[port])
				if failure == nil {
					return nil
				} else if now, err := t.API.Job(ctx, t.Call, api.JobRequest{OnCluster: own, JobID: job.ID}, nil); err == nil && now.Status.Ended() {
					log, _ := t.output(ctx, job, "") // the log says more than its status
					if strings.Contains(log, errNoPython.Error()) {
						return errNoPython
					}
					return fmt.Errorf("the server on the node ended, and printed:\n%s", log)
				}
				return retry.Again(failure)
			})
		})
	}
	_, cancelErr := t.API.Cancel(ctx, t.Call, api.CancelRequest{OnCluster: own, JobChoice: api.JobChoice{IDs: []int{job.ID}}}, nil)
	return "", errors.Join(err, cancelErr)
}

func (t *Trial) fetchToken(ctx context.Context, address string) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+"/"+tokenFile, nil)
	if err != nil {
		return err
	}
	reply, err := t.HTTP.Do(req)
	if err != nil {
		return fmt.Errorf("port %d cannot be reached from here; a firewall on the way may block it: %w", port, err)
	}
	defer reply.Body.Close()
	if text, _ := io.ReadAll(io.LimitReader(reply.Body, 1024)); strings.TrimSpace(string(text)) != t.token {
		return fmt.Errorf("something other than the node answered on port %d, with %s", port, reply.Status)
	}
	return nil
}

// checkBucket has a job read an uploaded file from a mount, and write one. A job succeeds only once its writes are in the bucket.
func (t *Trial) checkBucket(ctx context.Context) (string, error) {
	d := t.withBucket()
	d.Run = fmt.Sprintf("cd %s && cp %s copy && cat copy", bucketPath, tokenFile)
	req, err := t.request(d)
	if err != nil {
		return "", err
	}
	job, err := t.API.Launch(ctx, t.Call, req, t.Files, t.Events)
	if err == nil {
		_, err = t.output(ctx, job, t.token)
	}
	return t.store(), err
}

func (t *Trial) checkAutodown(ctx context.Context) (string, error) {
	now := api.AutostopRequest{OnClusters: api.OnClusters{Clusters: []string{t.name}}, Autostop: &task.Autostop{Down: true, WaitFor: "none"}}
	if _, err := t.API.Autostop(ctx, t.Call, now, nil); err != nil {
		return "", err
	}
	return "", t.Events.Step("Waiting for the machine to remove itself", func() error {
		pace := retry.Policy{Pause: 500 * time.Millisecond, Growth: 1.5, MaxPause: 10 * time.Second, Limit: autodownTimeout}
		return pace.Do(ctx, func(int) error {
			switch c, err := t.cluster(ctx, true); {
			case err != nil:
				return retry.Again(err)
			case c == nil:
				return nil
			case c.IsStopped():
				return errors.New("the machine stopped, and did not remove itself")
			default:
				return retry.Again(fmt.Errorf("after %s the cluster is still %s %s", autodownTimeout, c.Status, c.Reason))
			}
		})
	})
}

// removeAll relies on a record going only once the cloud has confirmed that all which it stood for is gone.
func (t *Trial) removeAll(ctx context.Context) (string, error) {
	c, err := t.cluster(ctx, false)
	if c != nil {
		_, err = t.API.Down(ctx, t.Call, api.DownRequest{OnClusters: api.OnClusters{Clusters: []string{t.name}}}, t.Events)
	}
	if err != nil {
		return "", fmt.Errorf("%w\nIt may still be billed; run `aloft down %s`", err, t.name)
	}
	buckets, err := t.API.Buckets(ctx, t.Call, api.BucketsRequest{}, nil)
	if slices.ContainsFunc(buckets, func(b api.Bucket) bool { return b.Name == t.bucketName() }) {
		err = fmt.Errorf("its bucket is still there; run `aloft storage delete %s`", t.bucketName())
	}
	return "", err
}
