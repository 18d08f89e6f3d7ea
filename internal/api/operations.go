package api

import (
	"context"
	"io"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/snapshot"
	"github.com/aloft-run/aloft/internal/task"
)

// Transport carries operations to where they run: a *Service in this process, or a server.
type Transport interface {
	Invoke(ctx context.Context, op *Operation, in Invocation) error
	// Connect returns a connection to the node with a host name: CLUSTER, or CLUSTER-workerN.
	Connect(ctx context.Context, call Call, host string) (Node, error)
	// Dial returns a stream to a node's SSH server, for a client that authenticates by itself.
	Dial(ctx context.Context, call Call, host string) (io.ReadWriteCloser, error)
}

// Client is every operation, wherever it runs. Each field stands for the method of
// Service that has its name. To add one, add its field here and its line to NewClient.
type Client struct {
	transport  Transport
	operations []*Operation

	Plan   FilesFunc[LaunchRequest, Plan]
	Launch FilesFunc[LaunchRequest, *Job]
	Exec   FilesFunc[ExecRequest, *Job]

	UploadBase Func[UploadRequest, snapshot.Base]
	Access     Func[AccessRequest, Access]
	Hosts      Func[None, map[string]string]

	Requests      Func[RequestsRequest, []Request]
	RequestLog    Func[RequestLogRequest, Outcome]
	CancelRequest Func[OnRequest, None]

	WhoAmI       Func[None, Identity]
	UseWorkspace Func[UseWorkspaceRequest, None]
	BrowserLink  Func[None, string]
	Tokens       Func[TokensRequest, []Token]
	CreateToken  Func[CreateTokenRequest, MintedToken]
	RevokeToken  Func[RevokeTokenRequest, Token]
	Users        Func[None, []Account]
	AddUser      Func[AddUserRequest, Account]
	SetUser      Func[SetUserRequest, Account]
	AuditTrail   Func[AuditRequest, []AuditEntry]
	RotateKey    Func[None, KeyRotation]

	Status     Func[StatusRequest, []Cluster]
	Down       Func[DownRequest, None]
	Stop       Func[StopRequest, None]
	Start      Func[StartRequest, None]
	CostReport Func[CostRequest, []ClusterCost]
	Autostop   Func[AutostopRequest, None]
	History    Func[OnCluster, []event.Event]
	Failures   Func[None, []ClusterFailure]
	Endpoints  Func[OnCluster, map[int]string]
	Metrics    Func[MetricsRequest, []ClusterMetrics]

	Queue   Func[OnCluster, []Job]
	Job     Func[JobRequest, Job]
	Debug   Func[JobRequest, []JobReport]
	Cancel  Func[CancelRequest, []Job]
	Logs    StreamFunc[LogsRequest, Job]
	HookLog StreamFunc[HookLogRequest, None]

	LaunchJob   FilesFunc[JobSubmission, []int]
	ManagedJobs Func[JobQueueRequest, JobQueue]
	HasOpenJobs Func[None, bool]
	CancelJobs  Func[CancelJobsRequest, []int]
	RetryJobs   Func[RetryJobsRequest, []JobRetry]
	WaitJobs    StreamFunc[WaitJobsRequest, []JobResult]
	JobLogs     StreamFunc[JobLogsRequest, ManagedJob]

	JobArtifacts      Func[ArtifactsRequest, ArtifactList]
	DownloadArtifacts StreamFunc[DownloadArtifactsRequest, None]
	OpenVolume        StreamFunc[OpenVolumeRequest, None]

	ApplyVolume   Func[task.VolumeSpec, None]
	Volumes       Func[VolumesRequest, []Volume]
	KnowVolumes   Func[KnownVolumes, None]
	DeleteVolumes Func[DeleteVolumesRequest, None]
	Buckets       Func[BucketsRequest, []Bucket]
	DeleteBuckets Func[DeleteBucketsRequest, None]
	EnableMounts  Func[MountsRequest, None]

	PlanService      FilesFunc[ServiceRequest, Plan]
	ApplyService     FilesFunc[ServiceRequest, ServiceState]
	ReviseService    Func[ReviseRequest, ServiceState]
	DownServices     Func[DownServicesRequest, None]
	Services         Func[ServicesRequest, []ServiceState]
	ServiceToken     Func[OnService, task.Secret]
	ServiceTraffic   Func[TrafficRequest, []TrafficPoint]
	ServiceAddresses Func[None, ServiceAddresses]
	ServiceLogs      StreamFunc[ServiceLogsRequest, None]

	Check           Func[CheckRequest, []InfraCheck]
	ConfiguredInfra Func[None, []string]
	Tenants         Func[TenantsRequest, []Tenancy]

	GPUs      Func[GPURequest, []GPUStock]
	GPUPrices Func[GPURequest, GPUPrices]
	LabelGPUs Func[LabelRequest, None]

	BadNodes   Func[None, []BadNode]
	ClearNodes Func[ClearNodesRequest, []BadNode]

	SetUpPools    Func[PoolsRequest, None]
	TakeDownPools Func[PoolsRequest, None]

	ExternalLinks Func[None, []config.ExternalLink]
}

// NewClient returns the operations as they are reached through a transport.
func NewClient(transport Transport) *Client {
	c := &Client{transport: transport}

	declareFiles(c, &c.Plan, (*Service).Plan, Spec{"clusters/plan", auth.User, Reads, "Work out where a task would run"})
	declareFiles(c, &c.Launch, (*Service).Launch,
		Spec{launchOperation, auth.User, LongRunning, "Make or repair a cluster, and submit a task to it"})
	declareFiles(c, &c.Exec, (*Service).Exec, Spec{execOperation, auth.User, LongRunning, "Submit a task to a running cluster"})

	declare(c, &c.UploadBase, (*Service).UploadBase,
		Spec{"uploads/base", auth.User, Reads, "Say what the next upload of a tree may leave out"})
	declare(c, &c.Access, (*Service).Access, Spec{"clusters/access", auth.User, Writes, "Fetch the key to a cluster"})
	declare(c, &c.Hosts, (*Service).Hosts, Spec{"clusters/hosts", auth.Viewer, Reads, "List the caller's clusters that can be entered"})

	declare(c, &c.Requests, (*Service).Requests, Spec{"requests/list", auth.Viewer, Reads, "List the slow operations that were accepted"})
	declare(c, &c.RequestLog, (*Service).RequestLog,
		Spec{"requests/log", auth.Viewer, Reads, "Replay a request's events, and return its outcome"})
	declare(c, &c.CancelRequest, (*Service).CancelRequest, Spec{"requests/cancel", auth.User, Writes, "Cancel a request"})

	declare(c, &c.WhoAmI, (*Service).WhoAmI, Spec{"me/describe", auth.Viewer, Reads, "Describe the caller, their workspaces and their limits"})
	declare(c, &c.UseWorkspace, (*Service).UseWorkspace,
		Spec{"me/use-workspace", auth.Viewer, Writes, "Set the workspace that the caller prefers"})
	declare(c, &c.BrowserLink, (*Service).BrowserLink, Spec{"me/link", auth.Viewer, Writes, "Make a link that signs a browser in, once"})
	declare(c, &c.Tokens, (*Service).Tokens, Spec{"tokens/list", auth.Viewer, Reads, "List tokens and sessions"})
	declare(c, &c.CreateToken, (*Service).CreateToken, Spec{"tokens/create", auth.Viewer, Writes, "Make a token"})
	declare(c, &c.RevokeToken, (*Service).RevokeToken, Spec{"tokens/revoke", auth.Viewer, Writes, "End a token"})
	declare(c, &c.Users, (*Service).Users, Spec{"users/list", auth.Admin, Reads, "List people and service accounts"})
	declare(c, &c.AddUser, (*Service).AddUser, Spec{"users/add", auth.Admin, Writes, "Add a person or a service account"})
	declare(c, &c.SetUser, (*Service).SetUser, Spec{"users/set", auth.Admin, Writes, "Change a user's role, or shut them out"})
	declare(c, &c.AuditTrail, (*Service).AuditTrail, Spec{"audit/list", auth.Admin, Reads, "List who did what"})
	declare(c, &c.RotateKey, (*Service).RotateKey, Spec{"secret-key/rotate", auth.Admin, LongRunning, "Encrypt every secret with a new key"})

	declare(c, &c.Status, (*Service).Status, Spec{"clusters/status", auth.Viewer, Reads, "List clusters"})
	declare(c, &c.Down, (*Service).Down, Spec{downOperation, auth.User, LongRunning, "Remove clusters"})
	declare(c, &c.Stop, (*Service).Stop, Spec{stopOperation, auth.User, LongRunning, "Turn clusters off, and keep their disks"})
	declare(c, &c.Start, (*Service).Start, Spec{startOperation, auth.User, LongRunning, "Start stopped clusters again"})
	declare(c, &c.CostReport, (*Service).CostReport, Spec{"clusters/costs", auth.Viewer, Reads, "Estimate what clusters have cost"})
	declare(c, &c.Autostop, (*Service).Autostop, Spec{"clusters/autostop", auth.User, LongRunning, "Set what happens to idle clusters"})
	declare(c, &c.Failures, (*Service).Failures, Spec{"clusters/failures", auth.Viewer, Reads, "List the clusters that have lately failed"})
	declare(c, &c.History, (*Service).History, Spec{"clusters/history", auth.Viewer, Reads, "List what has happened to a cluster"})
	declare(c, &c.Endpoints, (*Service).Endpoints, Spec{"clusters/endpoints", auth.Viewer, Reads, "Map a cluster's open ports to addresses"})
	declare(c, &c.Metrics, (*Service).Metrics, Spec{"clusters/metrics", auth.Viewer, Reads, "Measure the nodes, GPUs and jobs of clusters"})

	declare(c, &c.Queue, (*Service).Queue, Spec{"queue/list", auth.Viewer, Reads, "List a cluster's jobs"})
	declare(c, &c.Job, (*Service).Job, Spec{"queue/job", auth.Viewer, Reads, "Describe a cluster's job"})
	declare(c, &c.Debug, (*Service).Debug, Spec{"queue/debug", auth.User, Reads, "Show the processes and stacks of a cluster's jobs"})
	declare(c, &c.Cancel, (*Service).Cancel, Spec{"queue/cancel", auth.User, LongRunning, "Cancel a cluster's jobs"})
	declareStream(c, &c.Logs, (*Service).Logs, Spec{"queue/logs", auth.Viewer, Reads, "Stream a job's log"})
	declareStream(c, &c.HookLog, (*Service).HookLog, Spec{"clusters/hook-log", auth.Viewer, Reads, "Stream the output of a cluster's hooks"})

	declareFiles(c, &c.LaunchJob, (*Service).LaunchJob, Spec{launchJobOperation, auth.User, LongRunning, "Submit a managed job"})
	declare(c, &c.ManagedJobs, (*Service).ManagedJobs,
		Spec{"jobs/queue", auth.Viewer, Reads, "List managed jobs, with their attempts and costs"})
	declare(c, &c.HasOpenJobs, (*Service).HasOpenJobs,
		Spec{"jobs/busy", auth.Viewer, Reads, "Say whether any managed job needs the controller"})
	declare(c, &c.CancelJobs, (*Service).CancelJobs, Spec{"jobs/cancel", auth.User, Writes, "Cancel managed jobs"})
	declare(c, &c.RetryJobs, (*Service).RetryJobs, Spec{"jobs/retry", auth.User, Writes, "Run managed jobs again, as new jobs"})
	declareStream(c, &c.WaitJobs, (*Service).WaitJobs, Spec{"jobs/wait", auth.Viewer, Reads, "Wait until managed jobs have ended"})
	declareStream(c, &c.JobLogs, (*Service).JobLogs,
		Spec{"jobs/logs", auth.Viewer, Reads, "Stream a managed job's log, across its recoveries"})

	declare(c, &c.JobArtifacts, (*Service).JobArtifacts, Spec{"jobs/artifacts", auth.Viewer, Reads, "List the files kept of a managed job"})
	declareStream(c, &c.DownloadArtifacts, (*Service).DownloadArtifacts,
		Spec{"jobs/download", auth.Viewer, Reads, "Stream the files kept of a managed job, as a tar archive"})

	declareStream(c, &c.OpenVolume, (*Service).OpenVolume,
		Spec{openVolumeOperation, auth.User, Reads, "Name a node that has a volume mounted, and keep it up until the caller leaves"})
	declare(c, &c.ApplyVolume, (*Service).ApplyVolume, Spec{"volumes/apply", auth.User, LongRunning, "Make or adopt a volume"})
	declare(c, &c.Volumes, (*Service).Volumes, Spec{"volumes/list", auth.Viewer, Reads, "List volumes, and who is using each"})
	declare(c, &c.KnowVolumes, (*Service).KnowVolumes, Spec{"volumes/know", auth.Admin, Writes, "Tell a controller of its owner's volumes"})
	declare(c, &c.DeleteVolumes, (*Service).DeleteVolumes, Spec{"volumes/delete", auth.User, LongRunning, "Delete volumes that nothing uses"})
	declare(c, &c.Buckets, (*Service).Buckets, Spec{"storage/list", auth.Viewer, Reads, "List the buckets that aloft made"})
	declare(c, &c.DeleteBuckets, (*Service).DeleteBuckets, Spec{"storage/delete", auth.User, LongRunning, "Delete buckets that aloft made"})
	declare(c, &c.EnableMounts, (*Service).EnableMounts,
		Spec{"storage/enable-mounts", auth.Admin, LongRunning, "Let unprivileged pods mount buckets"})

	declareFiles(c, &c.PlanService, (*Service).PlanService,
		Spec{"services/plan", auth.User, Reads, "Work out where a service's replicas, or a pool's workers, would run"})
	declareFiles(c, &c.ApplyService, (*Service).ApplyService,
		Spec{applyServiceOperation, auth.User, Writes, "Make a service or a pool, or give it a new version"})
	declare(c, &c.ReviseService, (*Service).ReviseService,
		Spec{reviseServiceOperation, auth.User, Writes, "Roll a service back, or resize a pool"})
	declare(c, &c.DownServices, (*Service).DownServices,
		Spec{"services/down", auth.User, LongRunning, "Remove services or pools, or one replica"})
	declare(c, &c.Services, (*Service).Services, Spec{"services/status", auth.Viewer, Reads, "List services or pools"})
	declare(c, &c.ServiceToken, (*Service).ServiceToken, Spec{"services/token", auth.User, Reads, "Show the token that aloft gave a service"})
	declare(c, &c.ServiceTraffic, (*Service).ServiceTraffic,
		Spec{"services/traffic", auth.Viewer, Reads, "List a service's request rate, latency and errors over time"})
	declare(c, &c.ServiceAddresses, (*Service).ServiceAddresses,
		Spec{"services/addresses", auth.Viewer, Reads, "Map the ports of services on a placed controller to addresses"})
	declareStream(c, &c.ServiceLogs, (*Service).ServiceLogs,
		Spec{"services/logs", auth.Viewer, Reads, "Stream the log of a replica, a controller or a balancer"})

	declare(c, &c.Check, (*Service).Check, Spec{"infra/check", auth.Viewer, Reads, "Test the credentials of each infrastructure"})
	declare(c, &c.ConfiguredInfra, (*Service).ConfiguredInfra,
		Spec{"infra/list", auth.Viewer, Reads, "List the infrastructure that is set up"})
	declare(c, &c.Tenants, (*Service).Tenants,
		Spec{"infra/tenants", auth.Admin, Reads, "List everyone's clusters as a shared provider knows them"})

	declare(c, &c.GPUs, (*Service).GPUs, Spec{"gpus/list", auth.Viewer, Reads, "List free and used GPUs"})
	declare(c, &c.GPUPrices, (*Service).GPUPrices, Spec{"gpus/prices", auth.Viewer, Reads, "Compare the clouds' prices for GPUs"})
	declare(c, &c.LabelGPUs, (*Service).LabelGPUs, Spec{"gpus/label", auth.Admin, LongRunning, "Name the GPUs of machines that lack a label"})

	declare(c, &c.BadNodes, (*Service).BadNodes, Spec{"nodes/list", auth.Viewer, Reads, "List the machines that have a faulty GPU"})
	declare(c, &c.ClearNodes, (*Service).ClearNodes, Spec{"nodes/clear", auth.User, Writes, "Withdraw the reports of faulty machines"})

	declare(c, &c.SetUpPools, (*Service).SetUpPools, Spec{"ssh-pools/up", auth.Admin, LongRunning, "Install aloft on a pool's hosts"})
	declare(c, &c.TakeDownPools, (*Service).TakeDownPools, Spec{"ssh-pools/down", auth.Admin, LongRunning, "Remove aloft from a pool's hosts"})

	declare(c, &c.ExternalLinks, (*Service).ExternalLinks,
		Spec{"dashboard/links", auth.Viewer, Reads, "List the kinds of address that the dashboard picks out of logs"})

	return c
}

// Operations lists every declared operation.
func Operations() []*Operation { return NewClient(nil).operations }

// Connect returns a connection to a node. The transport owns it.
func (c *Client) Connect(ctx context.Context, call Call, host string) (Node, error) {
	return c.transport.Connect(ctx, call, host)
}

// Dial returns a stream to a node's SSH server.
func (c *Client) Dial(ctx context.Context, call Call, host string) (io.ReadWriteCloser, error) {
	return c.transport.Dial(ctx, call, host)
}
