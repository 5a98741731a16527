package reads

import (
	"context"
	"slices"
	"time"

	"chproxy-dedup/internal/upstream/catalog"
)

// lineage is what a plan's verdicts on rollups rest on. The statement does not read these tables.
type lineage struct {
	// view is the catalog account's, if that works, since the caller need not see a view that fills its table.
	view    *catalog.View
	feeders map[catalog.Name][]catalog.Name
	tables  map[catalog.Name]*catalog.Table
}

func (e *environment) feeders(table catalog.Name) ([]catalog.Name, error) {
	l := &e.basis.lineage
	if l.view == nil {
		*l = lineage{e.view.Privileged(), map[catalog.Name][]catalog.Name{}, map[catalog.Name]*catalog.Table{}}
	}
	all, err := l.view.FeedersSince(e.ctx, time.Time{})
	if catalog.AccountFailed(err) {
		l.view, e.basis.uncacheable = e.view, true
		all, err = l.view.FeedersSince(e.ctx, time.Time{})
	}
	if err != nil {
		return nil, err
	}
	l.feeders[table] = all.Of(table)
	return all.Of(table), nil
}

// examine follows a call of feeders.
func (e *environment) examine(name catalog.Name) (*catalog.Table, error) {
	l := &e.basis.lineage
	if table, known := l.tables[name]; known {
		return table, nil
	}
	table, err := l.view.TableSince(e.ctx, name, time.Time{})
	l.tables[name] = table
	return table, err
}

// unchanged compares with what the catalog has confirmed after since. With an error it is false.
func (l *lineage) unchanged(ctx context.Context, since time.Time) (bool, error) {
	if l.view == nil {
		return true, nil
	}
	all, err := l.view.FeedersSince(ctx, since)
	if err != nil {
		return false, err
	}
	for table, views := range l.feeders {
		if !slices.Equal(all.Of(table), views) {
			return false, nil
		}
	}
	return sameTables(ctx, l.view, l.tables, since)
}
