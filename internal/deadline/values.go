package deadline

import (
	"math"
	"slices"
)

const (
	// workSteps is how many rows the table has, and slackGrowth how much wider each of its later columns is than the one before.
	workSteps   = 8
	slackGrowth = 1.35
	// sweeps is how often a cell is worked out, since its values depend on each other.
	sweeps = 2
)

// candidate is an option with its forecast. Times are in hours.
type candidate struct {
	Option
	outlook
	restart, undoes float64
	region          int
	// share is how much of the coming time the option is expected to be up, and laterLife how long a machine would last then.
	share     float64
	laterLife mix
	// newLife is how long a machine would last that is had as soon as the option comes back.
	newLife mix
	// returns is the hourly rate at which it comes back when it is down.
	returns float64
}

// costs is the expected cost of the rest of a job in each state that has to do with one candidate.
type costs struct {
	// running is on the candidate, for each scale of its machine's life.
	running mix
	// lost is just after the machine was taken away. waiting is after that, once no other candidate was to be had.
	lost, waiting float64
}

// values is a dynamic programme over work, slack and the candidate that the job runs on. Running uses up work. Waiting and
// restarts use up slack, and with none left only on-demand remains. Only the row for all of the work is kept.
type values struct {
	candidates []candidate
	moveCost   float64
	// lastResort is the hourly price at which work is counted if there is no slack and no on-demand either.
	lastResort float64
	// blackout is the chance that whatever takes one zone's machines has taken the other zones' too.
	blackout float64
	slacks   []float64
	// row has the costs of every candidate, for each of the slacks.
	row [][]costs
}

func solve(candidates []candidate, work, slack, unit, moveCost, lastResort, blackout float64) *values {
	v := &values{candidates: candidates, moveCost: moveCost, lastResort: lastResort, blackout: blackout, slacks: []float64{0}}
	for last := 0.0; last <= slack; v.slacks = append(v.slacks, last) {
		last = max(last+unit, last*slackGrowth)
	}
	newRow := func() [][]costs {
		// There is no candidate if the job has only on-demand, and no budget for that.
		return slices.Collect(slices.Chunk(make([]costs, len(v.slacks)*len(candidates)), max(1, len(candidates))))
	}
	v.row = newRow()
	c := cell{values: v, step: work / workSteps, before: newRow()}
	c.starts, c.draws = make([]float64, len(candidates)), make([]float64, len(candidates))
	for k := range candidates {
		c.order = append(c.order, k)
	}
	for n := 1; n <= workSteps; n++ {
		c.work, c.before, v.row = float64(n)*c.step, v.row, c.before
		for c.column = range v.slacks {
			c.guess()
			for range sweeps {
				c.sweep()
			}
		}
	}
	return v
}

// locate returns the column at or above a slack, and how far towards the column below that the slack lies.
func (v *values) locate(slack float64) (column int, below float64) {
	column, _ = slices.BinarySearch(v.slacks, slack)
	if column = min(column, len(v.slacks)-1); column == 0 {
		return 0, 0
	}
	return column, max(0, v.slacks[column]-slack) / (v.slacks[column] - v.slacks[column-1])
}

// at returns a candidate's costs at any slack.
func (v *values) at(k int, slack float64) costs {
	column, below := v.locate(slack)
	c := v.row[column][k]
	if below > 0 {
		c.add(&v.row[column-1][k], &v.row[column][k], below)
	}
	return c
}

// add adds a share of the difference between two others.
func (c *costs) add(plus, minus *costs, share float64) {
	for i := range scales {
		c.running[i] += share * (plus.running[i] - minus.running[i])
	}
	c.lost += share * (plus.lost - minus.lost)
	c.waiting += share * (plus.waiting - minus.waiting)
}

// start is the cost of starting on a candidate and going on from there, without the move.
func (v *values) start(k int, life mix, slack float64) float64 {
	c := &v.candidates[k]
	return c.Price*c.restart + life.of(v.at(k, slack-c.restart).running)
}

// cell works out the costs for one amount of work and one of slack.
type cell struct {
	*values
	work, step float64
	column     int
	// before is the row for one step less of work.
	before [][]costs
	// starts is the cost of starting on each candidate as it comes back, and order lists the candidates by that.
	starts []float64
	order  []int
	// draws is what to add to that for a candidate that is found to be up, whose machines last longer.
	draws []float64
}

// guess fills the cell in from its three neighbours.
func (c *cell) guess() {
	for k := range c.candidates {
		if c.column == 0 {
			c.row[0][k] = c.before[0][k]
		} else {
			c.row[c.column][k] = c.row[c.column-1][k]
			c.row[c.column][k].add(&c.before[c.column][k], &c.before[c.column-1][k], 1)
		}
	}
}

func (c *cell) sweep() {
	slack := c.slacks[c.column]
	for k := range c.candidates {
		c.draws[k] = 0
		switch to := &c.candidates[k]; {
		case to.Kind == OnDemand && c.column == 0:
			c.starts[k] = to.Price * (to.restart + c.work)
		case to.Kind != OnDemand && (c.column == 0 || slack < to.restart+min(to.undoes, c.work)):
			c.starts[k] = math.Inf(1)
		default:
			running := c.at(k, slack-to.restart).running
			c.starts[k] = to.Price*to.restart + to.newLife.of(running)
			c.draws[k] = to.laterLife.of(running) - to.newLife.of(running)
		}
	}
	for i := 1; i < len(c.order); i++ { // the order hardly changes from one cell to the next
		for j := i; j > 0 && c.starts[c.order[j]] < c.starts[c.order[j-1]]; j-- {
			c.order[j], c.order[j-1] = c.order[j-1], c.order[j]
		}
	}
	for k := range c.candidates {
		own := &c.row[c.column][k]
		own.waiting = c.waiting(k)
		own.lost = c.lost(k, own)
		own.running = c.running(k, own)
	}
}

func (c *cell) move(from, to int) float64 {
	if c.candidates[from].region == c.candidates[to].region {
		return c.starts[to]
	}
	return c.starts[to] + c.moveCost
}

// withReturns is the cost of a state that ends at some rate, with some cost, given that the job leaves it for any candidate
// that comes back and is better. weighted is the product of that rate and cost.
func (c *cell) withReturns(from int, weighted, rate float64) float64 {
	for _, k := range c.order {
		if c.starts[k]*rate >= weighted {
			break
		}
		if cost, returns := c.move(from, k), c.candidates[k].returns; cost*rate < weighted {
			weighted, rate = weighted+returns*cost, rate+returns
		}
	}
	return weighted / rate
}

func (c *cell) waiting(from int) float64 {
	cost := c.lastResort * c.work
	if c.column > 0 {
		rate := 1 / (c.slacks[c.column] - c.slacks[c.column-1])
		cost = c.withReturns(from, rate*c.row[c.column-1][from].waiting, rate)
	}
	for k := range c.candidates {
		if c.candidates[k].Kind == OnDemand {
			cost = min(cost, c.move(from, k))
		}
	}
	return cost
}

// lost is the better of waiting for the same zone, and looking through the others.
func (c *cell) lost(from int, own *costs) float64 {
	if c.column == 0 {
		return own.waiting
	}
	// A candidate for which the job would have left is known to be down.
	stayed := c.candidates[from].laterLife.of(own.running)
	looking, unserved := own.waiting, 1-c.blackout
	for _, k := range c.order {
		if cost := c.move(from, k) + c.draws[k]; k != from && c.move(from, k) >= stayed && cost < own.waiting {
			found := unserved * c.candidates[k].share
			looking, unserved = looking-found*(own.waiting-cost), unserved-found
		}
	}
	rate, returns := 1/(c.slacks[c.column]-c.slacks[c.column-1]), c.candidates[from].returns
	if math.IsInf(c.starts[from], 1) {
		return looking
	}
	return min(looking, (rate*c.row[c.column-1][from].lost+returns*c.starts[from])/(rate+returns))
}

func (c *cell) running(k int, own *costs) (m mix) {
	on, rate := &c.candidates[k], 1/c.step
	for i := range scales {
		if on.Kind != Spot && i > 0 {
			m[i] = m[0]
			continue
		}
		weighted, ends := rate*c.before[c.column][k].running[i]+on.Price, rate
		if on.Kind == Spot {
			lost := own.lost
			if undone := min(min(on.undoes, c.work)/2, scale(i)); undone > 0 {
				lost = c.at(k, c.slacks[c.column]-undone).lost + on.Price*undone
			}
			weighted, ends = weighted+lost/scale(i), ends+1/scale(i)
		}
		m[i] = min(c.withReturns(k, weighted, ends), own.waiting)
	}
	return m
}
