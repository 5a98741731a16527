package sqltext

import "strings"

var (
	nameEscaper   = strings.NewReplacer(`\`, `\\`, "`", "\\`", "\n", `\n`, "\r", `\r`, "\x00", `\0`)
	stringEscaper = strings.NewReplacer(`\`, `\\`, `'`, `\'`, "\n", `\n`, "\r", `\r`, "\x00", `\0`)
)

// QuoteName writes any text as one identifier.
func QuoteName(name string) string { return "`" + nameEscaper.Replace(name) + "`" }

// QuoteString writes any text as one string literal.
func QuoteString(value string) string { return "'" + stringEscaper.Replace(value) + "'" }

// unquote decodes a String or QuotedName token.
func unquote(raw string) string {
	switch raw[0] {
	case '\'', '"', '`':
		return unescape(raw[1:len(raw)-1], raw[0])
	case '$':
		tag := len(heredocTag(raw))
		return raw[tag : len(raw)-tag]
	case 'x', 'X':
		return packDigits(raw[2:len(raw)-1], 4)
	case 'b', 'B':
		return packDigits(raw[2:len(raw)-1], 1)
	}
	return raw[len("‘") : len(raw)-len("’")]
}

// Unescape decodes a value in the Escaped format, which query parameters use.
func Unescape(value string) string { return unescape(value, '\\') }

func unescape(body string, quote byte) string {
	if strings.IndexByte(body, '\\') < 0 && strings.IndexByte(body, quote) < 0 {
		return body
	}
	decoded := make([]byte, 0, len(body))
	for i := 0; i < len(body); i++ {
		switch c := body[i]; {
		case c == '\\' && i+3 < len(body) && body[i+1] == 'x':
			decoded = append(decoded, digitValue(body[i+2])<<4+digitValue(body[i+3]))
			i += 3
		case c == '\\' && i+1 < len(body):
			i++
			decoded = appendEscape(decoded, body[i])
		case c == quote:
			i++
			fallthrough
		default:
			decoded = append(decoded, c)
		}
	}
	return string(decoded)
}

// appendEscape keeps the backslash of an unknown escape, as LIKE '100\%' needs.
func appendEscape(decoded []byte, c byte) []byte {
	const letters, meanings = "abefnrtv0", "\a\b\x1b\f\n\r\t\v\x00"
	switch letter := strings.IndexByte(letters, c); {
	case letter >= 0:
		return append(decoded, meanings[letter])
	case c == 'N':
		return decoded
	case c < ' ' || strings.IndexByte("\\'\"`/=", c) >= 0:
		return append(decoded, c)
	}
	return append(decoded, '\\', c)
}

// digitValue is 0xFF for what is no hex digit: the server computes with that
// instead of failing, so \xZZ is a valid way to write the byte 0xEF.
func digitValue(c byte) byte {
	switch {
	case is(c, digit):
		return c - '0'
	case is(c, hexDigit):
		return c | 0x20 - 'a' + 10
	}
	return 0xFF
}

// packDigits turns digits of the given bit width into bytes, padding at the front.
func packDigits(digits string, bits int) string {
	perByte := 8 / bits
	packed := make([]byte, (len(digits)+perByte-1)/perByte)
	padding := len(packed)*perByte - len(digits)
	for i := range len(digits) {
		at := (padding + i) / perByte
		packed[at] = packed[at]<<bits | digitValue(digits[i])
	}
	return string(packed)
}
