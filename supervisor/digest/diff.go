package digest

// mostCompared bounds the pairs of lines that a diff compares. Beyond it, all is shown as replaced.
const mostCompared = 1 << 20

// diff returns every line of both texts, after "-", "+" or a space. A diff of
// hunks would leave out some of what is to be approved.
func diff(before, after string) (lines []string) {
	var a, b []string
	if before != "" {
		a = Lines(before)
	}
	if after != "" {
		b = Lines(after)
	}
	// common[i][j] is the most lines that a[i:] and b[j:] share, in order.
	var common [][]int32
	if len(a)*len(b) <= mostCompared {
		common = make([][]int32, len(a)+1)
		common[len(a)] = make([]int32, len(b)+1)
		for i := len(a) - 1; i >= 0; i-- {
			common[i] = make([]int32, len(b)+1)
			for j := len(b) - 1; j >= 0; j-- {
				common[i][j] = max(common[i+1][j], common[i][j+1])
				if a[i] == b[j] {
					common[i][j] = common[i+1][j+1] + 1
				}
			}
		}
	}
	for i, j := 0, 0; i < len(a) || j < len(b); {
		switch {
		case i < len(a) && j < len(b) && a[i] == b[j]:
			lines, i, j = append(lines, " "+a[i]), i+1, j+1
		case j == len(b) || i < len(a) && (common == nil || common[i+1][j] >= common[i][j+1]):
			lines, i = append(lines, "-"+a[i]), i+1
		default:
			lines, j = append(lines, "+"+b[j]), j+1
		}
	}
	return lines
}
