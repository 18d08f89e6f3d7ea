package cli

import (
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/cli/ui"
)

// selectionHelp is for every command that takes JOBS.
const selectionHelp = "JOBS is IDs and ranges, such as 3 or 3,5-9. A range or a name picks only your own jobs, unless you add --all-users."

// selectionFlags adds the flags that pick managed jobs.
func selectionFlags(cmd *cobra.Command, p *api.JobPicker) {
	cmd.Flags().StringVarP(&p.Name, "name", "n", "", "the jobs with this `NAME`, which may be a glob such as 'sweep*'")
	cmd.Flags().BoolVarP(&p.AllUsers, "all-users", "u", false, "include other users' jobs")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if cmd.Flags().Changed("name") && p.Name == "" { // as from a variable that is not set, which must not come to mean every job
			return usagef("--name is empty; give a job's name, or a glob")
		}
		return nil
	}
}

// parseSelection adds to a picker the IDs and ranges in words such as 3 and 5-9,12.
func parseSelection(p *api.JobPicker, words ...string) error {
	for _, word := range words {
		for part := range strings.SplitSeq(word, ",") {
			from, to, isRange := strings.Cut(part, "-")
			if !isRange {
				to = from
			}
			first, firstErr := strconv.Atoi(from)
			last, lastErr := strconv.Atoi(to)
			switch {
			case firstErr != nil || lastErr != nil || first < 1:
				return usagef("%q is not a job ID or a range such as 5-9; to pick jobs by name, use --name", part)
			case last < first:
				return usagef("the range %s is backwards; write the lower ID first", part)
			case isRange:
				p.Ranges = append(p.Ranges, api.IDRange{First: first, Last: last})
			default:
				p.IDs = append(p.IDs, first)
			}
		}
	}
	return nil
}

// describeIDs is short enough for one line of output.
func describeIDs(ids []int) string { return ui.Shorten(api.DescribeIDs(ids), 200) }
