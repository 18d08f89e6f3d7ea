package api

import (
	"context"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/node"
	"github.com/aloft-run/aloft/internal/wire"
	"github.com/aloft-run/aloft/internal/wire/ranks"
)

// JobReport is what each rank of a running job is doing.
type JobReport = wire.JobReport

// DescribeRanks writes out a report, with like ranks grouped.
func DescribeRanks(report JobReport) string { return ranks.Describe(report.Ranks) }

// Debug examines a running job of a cluster, or all of them if the request has no JobID.
func (s *Service) Debug(ctx context.Context, call Call, req JobRequest, _ event.Sink) ([]JobReport, error) {
	return onHead(ctx, s, call, req.Cluster, func(head node.Client) ([]JobReport, error) { return head.Debug(ctx, req.JobID) })
}
