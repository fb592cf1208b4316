package soap

import (
	"testing"
	"unicode/utf8"
)

func envelope(encoding, text string) []byte {
	declaration := ""
	if encoding != "" {
		declaration = `<?xml version="1.0" encoding=` + encoding + `?>`
	}
	return []byte(declaration + "<Envelope><Body>" + text + "</Body></Envelope>")
}

func TestEncodings(t *testing.T) {
	for _, c := range []struct{ encoding, sent, want string }{
		{`"ISO-8859-1"`, "B\xfcro", "Büro"},
		{`'latin1'`, "B\xfcro", "Büro"},
		{`"windows-1252"`, "\x80 5", "€ 5"},
		{`"iso-8859-2"`, "\xa3\xf3d\xbc", "Łódź"},
		{`'Windows-1251'`, "\xc4\xe2\xee\xf0", "Двор"},
		{`"GBK"`, "\xb4\xf3\xc3\xc5", "大门"},
		{`"gb2312"`, "\xb4\xf3\xc3\xc5", "大门"},
		{`"Shift_JIS"`, "\x8c\xba\x8a\xd6", "玄関"},
		{`"UTF-8"`, "Büro", "Büro"},
		// Devices also declare one thing and send another.
		{`"ISO-8859-1"`, "Büro", "Büro"},
		{`"UTF-8"`, "B\xfcro Süd", "Büro Süd"},
		{`"UTF-16"`, "B\xfcro", "Büro"},
		{`"ISO-2022-KR"`, "B\xfcro", "Büro"},
		{`"unheard-of"`, "B\xfcro", "Büro"},
		{"", "B\xfcro", "Büro"},
		{`"unheard-of"`, "Hall", "Hall"},
	} {
		if body, err := Body(envelope(c.encoding, c.sent)); err != nil || body.Text() != c.want {
			t.Errorf("%s %q: got %q, %v; want %q", c.encoding, c.sent, body.Text(), err, c.want)
		}
	}
}

func FuzzTextIsUTF8(f *testing.F) {
	f.Add(envelope(`"ISO-8859-2"`, "B\xfcro"))
	f.Add(envelope("", "\x81\xc3"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if body, _ := Body(data); !utf8.ValidString(body.Text()) {
			t.Errorf("got %q", body.Text())
		}
	})
}
