package hardware

import (
	"context"
	"fmt"
	"path"
	"strconv"
	"strings"
)

// leastUseMiB is how much of a GPU's memory a program must have to count as using it. A desktop's programs have less.
const leastUseMiB = 512

// query returns the rows of nvidia-smi's answer that have so many cells. It has none if the tool fails.
func query(ctx context.Context, tool, what string, cells int) (rows [][]string) {
	out, _ := ask(ctx, tool, what, "--format=csv,noheader,nounits")
	for line := range strings.Lines(out) {
		if row := strings.SplitN(strings.TrimSpace(line), ", ", cells); len(row) == cells {
			rows = append(rows, row)
		}
	}
	return rows
}

// markUsed sets UsedBy, as far as the driver tells of programs.
func markUsed(ctx context.Context, tool string, gpus []GPU) {
	programs := map[string]string{}
	for _, app := range query(ctx, tool, "--query-compute-apps=gpu_uuid,used_memory,pid,process_name", 4) {
		if memory, _ := strconv.Atoi(app[1]); memory >= leastUseMiB {
			programs[app[0]] = fmt.Sprintf("%.40s (pid %s)", path.Base(app[3]), app[2])
		}
	}
	if len(programs) == 0 {
		return
	}
	for _, row := range query(ctx, tool, "--query-gpu=index,uuid", 2) {
		for i := range gpus {
			if gpus[i].ID == row[0] {
				gpus[i].UsedBy = programs[row[1]]
			}
		}
	}
}
