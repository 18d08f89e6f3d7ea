package shipping

import (
	"context"
	"encoding/json"
	"log/slog"
	"maps"
	"slices"
	"strconv"
)

type otlp struct {
	web      client
	endpoint string
	headers  map[string]string
}

// The parts of an ExportLogsServiceRequest. Its JSON writes 64-bit numbers as strings.
type (
	otlpValue struct {
		String *string `json:"stringValue,omitempty"`
		Int    string  `json:"intValue,omitempty"`
	}
	otlpAttribute struct {
		Key   string    `json:"key"`
		Value otlpValue `json:"value"`
	}
	otlpRecord struct {
		Time       int64           `json:"timeUnixNano,string"`
		Body       otlpValue       `json:"body"`
		Attributes []otlpAttribute `json:"attributes"`
	}
	otlpScope struct {
		Records []otlpRecord `json:"logRecords"`
	}
	otlpResource struct {
		Resource struct {
			Attributes []otlpAttribute `json:"attributes"`
		} `json:"resource"`
		Scopes []otlpScope `json:"scopeLogs"`
	}
)

func (o otlp) send(ctx context.Context, b batch) error {
	labels := map[string]string{"service.name": "aloft"}
	maps.Copy(labels, b.labels)
	resource := otlpResource{Scopes: make([]otlpScope, 1)}
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		resource.Resource.Attributes = append(resource.Resource.Attributes, otlpAttribute{key, otlpValue{String: new(labels[key])}})
	}
	for i, l := range b.lines {
		resource.Scopes[0].Records = append(resource.Scopes[0].Records, otlpRecord{
			Time: b.timeOf(i).UnixNano(), Body: otlpValue{String: &l.text},
			Attributes: []otlpAttribute{{"offset", otlpValue{Int: strconv.FormatInt(l.offset, 10)}}},
		})
	}
	req := postJSON(o.endpoint, map[string][]otlpResource{"resourceLogs": {resource}})
	maps.Copy(req.headers, o.headers)
	body, err := o.web.do(ctx, req)
	var answer struct{ PartialSuccess struct{ ErrorMessage string } }
	if json.Unmarshal(body, &answer) == nil && answer.PartialSuccess.ErrorMessage != "" { // which the protocol forbids sending again
		slog.Warn("the collector did not take every line", "reason", answer.PartialSuccess.ErrorMessage)
	}
	return err
}
