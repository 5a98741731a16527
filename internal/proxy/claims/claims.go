// Package claims reads what a caller says about itself, in its client name and
// in the comments of its SQL. Nothing here is verified.
package claims

import (
	"encoding/json"
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/policy"
)

// Read returns the claims of one statement, as a caller that still lacks its
// facts. Of two tags with one name the first counts, and the client name comes
// first: a BI server writes it, while a viewer can write comments.
//
// The error is for a mistyped hint, and the other claims are returned with it.
func Read(clientName string, text *sqltext.Text) (policy.Caller, error) {
	claims := reader{Caller: policy.Caller{Client: clientName}}
	claims.readClientName(clientName)
	for comment := range text.CommentTexts() {
		claims.readComment(comment)
	}
	return claims.Caller, claims.err
}

type reader struct {
	policy.Caller
	err error
}

func (r *reader) tag(name, value string) {
	if r.Tags == nil {
		r.Tags = map[string]string{}
	}
	if _, seen := r.Tags[name]; !seen {
		r.Tags[name] = value
	}
}

// readClientName reads `product/1.0 (name:value; name:value)`.
func (r *reader) readClientName(name string) {
	_, rest, _ := strings.Cut(name, "(")
	for field := range strings.FieldsFuncSeq(rest, func(c rune) bool { return c == ';' || c == '(' || c == ')' }) {
		if name, value, ok := strings.Cut(field, ":"); ok {
			r.tag(strings.TrimSpace(name), strings.TrimSpace(value))
		}
	}
}

func (r *reader) readComment(comment string) {
	body, isBlock := strings.CutPrefix(comment, "/*")
	if isBlock {
		body = strings.TrimSuffix(body, "*/")
	}
	body = strings.TrimSpace(strings.TrimLeft(body, "-/#!+*"))

	if fields, ok := strings.CutPrefix(body, "Metabase::"); ok {
		r.readMetabase(fields)
	} else if context, ok := strings.CutPrefix(body, "Looker Query Context"); ok {
		r.readLooker(context)
	} else if name, value, ok := strings.Cut(body, ":"); ok && strings.EqualFold(strings.TrimSpace(name), "freshness") {
		r.readHint(strings.TrimSpace(value), isBlock)
	} else if strings.Contains(body, "='") {
		r.readSQLCommenter(body)
	}
}

// readMetabase reads `userID: 7 queryType: MBQL`.
func (r *reader) readMetabase(text string) {
	previous := ""
	for word := range strings.FieldsSeq(text) {
		if name, ok := strings.CutSuffix(previous, ":"); ok && !strings.HasSuffix(word, ":") {
			r.tag(name, word)
		}
		previous = word
	}
}

// readLooker reads `'{"user_id":7,"instance_slug":"a1"}'`.
func (r *reader) readLooker(text string) {
	var fields map[string]json.RawMessage
	if json.Unmarshal([]byte(strings.Trim(text, " '")), &fields) != nil {
		return
	}
	for name, raw := range fields {
		value := string(raw)
		_ = json.Unmarshal(raw, &value) // a number stays as it was written
		r.tag(name, value)
	}
}

var sqlCommenterPair = regexp.MustCompile(`([^\s,=']+)='((?:[^'\\]|\\.)*)'`)

// readSQLCommenter reads `action='list',route='%2Forders'`.
func (r *reader) readSQLCommenter(text string) {
	for _, pair := range sqlCommenterPair.FindAllStringSubmatch(text, -1) {
		name, nameErr := url.PathUnescape(pair[1])
		value, valueErr := url.PathUnescape(strings.ReplaceAll(pair[2], `\'`, `'`))
		if nameErr == nil && valueErr == nil {
			r.tag(name, value)
		}
	}
}

// readHint keeps the strictest hint. A single unknown word in a block comment
// is a typing error that must not pass for `eventual`; anything else is prose.
func (r *reader) readHint(value string, isBlock bool) {
	hint, err := policy.ParseFreshness(value)
	switch {
	case err == nil && (r.Hint == nil || hint < *r.Hint):
		r.Hint = &hint
	case err != nil && isBlock && len(strings.Fields(value)) == 1:
		r.err = fmt.Errorf("the freshness hint is not valid: %w", err)
	}
}
