package kubectl

import (
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/petiole/petiole/internal/base/text"
)

// table prints rows in columns. Columns only grow, so that rows which come later line up.
type table struct {
	out    io.Writer
	widths []int
}

func (t *table) print(rows ...[]string) {
	for _, row := range rows {
		for i := range row {
			row[i] = text.Printable(row[i])
			if i == len(t.widths) {
				t.widths = append(t.widths, 0)
			}
			t.widths[i] = max(t.widths[i], utf8.RuneCountInString(row[i]))
		}
	}
	for _, row := range rows {
		var line strings.Builder
		for i, cell := range row {
			fmt.Fprintf(&line, "%-*s   ", t.widths[i], cell)
		}
		say(t.out, "%s", strings.TrimRight(line.String(), " "))
	}
}

func sayUnread(out io.Writer, unread []string) {
	if len(unread) > 0 {
		say(out, "Could not read: %s.", strings.Join(unread, ", "))
	}
}
