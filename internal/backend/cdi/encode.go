package cdi

import (
	"encoding/json"
	"fmt"
	"regexp"

	specs "tags.cncf.io/container-device-interface/specs-go"
)

// notInYAML matches what JSON leaves as it is, and YAML refuses or takes for a line break.
var notInYAML = regexp.MustCompile(`[\x{7f}-\x{9f}\x{fffe}\x{ffff}]`)

// encode returns JSON that is YAML too, since runtimes read it as that.
func encode(spec *specs.Spec) ([]byte, error) {
	content, err := json.Marshal(spec)
	return notInYAML.ReplaceAllFunc(content, func(character []byte) []byte {
		return fmt.Appendf(nil, `\u%04x`, []rune(string(character))[0])
	}), err
}
