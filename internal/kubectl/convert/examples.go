package convert

import (
	"regexp/syntax"
	"slices"
)

// maxExamples is more than the ports of any one kind that a machine has.
const maxExamples = 64

// examplesOf returns texts that a regular expression may match, and whether it matches no others. An open
// number is taken to be from 0 to 3.
func examplesOf(pattern *syntax.Regexp) (examples []string, complete bool) {
	e := expander{complete: true}
	examples = e.expand(pattern)
	return examples, e.complete && anchored(pattern, true) && anchored(pattern, false)
}

// anchored reports whether each match starts at the start of the text, or else ends at its end.
func anchored(pattern *syntax.Regexp, start bool) bool {
	switch pattern.Op {
	case syntax.OpBeginText, syntax.OpEndText:
		return start == (pattern.Op == syntax.OpBeginText)
	case syntax.OpConcat, syntax.OpCapture:
		if start {
			return anchored(pattern.Sub[0], start)
		}
		return anchored(pattern.Sub[len(pattern.Sub)-1], start)
	case syntax.OpAlternate:
		return !slices.ContainsFunc(pattern.Sub, func(choice *syntax.Regexp) bool { return !anchored(choice, start) })
	}
	return false
}

type expander struct{ complete bool }

func (e *expander) expand(pattern *syntax.Regexp) (examples []string) {
	switch pattern.Op {
	case syntax.OpLiteral:
		e.complete = e.complete && pattern.Flags&syntax.FoldCase == 0
		examples = []string{string(pattern.Rune)}
	case syntax.OpCharClass:
		for bounds := range slices.Chunk(pattern.Rune, 2) {
			for r := bounds[0]; r <= bounds[1] && len(examples) <= maxExamples; r++ {
				examples = append(examples, string(r))
			}
		}
	case syntax.OpAnyChar, syntax.OpAnyCharNotNL: // Most often a dot that lacks its backslash.
		e.complete, examples = false, []string{"."}
	case syntax.OpConcat, syntax.OpCapture:
		examples = []string{""}
		for _, part := range pattern.Sub {
			examples = e.limit(product(examples, e.expand(part)))
		}
	case syntax.OpAlternate:
		for _, choice := range pattern.Sub {
			examples = append(examples, e.expand(choice)...)
		}
	case syntax.OpQuest:
		examples = append(e.expand(pattern.Sub[0]), "")
	case syntax.OpStar, syntax.OpPlus, syntax.OpRepeat:
		e.complete = false
		if part := pattern.Sub[0]; part.Op == syntax.OpCharClass && slices.Equal(part.Rune, []rune{'0', '9'}) {
			examples = []string{"0", "1", "2", "3"}
		} else if pattern.Op == syntax.OpStar {
			examples = []string{""}
		}
	default: // It matches a place, and no text.
		examples = []string{""}
	}
	return e.limit(examples)
}

func (e *expander) limit(examples []string) []string {
	if len(examples) > maxExamples {
		e.complete = false
		return nil
	}
	return examples
}

func product(starts, ends []string) (all []string) {
	for _, start := range starts {
		for _, end := range ends {
			all = append(all, start+end)
		}
	}
	return all
}
