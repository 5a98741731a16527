package httpproxy

import (
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"chproxy-dedup/internal/insert/spool"
	"chproxy-dedup/internal/proxy/pipeline"
	"chproxy-dedup/internal/proxy/statement"
)

// request is what a client asked for, in the server's reading of it.
type request struct {
	method    string
	path      string
	hasQuery  bool // the URL has a "?", even with nothing after it
	params    params
	header    http.Header // as it goes upstream
	headBytes int64

	// The rest is complete after readStatement.
	statement statement.Statement
	// urlText is the part of the statement that the URL carries, with the line
	// break that the server puts after it.
	urlText string
	// data is an INSERT's data, decoded, and nil if the statement takes none.
	// It returns io.EOF only at the proper end of the request.
	data io.Reader
	// tape is set if the data can travel compressed, as it came.
	tape *tape
	// unseenValues says that data is in the Values format, and too long to
	// have been searched for a subquery.
	unseenValues bool
	form         *form // nil unless the body is multipart
}

// handlerParams are the parameters that are neither settings nor query parameters.
var handlerParams = []string{
	"query", "user", "password", "quota_key", "role", "database", "default_format", "query_id", "stacktrace",
	"compress", "decompress", "buffer_size", "wait_end_of_query", "client_protocol_version",
	"session_id", "session_timeout", "session_check", "close_session",
}

// decidingHeaders say who runs which statement where.
var decidingHeaders = []string{
	"X-Clickhouse-User", "X-Clickhouse-Database", "X-Clickhouse-Ssl-Certificate-Auth", "Authorization",
}

func parseRequest(r *http.Request, address netip.AddrPort) (*request, error) {
	params, err := parseParams(r.URL.RawQuery)
	if err != nil {
		return nil, err
	}
	parsed := &request{
		method:   r.Method,
		path:     r.URL.EscapedPath(),
		hasQuery: r.URL.ForceQuery || r.URL.RawQuery != "",
		params:   params,
		header:   forwardedHeader(r.Header, address.Addr()),
	}
	parsed.headBytes = int64(len(r.URL.RawQuery))
	for name, values := range r.Header {
		parsed.headBytes += int64(len(name) + len(strings.Join(values, "")))
	}
	parsed.statement.Login.Address = address
	return parsed, nil
}

// runsSQL follows the routes of the server's default handlers.
func (r *request) runsSQL() bool {
	if r.path != "/" && r.path != "" && r.path != "/query" {
		return false
	}
	return r.method == http.MethodPost || r.hasQuery && (r.method == http.MethodGet || r.method == http.MethodHead)
}

// readStatement follows describe, and reads the body up to the end of the SQL text. A form is held in forms.
func (r *request) readStatement(body io.Reader, job *pipeline.Job, forms *spool.Spool) error {
	// The head is held as it came, decoded, and as it goes upstream.
	err := job.Memory.Take(pipeline.RequestBytes + 3*r.headBytes)
	if err != nil {
		return err
	}
	if strings.HasPrefix(r.header.Get("Content-Type"), "multipart/form-data") {
		err = r.readForm(body, job, forms)
	} else {
		err = r.readPlain(body, job)
	}
	r.statement.Settings, r.statement.HasTables = r.settings(), len(r.statement.ExternalTables) > 0
	r.header.Del("Content-Type")
	r.header.Del("Content-Encoding")
	return err
}

func (r *request) readPlain(body io.Reader, job *pipeline.Job) error {
	if text, _ := r.params.first("query"); text != "" {
		r.urlText = text + "\n"
	}
	var kept *tape
	if encoding := r.header.Get("Content-Encoding"); encoding != "" || len(r.params.all("decompress")) > 0 {
		coding := &request{header: http.Header{"Content-Encoding": {encoding}}, params: r.params}
		kept = &tape{body: body, coding: coding, memory: job.Memory}
		body = kept
	}
	decoded, err := r.decode(body, job.Memory)
	if err == nil {
		err = r.readText([]byte(r.urlText), decoded, job)
	}
	if kept != nil && !kept.torn && r.data != nil && len(r.statement.SQL) >= len(r.urlText) {
		r.tape, kept.adopted = kept, true
	} else if kept != nil {
		kept.tear()
	}
	return err
}

// describe fills in all of the statement that the URL and the headers give.
func (r *request) describe() error {
	for _, name := range decidingHeaders {
		if strings.Contains(r.header.Get(name), "=?") {
			return unreadable(fmt.Sprintf(`the %s header has "=?", which ClickHouse would decode as MIME`, restoreCase(name)),
				"Send the value as it is, or as a URL parameter")
		}
	}
	stmt := &r.statement
	stmt.Protocol, stmt.ClientName = statement.HTTP, r.header.Get("User-Agent")
	stmt.NoCache = strings.Contains(strings.ToLower(strings.Join(r.header["Cache-Control"], ",")), "no-cache") ||
		r.params.has("close_session") // which only the server can do
	stmt.Database, _ = r.params.first("database")
	if values := r.header["X-Clickhouse-Database"]; len(values) > 0 {
		stmt.Database = values[0]
	} else if len(slices.Compact(r.params.all("database"))) > 1 {
		// For ?database=a&database=b, ClickHouse 26.7 takes a and 26.9 takes b.
		return unreadable("the URL names two databases, and releases of ClickHouse differ on which one counts", "Send one database parameter")
	}
	// Releases also differ on an empty value, so the server gets at most one, which is not empty.
	if r.params = r.params.without("database"); stmt.Database != "" {
		r.params = r.params.with("database", stmt.Database)
	} else {
		r.header.Del("X-Clickhouse-Database")
	}
	var named bool
	if stmt.QueryID, named = r.params.first("query_id"); !named {
		stmt.QueryID = r.header.Get("X-Clickhouse-Query-Id")
	}
	for _, param := range r.params {
		r.noteParam(param.name, param.value)
	}
	return r.readLogin(&stmt.Login)
}

// noteParam keeps the first value of a query parameter, and ignores other names.
func (r *request) noteParam(field, value string) {
	name, isParam := strings.CutPrefix(field, "param_")
	if _, seen := r.statement.Params[name]; !isParam || seen {
		return
	}
	if r.statement.Params == nil {
		r.statement.Params = map[string]string{}
	}
	r.statement.Params[name] = value
}

// settings come from the URL alone: the server ignores those in a form.
func (r *request) settings() []statement.Setting {
	var settings []statement.Setting
	for _, param := range r.params {
		if !slices.Contains(handlerParams, param.name) && !strings.HasPrefix(param.name, "param_") && !r.describesTable(param.name) {
			settings = append(settings, statement.Setting{Name: param.name, Value: param.value})
		}
	}
	return settings
}

func (r *request) describesTable(name string) bool {
	for _, suffix := range []string{"_format", "_types", "_structure"} {
		if table, ok := strings.CutSuffix(name, suffix); ok {
			return slices.Contains(r.statement.ExternalTables, table)
		}
	}
	return false
}
