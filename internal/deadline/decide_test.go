package deadline_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/deadline"
)

const restart = 10 * time.Minute

var (
	cheap     = deadline.Option{Key: "cheap", Region: "east", Kind: deadline.Spot, Price: 10, Restart: restart}
	dear      = deadline.Option{Key: "dear", Region: "west", Kind: deadline.Spot, Price: 20, Restart: restart}
	sure      = deadline.Option{Key: "sure", Region: "east", Kind: deadline.OnDemand, Price: 50, Restart: restart}
	alsoSure  = deadline.Option{Key: "also sure", Region: "west", Kind: deadline.OnDemand, Price: 55, Restart: restart}
	own       = deadline.Option{Key: "own", Region: "lab", Kind: deadline.Owned, Restart: restart}
	beginning = time.Unix(1e9, 0)
)

// job has 20 hours of work left, and some slack.
func job(slack time.Duration, held *deadline.Option) deadline.State {
	s := deadline.State{Now: beginning, Work: 20 * time.Hour, MoveCost: 1, Options: []deadline.Option{dear, alsoSure, sure, cheap}}
	s.Deadline = s.Now.Add(s.Work + restart + slack)
	if held != nil {
		s.Held, s.Region = &deadline.Holding{Option: *held}, held.Region
	}
	return s
}

func moves(d deadline.Decision) (keys []string) {
	for _, try := range d.Tries {
		if !try.Probe {
			keys = append(keys, try.Key)
		}
	}
	return keys
}

func TestDecisions(t *testing.T) {
	with := func(s deadline.State, change func(*deadline.State)) deadline.State {
		change(&s)
		return s
	}
	for name, c := range map[string]struct {
		state  deadline.State
		first  string
		danger string
	}{
		"the cheapest spot comes first":  {state: job(10*time.Hour, nil), first: "cheap"},
		"no slack means on-demand":       {state: job(0, nil), first: "sure"},
		"spot needs slack for its start": {state: job(restart-time.Second, nil), first: "sure"},
		"own machines count at their price": {
			state: with(job(time.Hour, nil), func(s *deadline.State) { s.Options = append(s.Options, own) }), first: "own",
		},
		"on-demand is left for spot":         {state: job(10*time.Hour, &sure), first: "cheap"},
		"but not without slack":              {state: job(time.Minute, &sure)},
		"spot that loses nothing is kept":    {state: job(0, &cheap)},
		"no move near the end":               {state: with(job(10*time.Hour, &dear), func(s *deadline.State) { s.Work = restart })},
		"a job that cannot save stays":       {state: with(job(30*time.Hour, &sure), func(s *deadline.State) { s.Pinned = true })},
		"and needs time to begin again":      {state: with(job(19*time.Hour, nil), func(s *deadline.State) { s.Pinned = true }), first: "sure"},
		"the margin is not spent on waiting": {state: with(job(time.Hour, nil), func(s *deadline.State) { s.Margin = time.Hour }), first: "sure"},
		"unsaved work is secured in time": {
			state: with(job(time.Hour, &cheap), func(s *deadline.State) { s.Held.Unsaved = time.Hour }), first: "sure",
		},
		"a move must leave time to redo unsaved work": {
			state: with(job(10*time.Hour, &sure), func(s *deadline.State) { s.Held.Unsaved = 10 * time.Hour }),
		},
		"and must pay for that": {
			state: with(job(300*time.Hour, &dear), func(s *deadline.State) { s.Held.Unsaved = 40 * time.Hour }),
		},
		"a budget that only just buys on-demand is not staked": {
			state: with(job(time.Hour, nil), func(s *deadline.State) { s.Budget = 1009 }), first: "sure",
		},
		"nor is what would pay for the margin": {
			state: with(job(10*time.Hour, nil), func(s *deadline.State) { s.Budget, s.Margin = 1050, time.Hour }), first: "sure",
		},
		"what is beyond that is": {
			state: with(job(10*time.Hour, nil), func(s *deadline.State) { s.Budget, s.Margin = 1100, time.Hour }), first: "cheap",
		},
		"the budget comes before the deadline": {
			state: with(job(0, nil), func(s *deadline.State) { s.Budget = 500 }), first: "cheap", danger: "budget",
		},
		"a late job is told so": {state: job(-time.Hour, &cheap), danger: "takes longer"},
	} {
		d := deadline.Decide(c.state, &deadline.History{})
		if first := append(moves(d), "")[0]; first != c.first || d.Within <= 0 || d.Release && c.state.Held.Unsaved > 0 {
			t.Errorf("%s: got %+v", name, d)
		}
		if !strings.Contains(d.Danger, c.danger) || (d.Danger == "") != (c.danger == "") {
			t.Errorf("%s: the danger is %q", name, d.Danger)
		}
	}
}

// A trace always has spot and on-demand, a job that can save, and no margin. A controller's states have any mix.
func TestEveryStateHasAnAnswer(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	length := func() time.Duration {
		return []time.Duration{0, time.Second, time.Minute, time.Hour, 300 * 24 * time.Hour}[random.IntN(5)]
	}
	money := func() float64 { return []float64{0, 0, 0.001, 5, 60, 2000}[random.IntN(6)] }
	for range 3000 {
		s := deadline.State{
			Now: beginning, Deadline: beginning.Add(length() + length() - length()/2), Work: time.Second + length(), Margin: length() / 10,
			SaveEvery: length(), Pinned: random.IntN(3) == 0, MoveCost: money(), Spent: money(), Budget: money(), WorstCase: money(),
		}
		all := []deadline.Option{cheap, dear, sure, alsoSure, own}
		for _, i := range random.Perm(len(all))[:1+random.IntN(3)] {
			all[i].Price, all[i].Restart, all[i].WasSoldOut = money(), time.Second+length()/10, random.IntN(4) == 0
			s.Options = append(s.Options, all[i])
		}
		if plan := deadline.Plan(s, &deadline.History{}); math.IsNaN(plan.Likely) || plan.Likely > plan.Worst {
			t.Fatalf("%+v: the plan is %+v", s, plan)
		}
		if random.IntN(2) == 0 {
			s.Held = &deadline.Holding{Option: all[random.IntN(len(all))], Starting: length() / 10, Unsaved: length()}
		}
		if d := deadline.Decide(s, &deadline.History{}); d.Within <= 0 || s.Held == nil && s.Slack() <= 0 && len(d.Tries) == 0 {
			t.Fatalf("%+v: got %+v", s, d)
		}
	}
}

func TestSoldOutOnDemandHasAlternatives(t *testing.T) {
	if got := moves(deadline.Decide(job(0, nil), &deadline.History{})); !slices.Equal(got, []string{"sure", "also sure", "cheap", "dear"}) {
		t.Errorf("it tries %v", got)
	}
}

func TestAZoneThatKeepsPreemptingIsPassedOver(t *testing.T) {
	var h deadline.History
	for at := beginning.Add(-12 * time.Hour); at.Before(beginning); at = at.Add(30 * time.Minute) {
		h.Add(deadline.Sighting{Key: cheap.Key, At: at, Outcome: deadline.Found})
		h.Add(deadline.Sighting{Key: dear.Key, At: at, Outcome: deadline.Kept})
		h.Add(deadline.Sighting{Key: cheap.Key, At: at.Add(12 * time.Minute), Outcome: deadline.Lost})
	}
	if got := moves(deadline.Decide(job(time.Hour, nil), &h)); len(got) == 0 || got[0] != dear.Key {
		t.Errorf("it tries %v", got)
	}
}

func TestPlan(t *testing.T) {
	tight, loose := deadline.Plan(job(time.Hour, nil), &deadline.History{}), deadline.Plan(job(40*time.Hour, nil), &deadline.History{})
	if !slices.IsSorted([]float64{loose.Least, loose.Likely, tight.Likely, tight.OnDemand, tight.Worst}) || loose.Likely == tight.Likely {
		t.Errorf("tight: %+v, loose: %+v", tight, loose)
	}
	late := deadline.Plan(job(-time.Hour, nil), &deadline.History{})
	if !late.Earliest.Equal(beginning.Add(20*time.Hour+restart)) || late.Likely != late.OnDemand || late.Worst != late.OnDemand {
		t.Errorf("late: %+v", late)
	}
}
