package doctor

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/insert"
	"chproxy-dedup/internal/upstream/catalog"
)

// retryHorizon is how late a retry should still be recognised: long enough for a server's restart.
const retryHorizon = 5 * time.Minute

// peaks hold the most that each table took within the horizon, over the last day.
type peaks struct {
	parts map[catalog.Name]int
	// queued counts asynchronous inserts. Each takes a place in the window, though many share a part.
	queued map[catalog.Name]int
}

const peakSQL = `SELECT toString(database), toString(table), toString(max(taken)) FROM (
 SELECT database, table, sum(count()) OVER (PARTITION BY database, table ORDER BY minute RANGE %d PRECEDING) AS taken
 FROM %s WHERE %s AND event_date >= yesterday() AND event_time > now() - INTERVAL 1 DAY
 GROUP BY database, table, toRelativeMinuteNum(event_time) AS minute) GROUP BY database, table`

func (c *checkup) readPeaks(ctx context.Context) (err error) {
	const partLog, queueLog = "system.part_log", "system.asynchronous_insert_log"
	c.peaks.parts, err = c.readPeak(ctx, partLog, "event_type = 'NewPart' AND error = 0")
	if err := c.noteGap("insert rates", partLog, err); err != nil {
		return err
	}
	c.peaks.queued, err = c.readPeak(ctx, queueLog, "status = 'Ok'")
	if ch.IsErr(err, proto.ErrUnknownTable) {
		return nil // the server makes this log when it first queues an insert
	}
	return c.noteGap("the rates of queued inserts", queueLog, err)
}

func (c *checkup) readPeak(ctx context.Context, log, condition string) (map[catalog.Name]int, error) {
	sql := fmt.Sprintf(peakSQL, int(retryHorizon.Minutes())-1, log, condition)
	rows, err := c.view.Ask(ctx, catalog.Query{SQL: sql, Timeout: bulkTimeout})
	peak := map[catalog.Name]int{}
	for _, row := range rows {
		if peak[catalog.Name{Database: row[0], Table: row[1]}], err = strconv.Atoi(row[2]); err != nil {
			break
		}
	}
	return peak, err
}

func (c *checkup) openWindow(store insert.Store) Fix {
	sql, reach := c.modifySetting(store.Table, fmt.Sprintf("%s = %d", store.Window.Setting, roomFor(c.peaks.parts[store.Table.Name])))
	return Fix{
		Advice: "Give the table a window. That changes every writer, also one that does not use the proxy: " +
			"ClickHouse then acknowledges and drops a block that equals a recent one, even a deliberate repeat or a reload after DELETE. " +
			"Where repeats are meant, set `token: request` and send every writer through the proxy. " +
			"If retries need no protection, set `token: off`." + reach,
		SQL: []string{sql},
	}
}

// roomFor returns a round window of at least twice the peak.
func roomFor(peak int) int {
	const step = 1000
	return max(step, (2*peak+step-1)/step*step)
}

// checkWindowLength judges a table that the inserts into source reach.
func (c *checkup) checkWindowLength(source *catalog.Table, store insert.Store) {
	name, window := store.Table.Name, store.Window
	report := func(problem, setting string, value int) {
		sql, reach := c.modifySetting(store.Table, fmt.Sprintf("%s = %d", setting, value))
		c.found.add(Finding{ID: shortWindow, Severity: Warning, Table: name.String(), Problem: problem, Fix: Fix{
			Advice: "Widen the window, or send fewer and larger inserts. For every writer, a repeat is then dropped for longer." + reach,
			SQL:    []string{sql},
		}})
	}
	if peak := max(c.peaks.parts[name], c.peaks.queued[name], c.peaks.queued[source.Name]); window.Blocks > 0 && peak > window.Blocks {
		report(fmt.Sprintf("it remembers %d parts or queued inserts, and has taken %d within %.0f minutes", window.Blocks, peak,
			retryHorizon.Minutes()),
			window.Setting, roomFor(peak))
	}
	if window.Blocks > 0 && window.Age > 0 && window.Age < retryHorizon {
		report(fmt.Sprintf("it remembers inserts for only %s", window.Age), window.Setting+"_seconds", int(time.Hour.Seconds()))
	}
}
