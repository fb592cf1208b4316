package scan

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"testing"
)

func FuzzAnAnswerSurvivesPacking(f *testing.F) {
	f.Add([]byte(`{"units":[{"name":"a","files":["/dev/a"],"configurations":["home/a"]}],"warnings":["\ud800"]}`), uint8(20))
	f.Add([]byte(`{"suggestion":{"details":"a\n"},"outcomes":[{"devices":[{}]},null]}`), uint8(0))
	f.Fuzz(func(t *testing.T, plain []byte, cut uint8) {
		var sent bytes.Buffer
		writer := gzip.NewWriter(&sent)
		_, err := writer.Write(plain)
		if err := errors.Join(err, writer.Close()); err != nil {
			t.Fatal(err)
		}
		answer, err := unpack(sent.Bytes())
		if err != nil {
			return
		}
		packed, err := pack(answer)
		if err != nil {
			t.Fatal(err)
		}
		want, _ := json.Marshal(answer)
		for _, part := range [][]byte{packed, packed[:int(cut)%len(packed)]} {
			again, err := unpack(part)
			if got, _ := json.Marshal(again); err == nil && !bytes.Equal(got, want) || err != nil && len(part) == len(packed) {
				t.Errorf("%s became %s, %v", want, got, err)
			}
		}
	})
}
