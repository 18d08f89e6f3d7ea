package vast

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/aloft-run/aloft/internal/catalog"
)

// rules read SkyPilot's snapshot of the market. It serves to list GPUs and their prices, and never to plan a launch.
func rules() catalog.Rules {
	return catalog.Rules{
		Cloud: name, Region: countryOf,
		Correct: func(t *catalog.Type) bool {
			t.Device.MemoryGB = math.Round(t.Device.MemoryGB / max(t.Accelerator.Count, 1)) // the list gives that of all together
			return true
		},
	}
}

// countryOf returns the code in a place as Vast writes it, "Texas, US", or as SkyPilot does, "Texas, US, NA". A code stands for itself.
func countryOf(place string) string {
	parts := strings.Split(place, ",")
	country := strings.TrimSpace(parts[len(parts)-1])
	if len(parts) > 2 && len(strings.TrimSpace(parts[len(parts)-2])) == 2 {
		country = strings.TrimSpace(parts[len(parts)-2])
	}
	return strings.ToUpper(country)
}

// size is an instance type, such as 2x-RTX_4090-16-65536. A host may give more CPUs and memory than the type says.
type size struct {
	gpus int
	// card is Vast's name for the GPU.
	card           string
	cpus, memoryMB int
}

func (s size) String() string {
	return fmt.Sprintf("%dx-%s-%d-%d", s.gpus, strings.ReplaceAll(s.card, " ", "_"), s.cpus, s.memoryMB)
}

var (
	typeForm = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^([1-9]\d?)x-(.+?)(?:-(\d{1,4}))?-(\d{1,9})$`) })
	// variant is the end of a card's name that SkyPilot leaves out of the accelerator's.
	variant = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`( (Ti|PCIE|SXM4?|NVL)|\B[SD])$`) })
	// family is the start of an accelerator's name, after which Vast has a space.
	family = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(RTX|GTX)(PRO)?(A?\d+)(.*)$`) })
)

func parseSize(instanceType string) (size, error) {
	parts := typeForm().FindStringSubmatch(instanceType)
	if parts == nil {
		return size{}, fmt.Errorf("it has no instance type %s; write one as 1x-RTX_4090-32-65536, or ask for accelerators", instanceType)
	}
	number := func(i int) int {
		n, _ := strconv.Atoi(parts[i]) // the number of CPUs may be left out
		return n
	}
	return size{number(1), strings.ReplaceAll(parts[2], "_", " "), number(3), number(4)}, nil
}

// acceleratorOf returns SkyPilot's name for a card.
func acceleratorOf(card string) string {
	if !strings.HasPrefix(card, "L4") && !strings.HasSuffix(card, " WS") {
		card = variant().ReplaceAllString(card, "")
	}
	return strings.NewReplacer("Tesla ", "", "Q RTX ", "RTX", " ", "", "Ada", "-Ada").Replace(card)
}

// cardsCalled returns the names that Vast may have for an accelerator, as a search takes only exact ones.
// The name may end in the memory of one GPU, as A100-80GB does.
func cardsCalled(accelerator string) (cards []string, memoryGB int) {
	words := strings.Split(strings.ToUpper(accelerator), "-")
	card := words[0]
	if parts := family().FindStringSubmatch(card); parts != nil {
		card = strings.Join(strings.Fields(strings.Join(parts[1:], " ")), " ")
	}
	for _, word := range words[1:] {
		if gigabytes, isMemory := strings.CutSuffix(word, "GB"); isMemory {
			memoryGB, _ = strconv.Atoi(gigabytes)
		} else {
			card += " " + word
		}
	}
	card = strings.NewReplacer(" ADA", "Ada", " TI", " Ti", " SUPER", "S").Replace(card)
	cards = []string{card, "Tesla " + card, "Q " + card, card + " Ti", card + " PCIE", card + " SXM", card + " SXM4", card + " NVL"}
	switch {
	case strings.HasPrefix(card, "RTX PRO"):
		cards = append(cards, card+" S", card+" WS")
	case strings.HasPrefix(card, "RTX"):
		cards = append(cards, card+"S", card+"D")
	case strings.HasSuffix(card, " SXM"):
		cards = append(cards, card+"4")
	}
	return cards, memoryGB
}
