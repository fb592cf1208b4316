package details

import "strings"

// Nearest returns the choice that word most likely misspells, or "" if none is near.
func Nearest(word string, choices []string) string {
	const longestWord = 64
	if len(word) > longestWord {
		return ""
	}
	word = fold(word)
	nearest, least := "", longestWord
	for _, choice := range choices {
		folded := fold(choice)
		edits := distance(word, folded)
		abbreviated := min(len(word), len(folded)) >= 3 && (strings.Contains(folded, word) || strings.Contains(word, folded))
		if edits < least && (abbreviated || edits <= (len(folded)+2)/3) {
			nearest, least = choice, edits
		}
	}
	return nearest
}

func fold(word string) string {
	return strings.ToLower(strings.NewReplacer("_", "", "-", "", " ", "").Replace(word))
}

// distance is Levenshtein's.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
