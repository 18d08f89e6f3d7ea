package accelerator

import "strings"

// Device is what is known of a type of GPU apart from any machine that has one.
type Device struct {
	Name  string
	Maker string
	// MemoryGB is the figure that it is sold by, which is a little more than a driver reports.
	MemoryGB float64
}

// Devices lists the GPUs that clouds and clusters commonly have.
func Devices() []Device {
	const nvidia, amd, intel = "nvidia", "amd", "intel"
	return []Device{
		{"K80", nvidia, 12}, {"M60", nvidia, 8}, {"P4", nvidia, 8}, {"P40", nvidia, 24}, {"P100", nvidia, 16},
		{"V100", nvidia, 16}, {"V100-32GB", nvidia, 32}, {"T4", nvidia, 16}, {"T4g", nvidia, 16},
		{"A10", nvidia, 24}, {"A10G", nvidia, 24}, {"A30", nvidia, 24}, {"A40", nvidia, 48},
		{"A100", nvidia, 40}, {"A100-80GB", nvidia, 80},
		{"A4000", nvidia, 16}, {"A5000", nvidia, 24}, {"A6000", nvidia, 48},
		{"L4", nvidia, 24}, {"L40", nvidia, 48}, {"L40S", nvidia, 48},
		{"H100", nvidia, 80}, {"H100-MEGA-80GB", nvidia, 80}, {"H200", nvidia, 141}, {"GH200", nvidia, 96},
		{"B200", nvidia, 180}, {"B300", nvidia, 288},
		{"RTX3090", nvidia, 24}, {"RTX4090", nvidia, 24}, {"RTX5090", nvidia, 32}, {"RTXPRO6000", nvidia, 96},
		{"Radeon-MI25", amd, 16}, {"MI250X", amd, 128}, {"MI300X", amd, 192}, {"MI325X", amd, 256}, {"MI355X", amd, 288},
		{"GAUDI-HL-205", intel, 32},
	}
}

// Lookup finds a GPU by any of its names.
func Lookup(name string) (Device, bool) {
	plain := Name(name)
	for _, device := range Devices() {
		if strings.EqualFold(device.Name, name) || strings.EqualFold(device.Name, plain) {
			return device, true
		}
	}
	return Device{}, false
}
