package commands

import (
	"fmt"
	"regexp"
	"slices"
	"testing"
	"time"
)

// A flag that Slurm 20.11 lacks fails a launch just after its job has been submitted.
func TestOnlyOldFlagsAreUsed(t *testing.T) {
	old := []string{"--all", "--details", "--format", "--help", "--noheader", "--oneliner", "--states", "--user"}
	for _, flag := range regexp.MustCompile(`--[a-z-]+`).FindAllString(SurveyScript+OwnJobsScript+PendingJobsScript, -1) {
		if !slices.Contains(old, flag) {
			t.Errorf("look for %s in the manual of Slurm 20.11, and then list it here", flag)
		}
	}
}

// AllocTRES may leave GPUs out, so only GresUsed says which are busy.
func TestGPUsInUse(t *testing.T) {
	for line, want := range map[string]string{
		"Gres=gpu:h100:8(S:0-1) GresUsed=gpu:h100:3(IDX:0,2-3) AllocTRES=cpu=4":              "[{h100 8 3}]",
		"Gres=gpu:4,shard:32 GresUsed=gpu:(null):2(IDX:0-1),shard:(null):0(0/8,0/8,0/8,0/8)": "[{ 4 2}]",
		"Gres=gpu:4 GresUsed=gpu:0": "[{ 4 0}]",
		"Gres=gpu:2080:2(S:0),gpu:2080:2(S:1),gpu:v100:1 GresUsed=gpu:2080:1(IDX:0),gpu:v100:1": "[{2080 4 1} {v100 1 1}]",
		"Gres=gpu:a100:2,gpu:1g.5gb:7 GresUsed=gpu:3":                                           "[{a100 2 2} {1g.5gb 7 1}]",
		"Gres=gpu:t4:no_consume:1,mps:100":                                                      "[{t4 1 0}]",
		"Gres=(null) Reason=was Gres=gpu:8":                                                     "[]",
	} {
		if got := fmt.Sprint(parseNode(parseFields(line)).GPUs); got != want {
			t.Errorf("%s: got %s, want %s", line, got, want)
		}
	}
}

func TestNodeStates(t *testing.T) {
	for state, want := range map[string][2]bool{
		"MIXED": {}, "IDLE+CLOUD+POWERING_UP": {}, "ALLOCATED+POWER_DOWN": {},
		"IDLE+CLOUD+POWERED_DOWN": {true, false}, "IDLE+CLOUD+POWER": {true, false},
		"DOWN*": {false, true}, "MIXED+DRAIN": {false, true}, "IDLE+NOT_RESPONDING": {false, true},
	} {
		if n := (Node{State: state}); [2]bool{n.IsPoweredDown(), n.IsUnavailable()} != want {
			t.Errorf("%s: powered down and unavailable should be %v", state, want)
		}
	}
}

func TestGPUNames(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"H100", "nvidia_h100_80gb_hbm3"}: true, {"H100-80GB", "nvidia_h100_80gb_hbm3"}: true, {"A100-80GB", "a100"}: true,
		{"V100", "tesla_v100-sxm2-16gb"}: true, {"RTX4090", "geforce_rtx_4090"}: true, {"A100-MIG-1g.5gb", "a100_1g.5gb"}: true,
		{"L4", "l40s"}: false, {"L40", "l40s"}: false, {"A10", "a100"}: false, {"A100", "a100_1g.5gb"}: false, {"H100", ""}: false,
		{"A100-80GB", "a100_40gb"}: false,
	} {
		if Matches(pair[0], pair[1]) != want {
			t.Errorf("%q: want %v", pair, want)
		}
	}
	for gresType, want := range map[string]string{"nvidia_h100_80gb_hbm3": "H100", "big_l40s": "L40S", "zx9": "ZX9", "": "GPU"} {
		if got := NameOf(gresType); got != want {
			t.Errorf("%q is named %s, want %s", gresType, got, want)
		}
	}
}

func TestTimes(t *testing.T) {
	for text, want := range map[string]string{
		"90": "01:30:00", "5:30": "00:05:30", "4:00:00": "04:00:00", "2-3": "2-03:00:00", "2-3:04": "2-03:04:00", "2-03:04:05": "2-03:04:05",
		"UNLIMITED": "00:00:00",
	} {
		if got, err := ParseTime(text); err != nil || FormatTime(got) != want {
			t.Errorf("%s: got %s, %v; want %s", text, FormatTime(got), err, want)
		}
	}
	if _, err := ParseTime("4h"); err == nil {
		t.Error("4h was taken")
	}
}

func TestJobs(t *testing.T) {
	jobs := ParseJobs(`CLUSTER: a
7_[1-9]|PENDING|50|a,b|N/A|ReqNodeNotAvail, UnavailableNodes:n1|x|y
8|PENDING|50|b|1800000000|Priority|aloft-z`)
	if len(jobs) != 2 || jobs[0].Name != "x|y" || !jobs[0].Start.IsZero() || !jobs[1].Start.Equal(time.Unix(1800000000, 0)) {
		t.Fatalf("got %+v", jobs)
	}
	if !jobs[0].IsAhead(jobs[1], "b") || jobs[1].IsAhead(jobs[0], "b") || jobs[0].IsAhead(jobs[1], "c") {
		t.Error("of equal priorities, the older job is ahead, in its own partitions")
	}
	for reason, never := range map[string]bool{
		"PartitionTimeLimit": true, "QOSMaxWallDurationPerJobLimit": true, "AssocMaxGRESPerJob": true, "InvalidAccount": false,
		"Resources": false, "QOSMaxGRESPerUser": false, "QOSMaxJobsPerUserLimit": false, "AssocGrpGRES": false, "PartitionNodeLimit": false,
	} {
		if (Job{State: "PENDING", Reason: reason}).CanNeverStart() != never {
			t.Errorf("%s: want %v", reason, never)
		}
	}
	for said, lasts := range map[string]bool{
		"Invalid account or account/partition combination specified":       true,
		"QOSMaxWallDurationPerJobLimit Job violates accounting/QOS policy": true,
		"QOSMaxSubmitJobPerUserLimit Job violates accounting/QOS policy":   false, "Unable to contact slurm controller (connect failure)": false,
	} {
		if IsLastingRefusal(said) != lasts {
			t.Errorf("%s: want %v", said, lasts)
		}
	}
}
