package forms

import "strconv"

// KeyRange deduplicates only keys between the least and the greatest with a stored row that passes the filter. It is
// for a filter on a time, which often rises with the key. It bounds the key's first term, and each that is made from that time.
const KeyRange Form = "key_range"

func keyRange(s *site) ([]proposal, *Obstacle) {
	conditions := s.conditionsOn(s.own)
	var times []string
	for _, e := range those(those(conditions, isMutable), s.isOnTime) {
		times = append(times, e.columns...)
	}
	switch obstacle := s.checkExtraPass(); {
	case obstacle != nil:
		return nil, obstacle
	case len(times) == 0:
		return nil, s.noFilter("a time outside the key")
	case s.stopsAfter() > 0:
		return nil, stopsEarly
	}
	var terms, named, ends, within []fragment
	follows := false
	for n, term := range s.keyTerms() {
		ofTime := overlap(s.own.key[n].Columns, times)
		if follows = follows || ofTime; n == 0 || ofTime {
			name := raw(s.Alias + strconv.Itoa(len(terms)))
			terms, named, ends = append(terms, term), append(named, compose("%s AS %s", term, name)), append(ends, compose("min(%s), max(%s)", name, name))
		}
	}
	// A range stops paying at about two thirds of the rows.
	pass, limit := s.scanOf(s.own, conditions), number(max(s.size()/3*2, minList))
	found := pass.scalar(compose("SELECT (count(), %s) FROM (%s LIMIT %s)", join(ends, ", "), pass.rows(join(named, ", ")), limit))
	for n, term := range terms {
		within = append(within, compose("(%s) BETWEEN %s.%s AND %s.%s", term, found, number(2*n+2), found, number(2*n+3)))
	}
	inRange := expression{sql: compose("%s.1 = %s OR %s", found, limit, join(within, " AND "))}
	left := append(those(conditions, isOnKey), inRange)
	if follows { // the range is then as narrow as the filter, whatever the index makes of it
		left = conditions
	}
	return []proposal{{Choice: Choice{Candidates: s.kept(compose("(%s)", inRange.sql))}, offer: pass.offer(left)}}, nil
}
