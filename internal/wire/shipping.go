package wire

// Calls about shipping job logs. The head passes each on to its workers.
const (
	// ShipLogs says where the logs of later jobs go, and returns why the store did not take a first line, or "".
	ShipLogs Method[Shipping, string] = "logs.ship"
	// FlushLogs returns once the store has all that has been logged, or soon says why it does not.
	FlushLogs Method[None, None] = "logs.flush"
)

// Shipping is a log store. At most one of the three is set.
type Shipping struct {
	// Endpoint is the URL that requests go to.
	Endpoint string            `json:"endpoint,omitempty"`
	Labels   map[string]string `json:"labels,omitempty"`

	CloudWatch   *CloudWatch   `json:"cloudwatch,omitempty"`
	CloudLogging *CloudLogging `json:"cloud_logging,omitempty"`
	OTLP         *OTLP         `json:"otlp,omitempty"`
}

// CloudWatch is a log group on AWS.
type CloudWatch struct {
	Region       string `json:"region"`
	Group        string `json:"group"`
	StreamPrefix string `json:"stream_prefix"`
	CreateGroup  bool   `json:"create_group,omitempty"`
	// Key is zero for the node's own identity.
	Key AWSKey `json:"key,omitzero"`
}

// AWSKey signs requests to AWS.
type AWSKey struct {
	ID     string `json:"id"`
	Secret string `json:"secret"`
	Token  string `json:"token,omitempty"`
}

// CloudLogging is a project on Google Cloud.
type CloudLogging struct {
	Project string `json:"project"`
	// Credentials is the text of a credentials file, or "" for the node's own identity.
	Credentials string `json:"credentials,omitempty"`
}

// OTLP is an OpenTelemetry collector, spoken to in JSON over HTTP.
type OTLP struct {
	Headers map[string]string `json:"headers,omitempty"`
}
