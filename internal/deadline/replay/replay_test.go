package replay_test

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/deadline"
	"github.com/aloft-run/aloft/internal/deadline/replay"
	"github.com/aloft-run/aloft/internal/testenv/spot"
)

func run(t *testing.T, trace replay.Trace, job replay.Job, policy replay.Policy) replay.Result {
	t.Helper()
	result, err := replay.Run(t.Context(), trace, job, policy)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

// audit works a result out again from its steps and the trace alone, and says which rule it breaks.
func audit(trace replay.Trace, job replay.Job, result replay.Result) error {
	var cost float64
	var work, free time.Duration
	region, tried := "", map[string]time.Duration{}
	for _, step := range result.Steps {
		zone := trace[slices.IndexFunc(trace, func(z replay.Zone) bool { return z.Name == step.Zone })]
		for i, row := range zone.Rows {
			from, to := max(row.At, job.Start+step.Start), job.Start+step.End
			if i+1 < len(zone.Rows) {
				to = min(to, zone.Rows[i+1].At)
			}
			if from >= to {
				continue
			} else if step.Spot && !row.Available && (!step.Probe || from == job.Start+step.Start) {
				return fmt.Errorf("%+v holds spot that was not there", step)
			}
			cost += map[bool]float64{true: row.SpotPrice, false: row.Price}[step.Spot] * (to - from).Hours()
		}
		if last, was := tried[step.Zone]; step.Spot && was && step.Start-last < 5*time.Minute {
			return fmt.Errorf("%+v tries its zone too soon", step)
		} else if step.Spot {
			tried[step.Zone] = step.Start
		}
		if step.Probe && step.End-step.Start != time.Minute || !step.Probe && step.Start < free {
			return fmt.Errorf("%+v is a probe of the wrong length, or overlaps the step before", step)
		} else if step.Probe {
			continue
		}
		if region != "" && region != zone.Region {
			cost += job.MoveCost
		}
		region, free, work = zone.Region, step.End, work+max(0, step.End-step.Start-job.Restart)
	}
	if math.Abs(cost-result.Cost) > 1e-6 || work != job.Duration-result.Left {
		return fmt.Errorf("the steps cost %f and do %s of work, but the result is %f with %s left", cost, work, result.Cost, result.Left)
	}
	return nil
}

func randomCase(seed uint64) (replay.Trace, replay.Job) {
	random := rand.New(rand.NewPCG(seed, 1))
	market := spot.Markets()[random.IntN(len(spot.Markets()))]
	market.Zones, market.Discount = min(market.Zones, 1+random.IntN(5)), market.Discount*(0.1+3*random.Float64())
	job := replay.Job{
		Start: time.Duration(random.IntN(7200)) * time.Second, Duration: time.Duration(1+random.IntN(8*3600)) * time.Second,
		Restart: time.Duration(random.IntN(4)) * market.Restart / 2, MoveCost: float64(random.IntN(3)) * market.MoveCost,
	}
	job.Deadline = job.Duration + job.Restart + time.Duration(random.IntN(5)*random.IntN(5000))*time.Second
	return market.Trace(seed, 24*time.Hour), job
}

func TestNoDeadlineIsMissedAndNoBudgetPassed(t *testing.T) {
	var stopped, moved, probed int
	for seed := range uint64(400) {
		trace, job := randomCase(seed)
		onDemand := run(t, trace, job, replay.OnDemand).Cost
		job.Budget = []float64{0, 0, 1.001, 1.05, 0.7, 0.2}[seed%6] * onDemand
		var worstCase float64
		result := run(t, trace, job, func(s deadline.State, h *deadline.History) deadline.Decision {
			worstCase = s.WorstCase
			return deadline.Decide(s, h)
		})
		if err := audit(trace, job, result); err != nil {
			t.Errorf("seed %d: %v", seed, err)
		} else if job.Budget == 0 && result.Cost > worstCase+0.01 {
			t.Errorf("seed %d: it cost %f, and the plan's worst case was %f", seed, result.Cost, worstCase)
		}
		if job.Budget > 0 && result.Cost > job.Budget+1e-6 {
			t.Errorf("seed %d: it cost %f, and the budget was %f", seed, result.Cost, job.Budget)
		}
		if canPay := job.Budget == 0 || job.Budget > onDemand; canPay && (result.Left > 0 || result.Ended > job.Deadline) {
			t.Errorf("seed %d: it ended at %s with %s left, and the deadline was %s", seed, result.Ended, result.Left, job.Deadline)
		}
		if result.Left > 0 {
			stopped++
		}
		for i, step := range result.Steps {
			if step.Probe {
				probed++
			} else if i > 0 && !result.Steps[i-1].Lost {
				moved++
			}
		}
	}
	if min(stopped, moved, probed) == 0 {
		t.Errorf("the cases had %d stops, %d moves and %d probes", stopped, moved, probed)
	}
}

func TestThePolicyNeverSeesTheFuture(t *testing.T) {
	for seed := range uint64(30) {
		trace, job := randomCase(seed)
		fork := job.Duration / 2
		other := slices.Clone(trace)
		for i, zone := range trace {
			other[i].Rows = slices.Clone(zone.Rows)
			for j, row := range zone.Rows {
				if row.At > job.Start+fork {
					other[i].Rows[j].Available, other[i].Rows[j].SpotPrice = !row.Available, row.SpotPrice/2
				}
			}
		}
		before := func(trace replay.Trace) (starts []string) {
			for _, step := range run(t, trace, job, deadline.Decide).Steps {
				if step.Start <= fork {
					starts = append(starts, fmt.Sprint(step.Start, step.Zone, step.Spot, step.Probe))
				}
			}
			return starts
		}
		if one, two := before(trace), before(other); !slices.Equal(one, two) {
			t.Errorf("seed %d: with another future, %v became %v", seed, one, two)
		}
	}
}

const small = `seconds,zone,region,available,spot_price,price
0,a,east,1,10,40
3600,a,east,0,10,40
0,b,west,1,20,40
7200,b,west,1,30,40
`

func TestAWorkedExample(t *testing.T) {
	trace, err := replay.Read(strings.NewReader(small))
	if err != nil {
		t.Fatal(err)
	}
	job := replay.Job{Duration: 2 * time.Hour, Deadline: 5 * time.Hour, Restart: 30 * time.Minute, MoveCost: 3}
	want := replay.Result{Cost: 10 + 3 + 20 + 30, Ended: 3 * time.Hour, Steps: []replay.Step{
		{End: time.Hour, Zone: "a", Spot: true, Lost: true}, {Start: time.Hour, End: 3 * time.Hour, Zone: "b", Spot: true},
	}}
	got := run(t, trace, job, replay.Failover)
	got.Cost, got.Steps[0].Cost, got.Steps[1].Cost = math.Round(got.Cost*1e6)/1e6, 0, 0
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
	// With foresight, all of it runs on b, and the first two hours at the lower price.
	if best := spot.Optimum(trace, job, 10*time.Minute); math.Abs(best-(2*20+0.5*30)) > 1e-6 {
		t.Errorf("the optimum is %f", best)
	}
}

func TestBadTraces(t *testing.T) {
	const header = "seconds,zone,region,available,spot_price,price\n"
	for text, want := range map[string]string{
		"":                                    "its first line must have the column seconds",
		"Price," + header:                     "the column price once",
		header:                                "no rows",
		header + "0,a,r,1,1\n":                "line 2",
		header + "-1,a,r,1,1,2\n":             "line 2: seconds must be",
		header + "0,a,r,yes,1,2\n":            "available must be 0 or 1",
		header + "0,a,r,1,NaN,2\n":            "spot_price must be",
		header + "0,,r,1,1,2\n":               "needs a zone",
		header + "0,a,r,1,1,2\n5,a,s,1,1,2\n": `line 3: the zone "a" was in the region "r"`,
	} {
		if _, err := replay.Read(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestATraceMayBeSavedByASpreadsheet(t *testing.T) {
	const saved = "\ufeff\"Zone\",Note,PRICE,Seconds ,region,spot_price,available\r\na ,x,2,60,r,1,FALSE\r\na,,2,0,r,1,TRUE\r\n,,,,,,\r\n"
	var wide []byte
	for _, letter := range saved {
		wide = binary.LittleEndian.AppendUint16(wide, uint16(letter))
	}
	want := []replay.Row{{Available: true, SpotPrice: 1, Price: 2}, {At: time.Minute, SpotPrice: 1, Price: 2}}
	for _, text := range []string{saved, string(wide)} {
		if got, err := replay.Read(strings.NewReader(text)); err != nil || len(got) != 1 || !slices.Equal(got[0].Rows, want) {
			t.Errorf("%q: got %+v, %v", text, got, err)
		}
	}
}

// The benchmark has the targets. This keeps the yardsticks true, and the policy ahead of the published one.
func TestAgainstThePublishedResults(t *testing.T) {
	_, six := spot.H100(t)
	for _, published := range []struct{ ratio, failover, skyNomad, optimum float64 }{
		{1.1, 1128.77, 837.16, 792.84}, {1.5, 795.01, 606.38, 571.38}, {2, 568.98, 443.52, 426.17},
	} {
		var own, failover, optimum float64
		for window := range 6 {
			job := spot.Job(time.Duration(window)*spot.Window, published.ratio)
			result := run(t, six, job, deadline.Decide)
			if err := audit(six, job, result); err != nil || result.Ended > job.Deadline {
				t.Errorf("%+v ended at %s: %v", job, result.Ended, err)
			}
			own += result.Cost / 6
			failover += run(t, six, job, replay.Failover).Cost / 6
			optimum += spot.Optimum(six, job, 2*time.Minute) / 6
		}
		if math.Abs(failover/published.failover-1) > 0.01 || math.Abs(optimum/published.optimum-1) > 0.01 || own > published.skyNomad {
			t.Errorf("aloft %.2f, failover %.2f and the optimum %.2f; published: %+v", own, failover, optimum, published)
		}
	}
}
