package generated_test

import (
	"fmt"
	"strings"

	"chproxy-dedup/internal/testkit/chtest"
)

// checkCopy stores a read's rows in a new table, which must then hold what the same statement stores from the true state.
func (c *checker) checkCopy(r read) {
	copied := func(to chtest.Endpoint, database string) (string, error) {
		create := c.asCheckout(query{sql: "CREATE OR REPLACE TABLE copied ENGINE = Memory AS " + r.sql})
		create.user = "default"
		if _, err := c.answer(to, database, create); err != nil {
			return "", err
		}
		return c.answer(server.Endpoint, database, read{query: query{sql: "SELECT * FROM copied"}, user: "default"})
	}
	r = c.asCheckout(r.query)
	want, err := copied(server.Endpoint, c.truth)
	if err != nil {
		return
	}
	got, err := copied(c.proxy.Endpoint, c.database)
	if err == nil && got == want {
		c.counts["copies: right"]++
		return
	}
	if selected, _ := c.answer(server.Endpoint, c.truth, r); c.judge(c.proxy.Endpoint, r, r, selected) != "right" {
		c.counts["copies: of a read that is refused, or that the server gets wrong"]++
		return
	}
	c.Errorf("WRONG copy of:\n%s\ngot:\n%.1500s\n%v\nwant:\n%.1500s", r.sql, got, err, want)
}

// checkDelete removes rows through the proxy. The same statement on the true state gives the rows that must be left.
// It changes the tables, so it comes last.
func (c *checker) checkDelete(d dice) {
	for _, h := range c.histories {
		if !h.wholeRows || h.pending || c.Failed() {
			continue
		}
		s := newScope(d, h.table)
		remove := read{user: "default", query: query{sql: fmt.Sprintf(
			pick(d, "DELETE FROM %s WHERE %s", "ALTER TABLE %s DELETE WHERE %s SETTINGS mutations_sync = 1"), h.name, s.condition())}}
		control := c.control() // which is copied from the true state, before that changes
		if _, err := c.answer(server.Endpoint, c.truth, remove); err != nil {
			continue
		}
		c.script = append(c.script, "-- through the proxy: "+remove.sql)
		if _, err := c.answer(c.proxy.Endpoint, c.database, remove); err != nil {
			c.Logf("%s\n%v", remove.sql, err)
			c.counts[map[bool]string{true: "deletes: refused", false: "deletes: failed"}[strings.Contains(err.Error(), "chproxy-dedup:")]]++
			continue
		}
		rest := c.asCheckout(query{sql: "SELECT " + s.star() + " FROM " + h.name})
		want, _ := c.answer(server.Endpoint, c.truth, rest)
		got, err := c.answer(c.proxy.Endpoint, c.database, rest)
		if err == nil && got == want {
			c.counts["deletes: right"]++
			continue
		}
		_, failure := c.answer(server.Endpoint, control, remove)
		if left, _ := c.answer(server.Endpoint, control, rest); failure != nil || left != want {
			c.counts["deletes: wrong on the server with no duplicates too"]++
			continue
		}
		c.Errorf("WRONG after %s\ngot:\n%.1500s\n%v\nwant:\n%.1500s", remove.sql, got, err, want)
	}
}
