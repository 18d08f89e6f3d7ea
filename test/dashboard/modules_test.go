package dashboard_test

import "testing"

// TestWithoutAServer runs the modules that have no page of their own, and then the pages. They share a browser, which is slow to start.
func TestWithoutAServer(t *testing.T) {
	t.Parallel()
	site := newStage(t)
	site.set("me/describe", "down")
	b := newBrowser(t)
	b.open(site.URL)

	b.step("no string becomes markup", func() {
		if _, err := try(b, script[string](`document.createElement('p').innerHTML = '<b>'`)); err == nil {
			t.Error("innerHTML can be set")
		}
	})

	b.step("output is laid out as in a terminal, however it is cut up", func() {
		for output, want := range map[string]string{
			"a\r\nb":                        "a\nb",
			"longer\rab":                    "ab",
			"longer\x1b[3Gx":                "loxger",
			"abcd\x1b[2D\x1b[K":             "ab",
			"old\x1b[2K\rn":                 "n",
			"ab\bc\a\x00":                   "ac",
			"one\ntwo\n\x1b[2A1\x1b[2B":     "1\ntwo\n",
			"a\x1b[5Gb":                     "a   b",
			"\x1b[38;2;1;2;3mx\x1b(B\x1b[m": "x",
			"\x1b]0;title\ax\x1b[?25l":      "x",

			"(pid=1) \r1%\n(pid=2) \r5%\n(pid=1) \r2%\r3%\n(pid=2) \r6%\n(pid=1) end": "(pid=1) 3%\n(pid=2) 6%\n(pid=1) end",
			"(pid=1) \r100%\n(pid=2) x\n(pid=1) \r1%\n(pid=1) \r2%":                   "(pid=1) 100%\n(pid=2) x\n(pid=1) 1%\n(pid=1) 2%",
			"\x1b]never ended\nnext": "never ended\nnext",
		} {
			for _, pieces := range []string{"[%s]", "[...%s]"} {
				got := must(b, script[string](`import('/assets/log/terminal.js').then(({Terminal}) => {
					const terminal = new Terminal();
					`+pieces+`.forEach((piece) => terminal.write(piece));
					return terminal.lines.map((line) => line.runs.map((run) => run.text).join('')).join('\n');
				})`, output))
				if got != want {
					t.Errorf("%q as %s shows as %q, want %q", output, pieces, got, want)
				}
			}
		}
	})

	b.step("memory is bounded", func() {
		for _, unit := range []string{"x", "\n", "\x1b[31mx\x1b[32my\n", "\x1b]never ended", "\x1b[999999999Cx"} {
			size := must(b, script[int](`import('/assets/log/terminal.js').then(({Terminal}) => {
				const terminal = new Terminal(), chunk = ''.padEnd(30000, %s);
				for (let i = 0; i < 50 && terminal.dropped < 20000; i++) terminal.write(chunk);
				return terminal.lines.reduce((size, line) => size + 1 + line.length, 0);
			})`, unit))
			if size == 0 || size > 1_010_000 {
				t.Errorf("%q over and over leaves %d characters", unit, size)
			}
		}
	})

	b.step("what was not measured is a gap", func() {
		got := must(b, script[string](`import('/assets/core/usage.js').then(({axisOf, byNode, wholeJob, MEASURES}) => {
			const sample = (second, use) => ({
				time: new Date(second * 1000).toISOString(), seconds: 10, gpus: [{use, watts: 100}, {use: null, watts: 50}], jobs: [{job: 7, cpus: 2}],
			});
			const node = (node, ...history) => ({node, history, now: history.at(-1), steps: [{id: {job: 7}, gpus: [1]}]});
			const nodes = [node(0, sample(960, 80), sample(980, null), sample(990, 0), sample(1000, 40)), node(1, sample(1000, 9))];
			const axis = axisOf(nodes, 900e3);
			return JSON.stringify([
				byNode(nodes, axis, MEASURES.gpuUse)[0].values.slice(-5),
				wholeJob(nodes, axis, MEASURES.cpu, 7).slice(-2), wholeJob(nodes, axis, MEASURES.power, 7).slice(-1),
			]);
		})`))
		if want := "[[80,null,null,0,40],[null,4],[100]]"; got != want {
			t.Errorf("the values are %s, want %s", got, want)
		}
	})

	b.step("cost is spread over the days in which it arose", func() {
		got := must(b, script[string](`import('/assets/core/spending.js').then(({periods, costSeries}) => {
			const days = periods(72), at = (hours) => new Date(days[1].from + hours * 3600e3).toISOString();
			const cluster = {name: 'a', cost: 8, spans: [{started: at(-1), ended: at(2)}, {started: at(5), ended: at(6)}]};
			return costSeries([cluster], days, (c) => c.name)[0].values.join();
		})`))
		if want := "2,6,0"; got != want {
			t.Errorf("the days cost %s, want %s", got, want)
		}
	})

	visitStagedPages(b, site)
}
