//go:build bench

package simulation_test

// replayable takes chance out of Go's runtime, for the goroutines of a synctest bubble on one processor. The order of goroutines
// and timers, the case that a select takes, the order of a map and math/rand then all follow from the bubble's clock and its
// history. They still vary, so schedules explore them. The paths are below GOROOT/src, and the edits were written for Go 1.26.
var replayable = []edit{
	{"runtime/synctest.go", "	id      uint64 // unique id\n", "	id      uint64\n	draws   uint64\n"},
	{"runtime/synctest.go", "var bubbleGen ", `
//go:nosplit
func (b *synctestBubble) peek() uint64 {
	x := uint64(b.now) + b.draws*0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

func (b *synctestBubble) draw() uint64 {
	b.draws++
	return b.peek()
}

//go:linkname replayRand
func replayRand() uint64 {
	if b := getg().bubble; b != nil {
		return b.draw()
	}
	return rand()
}

var bubbleGen `},
	{"runtime/select.go", "cheaprandn(uint32(norder + 1))", "uint32(replayRand()) % uint32(norder+1)"},
	{"math/rand/rand.go", "runtime_rand runtime.rand", "runtime_rand runtime.replayRand"},
	{"math/rand/v2/rand.go", "runtime_rand runtime.rand", "runtime_rand runtime.replayRand"},

	// A select starts its timers in the order of their addresses, so each draws its place among ties when it is made.
	{"runtime/time.go", "t.rand = cheaprand()", "if !t.isChan {\nt.rand = uint32(replayRand())\n}"},
	{"runtime/time.go", "t := new(timeTimer)\n", "t := new(timeTimer)\nt.rand = uint32(replayRand())\n"},

	// Maps use no draws up, because caches make maps in a process's first schedule that they do not make in later ones.
	{"runtime/rand.go", "func rand() uint64 {\n", "func rand() uint64 {\n	if b := getg().bubble; b != nil {\n		return b.peek()\n	}\n"},
	{"runtime/alg.go", "hashkey[i] = uintptr(bootstrapRand())", "hashkey[i] = uintptr(uint64(i+1) * 0x9e3779b97f4a7c15)"},
	{"runtime/alg.go", "key[i] = bootstrapRand()", "key[i] = uint64(i+1) * 0x9e3779b97f4a7c15"},

	// A goroutine from outside the bubble never jumps the queue, as that would push one of the bubble's to the back.
	{"runtime/proc.go", "randomizeScheduler && next && randn(2) == 0", "next && (gp.bubble == nil || gp.bubble.draw()&1 == 0)"},
	{"runtime/proc.go", "pp.schedtick%61 == 0 && !sched.runq.empty()", "false"},

	// The order of a large map of pointers depends on their addresses, so a context cancels its children from the oldest on.
	{"context/context.go", "	\"sync\"\n", "	\"maps\"\n	\"slices\"\n	\"sync\"\n"},
	{"context/context.go", "	children map[canceler]struct{} ", "	added int\n	children map[canceler]int "},
	{"context/context.go", "make(map[canceler]struct{})", "make(map[canceler]int)"},
	{"context/context.go", "p.children[child] = struct{}{}", "p.added++\np.children[child] = p.added"},
	{
		"context/context.go", "for child := range c.children {",
		"for _, child := range slices.SortedFunc(maps.Keys(c.children), func(a, b canceler) int { return c.children[a] - c.children[b] }) {",
	},

	// Real time neither preempts a goroutine nor decides who gets a mutex.
	{"runtime/proc.go", "func retake(now int64) uint32 {\n", "func retake(now int64) uint32 {\n	if gomaxprocs == 1 {\n		return 0\n	}\n"},
	{"runtime/sema.go", "func internal_sync_nanotime() int64 {\n	return nanotime()", "func internal_sync_nanotime() int64 {\n	return 1"},

	// This one is only for speed: growing stacks took a tenth of the time.
	{"runtime/stack.go", "var startingStackSize uint32 = fixedStack", "var startingStackSize uint32 = 16 << 10"},
}
