package webhook

import (
	"encoding/json"
	"fmt"
)

// IdleWarning says that a cluster's idle GPUs are about to end it. It is also the body of the format json.
type IdleWarning struct {
	Cluster string `json:"cluster"`
	User    string `json:"user"`
	Status  string `json:"status"`
	Cause   string `json:"cause"`
}

// JSON returns the warning as plain JSON.
func (w IdleWarning) JSON() []byte {
	body, _ := json.Marshal(w) // plain structs always encode
	return body
}

// Slack is Message.Slack.
func (w IdleWarning) Slack() []byte {
	return slackBody(fmt.Sprintf("Cluster %s of %s is *%s*: %s", escapeSlack(w.Cluster), escapeSlack(w.User), w.Status, escapeSlack(w.Cause)))
}
