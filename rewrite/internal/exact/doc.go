// Package exact holds the steps of rewrite.Exact.
//
// Package settings tells them what a setting may be, and package forms finds the cheaper forms.
// A statement goes through these steps, each with a type of its own:
//
//	names                  what the names in the SQL mean          names.go, alias.go, binder.go
//	document               one piece of SQL, and those it leads to document.go, call.go, filters.go
//	resolver               from a source to the tables with rows   identify.go, resolve.go, function.go
//	choice                 a method for each of those tables       method.go, engines.go, guards.go, log.go, tombstone.go
//	choice, in a write     whether deleted rows must stay in view  carry.go, batch.go
//	expansion              the same for a view                     view.go, argument.go
//	scope                  fitting the methods into their SELECT   scope.go, columns.go, qualifier.go, prewhere.go
//	scope.moveKeyFilters   key conditions, moved to the index      keyfilter.go
//	scope.cheapen          forms that read less                    cheaper.go
//	subquery               the SQL of a method                     subquery.go, latest.go
package exact
