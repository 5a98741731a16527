package sqltext

import (
	"encoding/binary"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
)

// fragments are what decides where a token ends.
var fragments = []string{
	"'", "''", `"`, "`", `\`, `\\`, "--", "-", "/*", "*/", "//", "/", "*", "#", "# ", "#!", "\n", "\r", " ", " ", "\t", "\u00a0", "\u200b",
	"$", "$$", "$a$", "$b$", "‘", "’", "“", "”", "−", "x'", "b'", "0", "1", "7", "0x", "0b", "e", "p", "+", ".", "_", "a", "F", "x", "(", ")", "]", ",",
	"<", "=", ">", "!", ":", "|", "@", "é", "~",
}

func TestTheServerAgrees(t *testing.T) {
	server := chtest.New(t, chtest.Options{})
	t.Run("on tokens", func(t *testing.T) { compareTokens(t, server) })
	t.Run("on values", func(t *testing.T) { compareValues(t, server) })
}

// serverTokens prints, per text, its tokens up to and including the first error.
const serverTokens = `
WITH arrayFilter(t -> t.type != 'Whitespace', tokenizeQuery(unhex(text))) AS tokens,
	arrayFirstIndex(t -> startsWith(toString(t.type), 'Error'), tokens) AS error
SELECT arrayStringConcat(arrayMap((t, i) -> if(i = error, concat('invalid@', t.begin), concat(
	transform(toString(t.type), ['BareWord', 'QuotedIdentifier', 'StringLiteral', 'HereDoc', 'Number', 'Comment'],
		['word', 'name', 'string', 'string', 'number', 'comment'], 'symbol'), '@', t.begin, '-', t.end)),
	if(error = 0, tokens, arraySlice(tokens, 1, error)) AS valid, arrayEnumerate(valid)), ' ') || '.'
FROM texts ORDER BY id`

func ownTokens(sql string) string {
	names := map[TokenKind]string{Word: "word", QuotedName: "name", String: "string", Number: "number", Symbol: "symbol", Comment: "comment"}
	text := Scan(sql)
	tokens := slices.Concat(text.Tokens, text.Comments)
	slices.SortFunc(tokens, func(a, b Token) int { return int(a.Start - b.Start) })
	var words []string
	for _, token := range tokens {
		if token.Kind == Invalid {
			words = append(words, fmt.Sprint("invalid@", token.Start))
			break
		}
		words = append(words, fmt.Sprint(names[token.Kind], "@", token.Start, "-", token.End))
	}
	return strings.Join(words, " ") + "."
}

func compareTokens(t *testing.T, server *chtest.Server) {
	texts := slices.Collect(maps.Keys(boundaries))
	for r := range rune(0x3100) {
		texts = append(texts, "a"+string(r)+"b")
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 100_000 {
		var text strings.Builder
		for range 1 + random.IntN(8) {
			text.WriteString(fragments[random.IntN(len(fragments))])
		}
		texts = append(texts, text.String())
	}
	if !server.AtLeast(t, 26, 9) { // which rejects these operators however it splits them
		texts = slices.DeleteFunc(texts, func(text string) bool { return strings.Contains(text, "~") || strings.Contains(text, "|>") })
	}
	var rows strings.Builder
	for i, text := range texts {
		fmt.Fprintf(&rows, "%d\t%x\n", i, text)
	}
	answer := server.Must(t, "CREATE TABLE texts (id UInt32, text String) ENGINE = Memory", "INSERT INTO texts FORMAT TSV\n"+rows.String(), serverTokens)
	wanted := strings.Split(answer, "\n")
	for i, text := range texts {
		if got := ownTokens(text); got != wanted[i] {
			t.Fatalf("%q gives\n%s, and on the server\n%s", text, got, wanted[i])
		}
	}
}

func compareValues(t *testing.T, server *chtest.Server) {
	var everyByte []byte
	literals := []string{`'\x41\xZZ\x4G'`, "'a''b'", "‘a\\n’", `$a$\n''$a$`, "x'123'", "X''", "b'100000001'"}
	for c := range 256 {
		everyByte = append(everyByte, byte(c))
		literals = append(literals, `'\`+string([]byte{byte(c)})+`41'`)
	}
	literals = append(literals, QuoteString(string(everyByte)))
	wanted := strings.Split(server.Must(t, "SELECT hex(arrayJoin(["+strings.Join(literals, ", ")+"]))"), "\n")
	for i, literal := range literals {
		if got := fmt.Sprintf("%X", Scan(literal).Value(0)); got != wanted[i] {
			t.Errorf("%q is %s, and on the server %s", literal, got, wanted[i])
		}
	}
	for _, name := range []string{"`a\\%b\\N\\x41``\\\"`", `"a""\=b"`, "“a\\n”", "7d", QuoteName(string(everyByte))} {
		got := server.Must(t, "SELECT '' AS "+name+" FORMAT RowBinaryWithNames")
		if value := Scan(name).Value(0); got != string(binary.AppendUvarint([]byte{1}, uint64(len(value))))+value+"\x00" {
			t.Errorf("%q is %q, and the server's header is %q", name, value, got)
		}
	}
}
