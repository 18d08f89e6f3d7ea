package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/task"
)

func TestASubmissionSaysWhatItCanCost(t *testing.T) {
	plan := func(costs ...float64) (plan api.Plan) {
		for _, cost := range costs {
			var option api.Option
			option.Offer.HourlyCost, option.Request.NumNodes = cost, 2
			plan.Options = append(plan.Options, option)
		}
		return plan
	}
	grid := task.Sweep{{Name: "LR", Values: []string{"a", "b"}}, {Name: "SEED", Values: []string{"1", "2", "3"}}}
	for _, test := range []struct {
		req   api.LaunchJobRequest
		plans []api.Plan
		want  string
	}{
		{api.LaunchJobRequest{NumJobs: 1}, []api.Plan{plan(1)}, ""},
		{api.LaunchJobRequest{Sweep: grid}, []api.Plan{plan(1)}, "6 managed jobs (2 LR × 3 SEED). Together they can cost $12.00 an hour."},
		{
			api.LaunchJobRequest{NumJobs: 9, MaxParallel: 2}, []api.Plan{plan(1, 5), plan(3)},
			"9 managed jobs, at most 2 at a time. Together they can cost $12.00 an hour, or up to $20.00 if the chosen place is sold out.",
		},
		{
			api.LaunchJobRequest{NumJobs: 2, Group: &task.Group{}}, []api.Plan{plan(1), plan(3)},
			"2 managed jobs. Together they can cost $16.00 an hour.",
		},
	} {
		var price jobPrice
		for _, p := range test.plans {
			price.add(p, test.req.Group != nil)
		}
		test.req.Tasks = []api.JobTaskRequest{{Task: &task.Task{}}}
		if got := strings.TrimSpace(describeSubmission(test.req, price, time.Now())); got != test.want {
			t.Errorf("got %q, want %q", got, test.want)
		}
	}
}
